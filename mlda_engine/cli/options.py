"""The arguments that the `mlda` commands share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import numpy as np

FILE = click.Path(dir_okay=False, path_type=Path)

image_argument = click.argument("image_path", metavar="IMAGE", type=FILE)
out_option = click.option("--out", type=FILE, metavar="F.png", help="Draw the result into this image.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def outline_option(default: bool) -> Any:
    return click.option("--outline/--no-outline", default=default, help="Draw each leaf's square and line too.")


class Point(click.ParamType):
    name = "X,Y"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, float]:
        try:
            x, y = map(float, value.strip("()[] ").split(","))
        except ValueError:
            x = y = math.nan
        if not math.isfinite(x + y):
            self.fail(f"{value!r} is not a point in pixels, such as 120,45", param, ctx)
        return x, y


def open_image(image_path: Path, drawing_path: Path | None, *other_outputs: Path | None) -> np.ndarray:
    """Validate the output paths, then read the input image."""
    from mlda_engine.io.images import read_picture, validate_image_path
    from mlda_engine.io.outputs import validate_output_paths

    validate_output_paths([image_path], [drawing_path and validate_image_path(drawing_path), *other_outputs])
    return read_picture(image_path)
