"""The wire format: a Fix and its envelope as one msgpack map. docs/protocol.md specifies it."""

import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any, Literal

import msgpack
import msgspec

from tracker.fix import Fix

VERSION = 1
FIX_KEYS = tuple(field.name for field in dataclasses.fields(Fix) if field.name != "age_s")

type Message = dict[str, Any]


class Envelope(msgspec.Struct, frozen=True):
    """The keys that say where and when a fix comes from."""

    v: int
    run: str | int
    seq: int
    frame: int | None
    source: Literal["live", "replay"]
    clock: str
    t_capture_ns: int
    t_publish_ns: int
    update_ns: int | None = None  # duration of the tracker's update


def encode_fix(fix: Fix) -> Message:
    """The fix's own keys, as plain Python values with None for anything that is not finite."""
    message = {key: _to_builtin(getattr(fix, key)) for key in FIX_KEYS}
    if fix.status in ("tracking", "coasting") and message["roll"] is None:
        return encode_fix(Fix("no_horizon", fix.time_s, reason="the estimate is not a number"))
    message["valid"] = fix.valid
    message["confidence"] = message["confidence"] or 0.0
    return message


def decode_fix(message: Message, age_s: float | None = None) -> Fix:
    """Raises ValueError unless the map holds a well-formed fix. Unknown keys are ignored."""
    fix = msgspec.convert(message | {"age_s": age_s}, Fix)
    vectors = (*(fix.down or ()), *(fix.rates or ()), *(fix.gyro_bias or ()))
    numbers = (fix.roll, fix.pitch, fix.roll_sigma, fix.pitch_sigma, fix.suggested_hfov, *vectors)
    if not all(math.isfinite(number or 0) for number in numbers) or (fix.valid and fix.roll is None):
        raise ValueError("the attitude is not a number")
    return fix


def unpack_message(data: bytes) -> tuple[Envelope, Message]:
    """Raises ValueError for a malformed message or an unsupported version."""
    message = msgpack.unpackb(data)
    if isinstance(message, dict) and message.get("v", VERSION) != VERSION:
        raise ValueError(f"protocol version {message['v']!r:.20}, but this client supports {VERSION}")
    return msgspec.convert(message, Envelope), message


@functools.cache
def get_clock_name() -> str:
    """Equal in two processes only if they share `time.monotonic_ns()`."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else os.urandom(16).hex()


def _to_builtin(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return tuple(map(float, value)) if all(map(math.isfinite, value)) else None
    return float(value) if math.isfinite(value) else None
