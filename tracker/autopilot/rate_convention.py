"""Identifies the signs and the unit of ATTITUDE's body rates from the change of its own angles.

The heartbeat cannot: INAV can be set to identify itself as ArduPilot, and its unit depends on its version.
"""

import logging
import math

from pymavlink.dialects.v20.common import MAVLink_attitude_message

from mlda_engine.types import Vector

log = logging.getLogger(__name__)

DEGREE = math.radians(1)
STANDARD = "MAVLink's"
# The factors from rollspeed, pitchspeed and yawspeed to p, q and r in rad/s.
SCALES: dict[str, Vector] = {
    STANDARD: (1.0, 1.0, 1.0),
    "INAV's, in rad/s": (1.0, -1.0, -1.0),
    "INAV's, in deg/s": (DEGREE, -DEGREE, -DEGREE),
}
WINDOW_ROTATION = math.radians(20)  # the conventions are compared each time that the aircraft has rotated this far
MIN_ERROR_RATIO = 3.0  # of every alternative to the selected convention
MAX_STEP_S = 0.6  # INAV's default is 2 Hz


class RateConvention:
    """Selects the convention whose rates integrate to the angles clearly better than the others, and than no rates."""

    def __init__(self) -> None:
        self._selected: str | None = None
        self._previous: MAVLink_attitude_message | None = None
        self._start_window()

    def convert_rates(self, message: MAVLink_attitude_message, default: str | None) -> Vector | None:
        """Return p, q and r in rad/s. Until a convention is selected, `default` applies, and None gives None."""
        previous, self._previous = self._previous, message
        if previous and 0 < (step_s := (message.time_boot_ms - previous.time_boot_ms) / 1000) <= MAX_STEP_S:
            integral = _scale_rates(previous, (step_s / 2,) * 3), _scale_rates(message, (step_s / 2,) * 3)
            self._add_step(_compute_rotation_vector(previous, message), [a + b for a, b in zip(*integral, strict=True)])
        name = self._selected or default
        return _scale_rates(message, SCALES[name]) if name else None

    def _add_step(self, rotation_vector: Vector, rate_integral: list[float]) -> None:
        self._rotation += math.hypot(*rotation_vector)
        for name, scales in SCALES.items():
            predicted = [scale * value for scale, value in zip(scales, rate_integral, strict=True)]
            self._errors[name] += math.dist(rotation_vector, predicted)
        if self._rotation < WINDOW_ROTATION:
            return
        best, second, *_ = sorted(self._errors, key=self._errors.__getitem__)
        if MIN_ERROR_RATIO * self._errors[best] < min(self._errors[second], self._rotation) and best != self._selected:
            log.info("the signs and unit of the autopilot's body rates are %s", best)
            self._selected = best
        self._start_window()

    def _start_window(self) -> None:
        self._rotation, self._errors = 0.0, dict.fromkeys(SCALES, 0.0)


def _scale_rates(message: MAVLink_attitude_message, scales: Vector) -> Vector:
    return scales[0] * message.rollspeed, scales[1] * message.pitchspeed, scales[2] * message.yawspeed


def _compute_rotation_vector(start: MAVLink_attitude_message, end: MAVLink_attitude_message) -> Vector:
    """The small rotation between two attitudes in body axes, by the Euler angle kinematics at the midpoint."""
    roll_step, yaw_step = math.remainder(end.roll - start.roll, math.tau), math.remainder(end.yaw - start.yaw, math.tau)
    pitch_step = end.pitch - start.pitch
    roll, pitch = start.roll + roll_step / 2, start.pitch + pitch_step / 2
    return (
        roll_step - math.sin(pitch) * yaw_step,
        math.cos(roll) * pitch_step + math.sin(roll) * math.cos(pitch) * yaw_step,
        -math.sin(roll) * pitch_step + math.cos(roll) * math.cos(pitch) * yaw_step,
    )
