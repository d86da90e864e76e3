"""The flags that several commands share: paths, outputs and settings."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

type Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
PATH = click.Path(path_type=Path, readable=False)  # the code that opens it reports errors

config_option = click.option("--config", type=FILE, help="TOML settings; flags override them.")


def output_option(flag: str, *suffixes: str, help: str) -> Callable[[Command], Command]:
    """An option that names a file to write. Its extension chooses the format, and "-" may stand among them."""

    def validate_suffix(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
        if path and (path.suffix.lower() or path.name) not in suffixes:
            raise click.BadParameter(f"{path} must end in {' or '.join(end for end in suffixes if end != '-')}")
        return path

    return click.option(flag, type=PATH, callback=validate_suffix, metavar=f"F{suffixes[0]}", help=help)


def setting_option(flag: str, key: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option whose value reaches the command as `overrides[key]`, ready for `load_settings`."""
    name = key.replace(".", "_")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def collect_override(*arguments: Any, **options: Any) -> Any:
            value = options.pop(name)
            overrides = options.pop("overrides", {}) | ({} if value is None else {key: value})
            return command(*arguments, overrides=overrides, **options)

        return click.option(flag, name, default=None, **attributes)(collect_override)

    return decorate


def tracker_options(command: Command) -> Command:
    """The flags of every command that runs a tracker. It receives `config` and `overrides`."""
    degrees = {"type": float, "metavar": "DEG"}
    options = [
        config_option,
        setting_option("--camera", "camera.file", type=FILE, help="Lens file: OpenCV, ROS, Kalibr, VINS or Gyroflow."),
        setting_option(
            "--hfov", "camera.hfov_deg", **degrees, help="Horizontal field of view, if you have no lens file."
        ),
        setting_option(
            "--lens", "camera.lens", type=click.Choice(["pinhole", "fisheye"]), help="Needed with --hfov over 100."
        ),
        setting_option(
            "--mirrored", "capture.mirrored", is_flag=True, help="The camera mirrors its image: flip it back."
        ),
        setting_option("--mask", "tracker.mask", type=FILE, help="Image that is black where pixels are to be ignored."),
        setting_option(
            "--model", "tracker.model", type=FILE, help="Model from `horizon train`, instead of the default model."
        ),
        setting_option(
            "--mount-roll-deg", "mount.roll_deg", **degrees, help="The camera's roll on the airframe, right down."
        ),
        setting_option(
            "--mount-pitch-deg", "mount.pitch_deg", **degrees, help="The camera's pitch on the airframe, up."
        ),
        setting_option("--mount-yaw-deg", "mount.yaw_deg", **degrees, help="The camera's yaw on the airframe, right."),
        setting_option(
            "--altitude-m", "tracker.altitude_m", type=float, help="Height above the terrain, for horizon dip."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def client_options(command: Command) -> Command:
    """The keys of a command that subscribes. It receives `server_key` and `secret_key`."""
    command = click.option("--secret-key", type=FILE, help="This client's .key_secret file, for CURVE.")(command)
    return click.option("--server-key", type=FILE, help="The service's .key file, for CURVE.")(command)
