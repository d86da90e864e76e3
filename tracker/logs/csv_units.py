"""The units of CSV columns, from their normalized names, and the time column of a log."""

import math
import re

import numpy as np

from mlda_engine.errors import InputError
from tracker.logs.series import find_clock_reset

SECONDS_PER = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
RADIANS_PER = {"deg": math.pi / 180, "rad": 1.0, "ddeg": math.pi / 1800, "cdeg": math.pi / 18_000}
UNIT_ALIASES = {
    **{"sec": "s", "seconds": "s", "msec": "ms", "millisecond": "ms", "usec": "us"},
    **{"degrees": "deg", "degs": "deg", "radians": "rad", "cd": "cdeg"},
}
# In order of preference: the autopilot's clock comes before the exporter's wall clock, which can step.
TIME_PATTERNS = (
    r"time_?(us|ms)",
    r"time_boot_(ms)",
    r"fly_?time_(s)",
    r"timestamp_sample()",
    r"(?:timestamp|time|t)(?:_(\w+))?",
)
PLAUSIBLE_RATES_HZ = 1.5, 900.0  # a ratio under 1000, so that at most one time unit fits
BLACKBOX_COLUMN_PREFIXES = "loopiteration", "gyroadc", "axisp", "rccommand"
DAY_S = 24 * 3600


def match_unit(pattern: str, name: str, units: dict[str, float]) -> str | None:
    """None if `name` does not match `pattern`, else the unit in its first group, or "" if it states none."""
    if not (match := re.fullmatch(pattern, name)):
        return None
    unit = UNIT_ALIASES.get(match[1], match[1] or "")
    return unit if unit in ("", *units) else None


def is_blackbox(names: list[str]) -> bool:
    """Whether these are columns of a Betaflight or INAV blackbox log, whose axes are forward-left-up."""
    return any(name.replace("_", "").startswith(BLACKBOX_COLUMN_PREFIXES) for name in names)


def find_time_column(names: list[str]) -> tuple[str, str | None]:
    """The time column, and its unit if the header determines it."""
    for pattern in TIME_PATTERNS:
        if matches := [name for name in names if match_unit(pattern, name, SECONDS_PER) is not None]:
            column = max(matches, key=len)  # prefers a name that states its unit
            return column, match_unit(pattern, column, SECONDS_PER) or ("us" if is_blackbox(names) else None)
    raise InputError(f"no column of times among {', '.join(names[:20])}: name it time_s")


def infer_time_unit(timestamps: np.ndarray) -> str | None:
    """The unit that gives `timestamps` a plausible sample rate."""
    step = np.median(np.diff(np.unique(timestamps)))
    low_hz, high_hz = PLAUSIBLE_RATES_HZ
    return next((unit for unit, seconds in SECONDS_PER.items() if low_hz <= 1 / (step * seconds) <= high_hz), None)


def convert_timestamps(timestamps: np.ndarray, unit: str, line_numbers: np.ndarray) -> np.ndarray:
    """Seconds. A time of day continues past midnight."""
    time_s = timestamps * SECONDS_PER[unit]
    time_s[1:] += DAY_S * np.cumsum(abs(np.diff(time_s) + DAY_S) < 60)
    if (index := find_clock_reset(time_s)) is not None:
        raise InputError(f"time runs backwards at line {line_numbers[index]}: keep one flight in the file")
    return time_s
