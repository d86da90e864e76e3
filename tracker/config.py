"""Settings: a TOML file with flags on top. docs/settings.md explains each key."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from mlda_engine.errors import InputError

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5556"

type Degrees = Annotated[float, Meta(ge=-360, le=360)]
type Pixels = Annotated[int, Meta(ge=16, le=8192)]
type Text = Annotated[str, Meta(min_length=1)]
type SettingsLayer = Mapping[str, Any]  # values by dotted key, such as "camera.hfov_deg"; None means "not given"

TRACKER_FILE_KEYS = ("camera.file", "tracker.model", "tracker.mask")
PATH_KEYS = (*TRACKER_FILE_KEYS, "stream.secret_key", "stream.allowed_keys", "record.folder")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class CameraSettings(Section, frozen=True):
    file: Text | None = None
    hfov_deg: Annotated[float, Meta(gt=0, le=360)] | None = None
    lens: Literal["pinhole", "fisheye"] | None = None

    def __post_init__(self) -> None:
        if self.file and self.hfov_deg:
            raise ValueError("give a lens file (--camera) or a field of view (--hfov), not both")
        if self.lens and not self.hfov_deg:
            raise ValueError("the kind of lens (--lens) goes with a field of view (--hfov)")


class MountSettings(Section, frozen=True):
    roll_deg: Degrees = 0.0
    pitch_deg: Degrees = 0.0
    yaw_deg: Degrees = 0.0


class TrackerSettings(Section, frozen=True):
    model: Text | None = None
    mask: Text | None = None
    altitude_m: Annotated[float, Meta(ge=0, le=40_000)] | None = None
    min_confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    leaves: Annotated[int, Meta(ge=1)] | None = None


class CaptureSettings(Section, frozen=True):
    width: Pixels | None = None
    height: Pixels | None = None
    fps: Annotated[float, Meta(ge=0.1, le=10_000)] | None = None
    pixel_format: Text | None = None
    exposure_ms: Annotated[float, Meta(ge=0.1, le=1000)] | None = None
    format: Text | None = None
    options: dict[str, str] = {}
    stride: Annotated[int, Meta(ge=16, le=65_536)] | None = None
    full_range: bool | None = None
    mirrored: bool = False
    pixel_aspect: Annotated[float, Meta(ge=0.25, le=4)] | None = None
    interlaced: bool | None = None
    trust_timestamps: bool = True
    delay_ms: Annotated[float, Meta(ge=0, le=2000)] = 0.0
    max_age_s: Annotated[float, Meta(ge=0.01, le=1)] = 0.2
    loop: bool = False

    def __post_init__(self) -> None:
        if (self.width is None) != (self.height is None):
            raise ValueError("width and height go together")
        if self.format == "rawvideo" and self.width is None:
            raise ValueError('format = "rawvideo" needs width and height')
        if self.stride and self.format != "rawvideo":
            raise ValueError('stride goes with format = "rawvideo"')


class StreamSettings(Section, frozen=True):
    bind: Text = DEFAULT_ENDPOINT
    gyro: Text | None = None
    secret_key: Text | None = None
    allowed_keys: Text | None = None

    def __post_init__(self) -> None:
        if (self.secret_key is None) != (self.allowed_keys is None):
            raise ValueError("secret_key and allowed_keys go together")
        if self.gyro == self.bind:
            raise ValueError("the gyro (--gyro) needs an endpoint of its own, not that of the fixes (--bind)")


class RecordSettings(Section, frozen=True):
    folder: Text | None = None
    quality: Annotated[int, Meta(ge=1, le=100)] = 90
    keep_free_mb: Annotated[int, Meta(ge=0)] = 200


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    source: Text | Annotated[int, Meta(ge=0)] | None = None
    camera: CameraSettings = msgspec.field(default_factory=CameraSettings)
    mount: MountSettings = msgspec.field(default_factory=MountSettings)
    tracker: TrackerSettings = msgspec.field(default_factory=TrackerSettings)
    capture: CaptureSettings = msgspec.field(default_factory=CaptureSettings)
    stream: StreamSettings = msgspec.field(default_factory=StreamSettings)
    record: RecordSettings = msgspec.field(default_factory=RecordSettings)

    def to_dotted_dict(self) -> dict[str, Any]:
        return _flatten_tables(msgspec.to_builtins(self))


def load_settings(
    config_path: Path | None = None, overrides: SettingsLayer | None = None, base: SettingsLayer | None = None
) -> Settings:
    """The defaults, then `base` (a recording's settings), then the file, then the overrides."""
    merged = _merge_layers({}, base or {})
    if config_path:
        merged = _merge_layers(merged, _read_toml(Path(config_path)))
    return _validate_settings(_merge_layers(merged, overrides or {}))


def _read_toml(path: Path) -> dict[str, Any]:
    """Paths in a file are relative to that file."""
    try:
        layer = _flatten_tables(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: not a UTF-8 TOML file: {error}") from None
    for key in PATH_KEYS:
        if layer.get(key) and isinstance(layer[key], str):
            try:
                layer[key] = str(path.absolute().parent / Path(layer[key]).expanduser())
            except RuntimeError:
                raise InputError(f"settings: {key} = {layer[key]!r}: there is no such home directory") from None
    return layer


def _merge_layers(base: SettingsLayer, overrides: SettingsLayer) -> dict[str, Any]:
    given = {
        key: str(value) if isinstance(value, Path) else value for key, value in overrides.items() if value is not None
    }
    replaced: set[str] = set()  # one description of the lens replaces the other
    if "camera.file" in given:
        replaced = {"camera.hfov_deg", "camera.lens"}
    elif "camera.hfov_deg" in given:
        replaced = {"camera.file"}
    return {key: value for key, value in base.items() if key not in replaced} | given


def _flatten_tables(tables: Mapping[str, Any]) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for name, table in tables.items():
        layer |= {f"{name}.{key}": value for key, value in table.items()} if isinstance(table, dict) else {name: table}
    return layer


def _validate_settings(layer: SettingsLayer) -> Settings:
    tables: dict[str, Any] = {}
    for dotted, value in layer.items():
        section, _, key = dotted.partition(".")
        if not key:
            tables[section] = value
        elif isinstance(tables.setdefault(section, {}), dict):
            tables[section][key] = value
    try:
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        error_message, _, error_key = str(error).partition(" - at `$.")
        error_key = error_key.rstrip("`")
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", error_message):
            error_message = f"unknown key `{unknown[1]}`{_suggest_key(error_key, unknown[1])}"
        error_message = error_message.replace(" | null", "")
        location = f"{error_key} = {layer[error_key]!r}" if error_key in layer else error_key
        raise InputError(
            ": ".join(filter(None, ("settings", location, error_message[0].lower() + error_message[1:])))
        ) from None


def _suggest_key(section: str, name: str) -> str:
    """For a key that is misspelt, lacks its unit or stands in the wrong table."""
    keys = Settings().to_dotted_dict()
    by_name = {key.rpartition(".")[2]: key for key in sorted(keys, key=lambda key: key.startswith(f"{section}."))}
    tables = {} if section else {table: f"[{table}]" for table, dot, _ in (key.partition(".") for key in keys) if dot}
    known = by_name | tables
    matches = difflib.get_close_matches(name, known, 1, 0.8) or [key for key in known if key.startswith(f"{name}_")]
    return f"; did you mean {known[matches[0]]}?" if matches else ""
