"""Detects sustained disagreement between the autopilot's attitude and the camera's."""

import math

from tracker.attitude import compute_angle_between, compute_gravity
from tracker.autopilot import messages
from tracker.fix import Fix
from tracker.stream.autopilot_attitude import Attitude

TIMING_UNCERTAINTY_S = 0.15  # bound on the offset between the two timestamps when the camera's delay is unknown
MAX_STEP_S = 0.2  # the maximum duration that one comparison contributes
RESET_TIMEOUT_S = 10.0
WARNING_PERIOD_S = 10.0
MAX_PITCH_FOR_ROLL = math.radians(60)  # roll is ill-conditioned near the vertical


class CrossCheck:
    """An up-down counter of time in disagreement, which warns at `warn_after_s` and clears at zero."""

    def __init__(self, max_angle: float, warn_after_s: float) -> None:
        self._max_angle, self._warn_after_s = max_angle, warn_after_s
        self._disagreement_s, self._compared_s = 0.0, -math.inf
        self._warned_s: float | None = None

    def compare_attitudes(self, fix: Fix, imu: Attitude, time_s: float) -> messages.Message | None:
        """Update the counter, and return the STATUSTEXT that is due, if any."""
        if (angle := _compute_angle_error(fix, imu)) is None:
            return None
        step_s, self._compared_s = time_s - self._compared_s, time_s
        if not 0 <= step_s <= RESET_TIMEOUT_S:
            self._disagreement_s = 0.0 if self._warned_s is None else self._warn_after_s
            return None
        step_s = min(step_s, MAX_STEP_S)
        if angle > self._max_angle + _get_tolerance(fix, imu):
            self._disagreement_s = min(self._disagreement_s + step_s, self._warn_after_s)
            if self._disagreement_s == self._warn_after_s and (
                self._warned_s is None or time_s >= self._warned_s + WARNING_PERIOD_S
            ):
                self._warned_s = time_s
                return messages.build_disagreement_text(angle)
        elif angle < self._max_angle:
            self._disagreement_s = max(self._disagreement_s - step_s, 0.0)
            if self._disagreement_s == 0 and self._warned_s is not None:
                self._warned_s = None
                return messages.build_agreement_text()
        return None


def _compute_angle_error(fix: Fix, imu: Attitude) -> float | None:
    """Uses the frame's raw measurement, because the filtered attitude may depend on the gyro under test."""
    roll, pitch = fix.measured_roll, fix.measured_pitch
    if not fix.valid or roll is None or not math.isfinite(roll + (pitch or 0)):
        return None
    if pitch is not None:
        return compute_angle_between(compute_gravity(roll, pitch), compute_gravity(imu.roll, imu.pitch))
    return abs(math.remainder(roll - imu.roll, math.tau)) if abs(imu.pitch) < MAX_PITCH_FOR_ROLL else None


def _get_tolerance(fix: Fix, imu: Attitude) -> float:
    """The angle in radians that the fix's sigmas and a timing offset explain. Rotation about the vertical adds none."""
    rates = imu.rates or (0.0, 0.0, 0.0)
    vertical_rate = sum(rate * down for rate, down in zip(rates, compute_gravity(imu.roll, imu.pitch), strict=True))
    tilt_rate = math.sqrt(max(math.hypot(*rates) ** 2 - vertical_rate**2, 0))
    return 2 * max(fix.roll_sigma or 0, fix.pitch_sigma or 0) + TIMING_UNCERTAINTY_S * tilt_rate
