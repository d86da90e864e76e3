"""The options that choose the simulator's lens, for `horizon simulate` and `horizon sitl`."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mlda_engine.errors import InputError
from tracker.cli.options import FILE, Command

if TYPE_CHECKING:
    from tracker.camera import Lens

VALID_SIDES = range(32, 4097, 2)


def rendered_lens_options(default_size: tuple[int, int]) -> Callable[[Command], Command]:
    """The command receives `size`, `camera`, `hfov` and `lens`."""
    size_help = "[default: the lens file's, or {}x{}]".format(*default_size)
    options = [
        click.option("--size", callback=_parse_size, metavar="WxH", help=size_help),
        click.option("--camera", type=FILE, help="Lens file: OpenCV, ROS, Kalibr or Gyroflow."),
        click.option("--hfov", type=float, metavar="DEG", help="Horizontal field of view.  [default: 70]"),
        click.option("--lens", type=click.Choice(["pinhole", "fisheye"]), help="Needed with --hfov over 100."),
    ]
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def build_rendered_lens(options: dict[str, Any], default_size: tuple[int, int]) -> Lens:
    from tracker.camera import Camera

    if not options["camera"]:
        camera = Camera.from_fov(70 if options["hfov"] is None else options["hfov"], options["lens"])
        return camera.for_size(*options["size"] or default_size)
    if conflict := next((name for name in ("hfov", "lens") if options[name] is not None), None):
        raise InputError(f"--{conflict} cannot be used with --camera")
    camera = Camera.from_file(options["camera"])
    if not options["size"] and any(side not in VALID_SIDES for side in camera.lens.size):
        raise InputError("cannot render at the lens file's {}x{}: give --size".format(*camera.lens.size))
    return camera.for_size(*options["size"] or camera.lens.size)


def _parse_size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,5})[xX×](\d{1,5})", text)) or any(
        int(n) not in VALID_SIDES for n in match.groups()
    ):
        raise click.BadParameter(
            f"expected WxH, such as 640x480, with even numbers from {VALID_SIDES[0]} to {VALID_SIDES[-1]}"
        )
    return int(match[1]), int(match[2])
