"""Logged attitudes and gyro rates as time series, in radians and forward-right-down axes, whatever their source."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.types import Vector

MAX_DURATION_S = 24 * 3600
MAX_REORDERING_S = 1.0  # telemetry arrives slightly out of order; a larger step back is a reboot
MAX_GAP_S = 0.5
TIME_TOLERANCE_S = 1e-3


@dataclass(frozen=True)
class TimeSeries:
    time_s: np.ndarray  # (n,), strictly increasing
    values: np.ndarray  # (n, k)
    description: str = ""  # the columns or messages that were read, and their units
    is_native: bool = False  # timed by this project's `time_s` column, and so most likely on the video's clock
    # Factors on the columns of `values` that the file does not rule out, each with its description. The video decides.
    alternative: tuple[tuple[float, ...], str] | None = None

    @classmethod
    def from_samples(cls, time_s: np.ndarray, values: np.ndarray, description: str) -> Self:
        """Drop incomplete samples and duplicate times, and sort."""
        is_complete = np.isfinite(time_s) & np.isfinite(values).all(axis=1)
        time_s, values = time_s[is_complete], values[is_complete]
        if (index := find_clock_reset(time_s)) is not None:
            raise InputError(f"time runs backwards after {time_s[index - 1]:g} s: keep one flight in the file")
        unique_s, indices = np.unique(time_s, return_index=True)
        if len(unique_s) < 2:
            raise InputError(f"only {len(unique_s)} different times in {len(time_s)} complete samples")
        if unique_s[-1] - unique_s[0] > MAX_DURATION_S:
            raise InputError("the times span over a day: keep one flight in the file, and check the time unit")
        return cls(unique_s, values[indices], description)

    @cached_property
    def sample_interval_s(self) -> float:
        return float(np.median(np.diff(self.time_s)))

    def list_interpretations(self) -> list[Self]:
        """This series, then its alternative if it has one."""
        if self.alternative is None:
            return [self]
        factors, description = self.alternative
        return [self, replace(self, values=self.values * factors, description=description, alternative=None)]

    def compute_coverage(self, time_s: np.ndarray) -> float:
        """The fraction of `time_s` at which the log has data."""
        return float(np.isfinite(self._locate_times(time_s)[1]).mean())

    def _locate_times(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of the sample after each time, and that sample's weight, which is NaN where the log has no data."""
        after = np.searchsorted(self.time_s, time_s).clip(1, len(self.time_s) - 1)
        start, end = self.time_s[after - 1], self.time_s[after]
        max_gap_s = max(MAX_GAP_S, 2.5 * self.sample_interval_s)
        is_covered = (start <= time_s) & (time_s <= end) & (end - start <= max_gap_s)
        is_covered |= np.minimum(abs(time_s - start), abs(time_s - end)) <= TIME_TOLERANCE_S
        return after, np.where(is_covered, ((time_s - start) / (end - start)).clip(0, 1), np.nan)[:, None]


class AttitudeLog(TimeSeries):
    """The columns of `values` are roll and, if the source has it, pitch."""

    @property
    def has_pitch(self) -> bool:
        return self.values.shape[1] == 2

    def interpolate_attitude(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Roll and pitch, interpolated as a gravity direction. NaN outside the log and in its gaps."""
        after, alpha = self._locate_times(time_s)
        first, second = (
            compute_gravity_vectors(samples[:, 0], samples[:, -1] * self.has_pitch)
            for samples in (self.values[after - 1], self.values[after])
        )
        roll, pitch = convert_gravity_vectors(first + alpha * (second - first)).T
        return roll, pitch if self.has_pitch else np.full_like(pitch, np.nan)


class GyroLog(TimeSeries):
    """The columns of `values` are the body rates p, q and r in rad/s."""

    def compute_mean_rates(self, time_s: float, interval_s: float) -> Vector | None:
        """The mean over `interval_s` centred on `time_s`, so that vibration does not alias. None where not logged."""
        first, end = self.time_s.searchsorted((time_s - interval_s / 2, time_s + interval_s / 2))
        if end - first > 2:
            p, q, r = self.values[first:end].mean(axis=0).tolist()
        else:
            after, alpha = self._locate_times(np.array([time_s]))
            if np.isnan(alpha).any():
                return None
            p, q, r = ((1 - alpha) * self.values[after - 1] + alpha * self.values[after])[0].tolist()
        return p, q, r

    def integrate_rates(self, time_s: np.ndarray) -> np.ndarray:
        """The integral of the rates over each interval between consecutive `time_s`: (n - 1, 3), NaN in gaps."""
        steps = np.diff(self.time_s)[:, None] * (self.values[1:] + self.values[:-1]) / 2
        after, alpha = self._locate_times(time_s)
        return np.diff(np.cumsum(steps, axis=0)[after - 1] - (1 - alpha) * steps[after - 1], axis=0)


class CameraGyroLog(GyroLog):
    """Rates about the camera's forward-right-down axes, which differ from the body's by the mount."""


def find_clock_reset(time_s: np.ndarray) -> int | None:
    """The index of the first sample after a reboot. Samples in arbitrary order have none."""
    steps = np.diff(time_s)
    is_reset = steps < -MAX_REORDERING_S
    return int(is_reset.argmax()) + 1 if is_reset.any() and (steps >= 0).mean() > 0.9 else None


def compute_gravity_vectors(roll: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """`tracker.attitude.compute_gravity` for arrays: (n, 3)."""
    return np.stack([-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch)], axis=-1)


def convert_gravity_vectors(gravity: np.ndarray) -> np.ndarray:
    """(n, 3) gravity vectors of any length to (n, 2) roll and pitch."""
    x, y, z = gravity.T
    return np.column_stack([np.arctan2(y, z), np.arctan2(-x, np.hypot(y, z))])


def convert_quaternions(quaternions: np.ndarray) -> np.ndarray:
    """(n, 4) Hamilton quaternions from body to earth, w first, to (n, 2) roll and pitch. NaN for a zero quaternion."""
    w, x, y, z = np.where(quaternions.any(axis=1), quaternions.T, np.nan)
    return convert_gravity_vectors(
        np.column_stack([2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z])
    )
