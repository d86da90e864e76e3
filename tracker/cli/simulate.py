"""`horizon simulate`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mlda_engine.errors import InputError
from tracker.cli.options import DIRECTORY, FILE
from tracker.cli.ranges import FloatRange
from tracker.cli.rendered_lens import build_rendered_lens, rendered_lens_options

if TYPE_CHECKING:
    from tracker.camera import Lens
    from tracker.simulator.flight import Flight

DEFAULT_SIZE = (640, 480)
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
COMMON_OPTIONS = {"out", "stills", "size", "camera", "hfov", "lens", "seed"}
LANDSCAPE_OPTIONS = ("scenery", "weather", "hills_m", "visibility_km", "glare", "panorama", "nadir", "sky")


@click.command(short_help="Render a flight or stills whose attitude is known.")
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--manoeuvre", type=click.Choice(["turns", "aerobatics", "level"]), default="turns")
@click.option("--seconds", type=FloatRange(0, 3600, min_open=True), default=8.0, metavar="S")
@click.option("--fps", type=FloatRange(1, 240), default=30.0, metavar="N")
@click.option(
    "--height-m", type=FloatRange(30, 5000), default=120.0, metavar="M", help="Above the terrain, at the start."
)
@click.option("--scenery", default="fields", metavar="NAME", help="fields, forest, city, desert, snow or sea.")
@click.option(
    "--weather", default="clear", metavar="NAME", help="clear, deep, hazy, overcast, storm, evening, sunset or dusk."
)
@click.option("--hills-m", type=FloatRange(0, 3000), default=100.0, metavar="M", help="Height of the highest peaks.")
@click.option("--visibility-km", type=FloatRange(0.1, 1000), default=30.0, metavar="KM", help="Less is hazier.")
@click.option("--glare", is_flag=True, help="Fly toward the sun, with its glare in the lens.")
@click.option("--panorama", type=FILE, help="Fly inside this level equirectangular photo.")
@click.option("--nadir", type=FILE, help="Use this nadir photo as the ground texture.")
@click.option("--sky", type=FILE, help="The upper half of an equirectangular photo, as the sky.")
@rendered_lens_options(DEFAULT_SIZE)
@click.option("--mount-roll-deg", default=0.0, metavar="DEG", help="The camera's roll on the airframe, right down.")
@click.option("--mount-pitch-deg", default=0.0, metavar="DEG", help="The camera's pitch on the airframe, up.")
@click.option("--mount-yaw-deg", default=0.0, metavar="DEG", help="The camera's yaw on the airframe, right.")
@click.option("--exposure-ms", type=FloatRange(0, 100), default=0.0, metavar="MS", help="Gives motion blur.")
@click.option("--readout-ms", type=FloatRange(0, 100), default=0.0, metavar="MS", help="Gives a rolling shutter.")
@click.option("--vibration-deg", type=FloatRange(0, 5), default=0.0, metavar="DEG", help="Camera vibration amplitude.")
@click.option("--airframe", is_flag=True, help="Put a nose, wing or propeller in view; --seed chooses.")
@click.option("--text", is_flag=True, help="Add on-screen text.")
@click.option("--link-noise", type=FloatRange(0, 3), default=0.0, metavar="N", help="1 is a poor analog link.")
@click.option("--crf", type=click.IntRange(0, 51), default=23, metavar="N", help="H.264 quality; lower is better.")
@click.option(
    "--stills", type=click.IntRange(1, 1_000_000), metavar="N", help="Write N stills to the directory OUT instead."
)
@click.option("--raw", type=DIRECTORY, help="Photos for --stills.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Random seed of the scenery.")
@click.option("--force", is_flag=True, help="Replace a video, ground truth and lens file of the same name.")
def simulate(out: Path, **options: Any) -> None:
    """Render a flight to the video OUT, with its ground truth (.csv) and intrinsics (.yaml) beside it.

    \b
      horizon simulate hills.mp4 --hills-m 400 --readout-ms 20 --link-noise 1
      horizon simulate stills/ --stills 500 --hfov 140 --lens fisheye
    """
    _reject_conflicting_options(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary files are removed
    (_write_stills if options["stills"] else _write_flight)(out, build_rendered_lens(options, DEFAULT_SIZE), options)


def _reject_conflicting_options(options: dict[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source
    given = {name for name in options if source(name) is not ParameterSource.DEFAULT}
    if "raw" in given and "stills" not in given:
        raise InputError("--raw is for --stills; a flight takes photos by --panorama, --nadir and --sky")
    conflicts = {
        "stills": given - COMMON_OPTIONS - {"raw"},
        "panorama": {*LANDSCAPE_OPTIONS} - {"panorama", "glare"},
        "nadir": {"scenery"},
        "sky": {"weather"},
    }
    for name, others in conflicts.items():
        if name in given and others & given:
            raise InputError(f"--{min(others & given).replace('_', '-')} cannot be used with --{name}")


def _write_stills(directory: Path, lens: Lens, options: dict[str, Any]) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is not an empty directory: choose another name")
    from tracker.simulator.saving import save_stills
    from tracker.simulator.stills import AssetLibrary

    save_stills(AssetLibrary(options["raw"]), lens, options["stills"], options["seed"], directory)
    click.echo(directory)


def _write_flight(video: Path, lens: Lens, options: dict[str, Any]) -> None:
    if video.suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"{video} must end in {' or '.join(VIDEO_SUFFIXES)}, unless you give --stills")
    from mlda_engine.io.outputs import validate_output_paths
    from tracker.simulator.saving import get_flight_paths, save_flight

    files = get_flight_paths(video)
    validate_output_paths([options[name] for name in ("camera", "panorama", "nadir", "sky")], files)
    if not options["force"] and (existing := next((path for path in files if path.exists()), None)):
        raise InputError(f"{existing} exists: choose another name, or give --force")
    save_flight(_build_flight(lens, options), video, options["crf"])
    click.echo("\n".join(map(str, files)))


def _build_flight(lens: Lens, options: dict[str, Any]) -> Flight:
    from tracker.camera import Mount
    from tracker.simulator.flight import AnalogChannel, Flight, Landscape

    forwarded_options = ("manoeuvre", "seconds", "fps", "height_m", "vibration_deg", "airframe", "text", "seed")
    return Flight(
        **{name: options[name] for name in forwarded_options},
        landscape=Landscape(**{name: options[name] for name in LANDSCAPE_OPTIONS}),
        lens=lens,
        mount=Mount(options["mount_roll_deg"], options["mount_pitch_deg"], options["mount_yaw_deg"]),
        exposure_s=options["exposure_ms"] / 1000,
        readout_s=options["readout_ms"] / 1000,
        link=AnalogChannel.from_strength(options["link_noise"]) if options["link_noise"] else None,
    )
