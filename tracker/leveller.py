"""The example controller: it rolls the wings level and brings the nose to the horizon. It has no clock and no I/O."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.fix import Fix

MAX_AGE_S = 0.25  # of the frame behind a command
MAX_SIGMA = math.radians(5)
ENGAGE_AFTER_S = 0.1  # of usable fixes with no gap over MAX_AGE_S, so that one false detection moves no servo
MAX_COAST_S = 6.0  # since the last measurement; a limit that does not depend on the tracker's sigmas


class Controls(NamedTuple):
    """Deflections from -1 to 1, positive for roll right, nose up and yaw right, and the throttle from 0 to 1."""

    aileron: float = 0.0
    elevator: float = 0.0
    rudder: float = 0.0
    throttle: float = 0.5


@dataclass
class Leveller:
    """Proportional-derivative loops on roll and pitch. The default gains suit the airframe of `horizon sitl`."""

    roll_gain: float = 0.7  # aileron per radian
    roll_damping: float = 0.06  # aileron per rad/s
    pitch_gain: float = 4.0  # elevator per radian
    pitch_damping: float = 0.2  # elevator per rad/s
    max_elevator: float = 0.8  # limits the load factor, and keeps the wing below the stall
    _fix: Fix | None = field(default=None, init=False)
    _capture_time_s: float = field(default=-math.inf, init=False)
    _measurement_time_s: float = field(default=-math.inf, init=False)
    _usable_since_s: float = field(default=math.inf, init=False)

    def __call__(self, fix: Fix | None, now_s: float) -> Controls | None:
        """Call for each fix, and with None at least every 50 ms. Returns None when control must go to the pilot."""
        if fix and self._is_usable(fix, capture_time_s := now_s - (fix.age_s or 0.0)):
            if capture_time_s > self._capture_time_s + MAX_AGE_S:
                self._usable_since_s = capture_time_s
            self._fix, self._capture_time_s = fix, capture_time_s
            if fix.valid:
                self._measurement_time_s = capture_time_s
        is_confirmed = self._capture_time_s >= self._usable_since_s + ENGAGE_AFTER_S
        if self._fix and is_confirmed and now_s <= self._capture_time_s + MAX_AGE_S:
            return self._compute_controls(self._fix)
        return None

    def _is_usable(self, fix: Fix, capture_time_s: float) -> bool:
        """Coasting counts only while a sensor propagates it, and only after a measurement that this loop received."""
        is_propagated = fix.propagation is not None and capture_time_s <= self._measurement_time_s + MAX_COAST_S
        if not (fix.valid or (fix.status == "coasting" and is_propagated)) or fix.roll_sigma is None:
            return False
        # roll_sigma diverges toward the vertical, although the direction of gravity stays well known.
        return max(fix.roll_sigma * math.cos(fix.pitch or 0.0), fix.pitch_sigma or 0.0) <= MAX_SIGMA

    def _compute_controls(self, fix: Fix) -> Controls:
        roll, (p, q, _) = fix.roll or 0.0, fix.rates or (0.0, 0.0, 0.0)
        aileron = _clamp(-self.roll_gain * roll - self.roll_damping * p, 1.0)
        if fix.pitch is None:
            return Controls(aileron=aileron)
        # The elevator raises the nose by cos(roll): when inverted, a pull would steepen a dive.
        pull = _clamp(-self.pitch_gain * fix.pitch, self.max_elevator) * math.cos(roll)
        return Controls(aileron=aileron, elevator=_clamp(pull - self.pitch_damping * q, self.max_elevator))


def _clamp(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))
