"""A replay's fixes, packed into 65 bytes per frame for the summary and the report."""

import bisect
import math
import struct

import numpy as np

from tracker.fix import Fix, Propagation, Status

# The values of the `state` column, from best to worst: a fix's status and propagation.
STATES: tuple[tuple[Status, Propagation | None], ...] = (
    ("tracking", None),
    ("coasting", "gyro"),
    ("coasting", "motion"),
    ("coasting", None),
    ("no_horizon", None),
    ("no_video", None),
)
FLOAT_FIELDS = "roll", "pitch", "roll_sigma", "pitch_sigma", "confidence"
ROW_STRUCT = struct.Struct("<qdBI11f")
ROW_DTYPE = np.dtype(
    [("frame", "<i8"), ("time_s", "<f8"), ("state", "u1"), ("reason", "<u4"), ("update_s", "<f4"), ("line", "<f4", 4)]
    + [(name, "<f4") for name in (*FLOAT_FIELDS, "masked_fraction")]
)
NO_MASK = np.zeros((1, 1), bool)


def compute_masked_fraction(masked: np.ndarray) -> float:
    return int(np.count_nonzero(masked)) / masked.size


class FixTable:
    """`table["roll"]` is a column, with NaN for None, and `table.get_fix(row)` is a row."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._reason_indices: dict[str | None, int] = {None: 0}
        self._masks: list[tuple[int, tuple[int, ...], bytes]] = [(0, (1, 1), b"\0")]  # at each change: row, shape, bits
        self.suggested_hfov: float | None = None  # of the last valid fix

    def add(self, fix: Fix, frame: int, time_s: float, update_s: float, masked: np.ndarray = NO_MASK) -> None:
        """`update_s` is NaN for a lost frame, which the tracker never saw. `masked` is `Layers.masked`."""
        reason = self._reason_indices.setdefault(fix.reason, len(self._reason_indices))
        state = STATES.index((fix.status, fix.propagation))
        self.suggested_hfov = fix.suggested_hfov if fix.valid else self.suggested_hfov
        values = fix.roll, fix.pitch, fix.roll_sigma, fix.pitch_sigma, fix.confidence
        floats = [math.nan if value is None else value for value in (*(fix.line or [None] * 4), *values)]
        self._buffer += ROW_STRUCT.pack(
            frame, time_s, state, reason, update_s, *floats, compute_masked_fraction(masked)
        )
        if (packed := (masked.shape, np.packbits(masked).tobytes())) != self._masks[-1][1:]:
            self._masks.append((len(self) - 1, *packed))

    def __len__(self) -> int:
        return len(self._buffer) // ROW_DTYPE.itemsize

    def __getitem__(self, column: str) -> np.ndarray:
        return np.frombuffer(self._buffer, ROW_DTYPE)[column]

    @property
    def valid(self) -> np.ndarray:
        return self["state"] == STATES.index(("tracking", None))

    @property
    def is_lost(self) -> np.ndarray:
        return np.isnan(self["update_s"])

    @property
    def sigma_deg(self) -> np.ndarray:
        """The larger of each valid fix's two sigmas."""
        return np.degrees(np.where(self.valid, np.fmax(self["roll_sigma"], self["pitch_sigma"]), np.nan))

    @property
    def frame_interval_s(self) -> float:
        """The median time between consecutive frames."""
        return float(np.median(np.diff(self["time_s"]))) if len(self) > 1 else 0.0

    @property
    def unwrapped_time_s(self) -> np.ndarray:
        """`time_s`, made monotonic across resets, as in a recording of a looped video."""
        steps = np.diff(self["time_s"], prepend=-np.inf)
        return self["time_s"] + np.cumsum(np.where(steps < 0, self.frame_interval_s - steps, 0))

    @property
    def reasons(self) -> list[str | None]:
        """The strings that the `reason` column indexes."""
        return list(self._reason_indices)

    def get_fix(self, row: int) -> Fix:
        record = np.frombuffer(self._buffer, ROW_DTYPE)[row]
        finite_fields = {name: record[name].item() for name in FLOAT_FIELDS if np.isfinite(record[name])}
        line = tuple(record["line"].tolist()) if np.isfinite(record["line"]).all() else None
        (status, propagation), reason = STATES[record["state"]], self.reasons[record["reason"]]
        time_s = record["time_s"].item()
        return Fix(status=status, time_s=time_s, line=line, reason=reason, propagation=propagation, **finite_fields)

    def get_mask(self, row: int) -> np.ndarray:
        _, shape, bits = self._masks[bisect.bisect_right(self._masks, row, key=lambda entry: entry[0]) - 1]
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape).astype(bool)

    def find_outages(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The middle row, start and end of each interval without a valid fix, including gaps between frames."""
        times, interval_s = self.unwrapped_time_s, self.frame_interval_s
        rows = np.concatenate([[-1], np.flatnonzero(self.valid), [len(self)]])
        starts_s = np.append(times[0], times[self.valid] + interval_s)
        ends_s = np.append(times[self.valid], times[-1] + interval_s)
        is_outage = (np.diff(rows) > 1) | (ends_s - starts_s > 2 * interval_s + 1e-6)
        return ((rows[:-1] + rows[1:]) // 2)[is_outage], starts_s[is_outage], ends_s[is_outage]
