"""The autopilot's recent attitudes, on this host's clock."""

import math
from collections import deque

from pymavlink.dialects.v20.common import MAVLink_attitude_message

from tracker.autopilot.rate_convention import STANDARD, RateConvention
from tracker.stream.autopilot_attitude import Attitude
from tracker.stream.remote_clock import RemoteClock

REBOOT_THRESHOLD_NS = 1_000_000_000  # a larger backward step is a reboot, not a reordered datagram
MAX_TIME_OFFSET_NS = 60_000_000
BUFFER_LENGTH = 512


class AttitudeBuffer:
    """Converts each message's own timestamp to this host's clock, so that a backlog is not treated as current."""

    def __init__(self) -> None:
        self._clock, self._boot_ns = RemoteClock(), -1
        self._rate_convention = RateConvention()
        self.message_count = 0
        self._history: deque[Attitude] = deque(maxlen=BUFFER_LENGTH)

    def add_message(self, message: MAVLink_attitude_message, now_ns: int, has_standard_rates: bool) -> Attitude | None:
        """Return the stored attitude, or None if `message` is reordered, not finite or in the warm-up.

        `has_standard_rates` says whether to assume MAVLink's convention until the angles show otherwise.
        """
        boot_ns, self.message_count = message.time_boot_ms * 1_000_000, self.message_count + 1
        if boot_ns < self._boot_ns - REBOOT_THRESHOLD_NS:
            self._clock, self._rate_convention = RemoteClock(), RateConvention()
        elif boot_ns <= self._boot_ns:
            return None
        self._boot_ns = boot_ns
        self._clock.add_sample(boot_ns, now_ns)
        if not all(math.isfinite(getattr(message, name)) for name in message.fieldnames):
            return None
        rates = self._rate_convention.convert_rates(message, STANDARD if has_standard_rates else None)
        if self._clock.offset_ns is None:
            return None
        t_ns = round(boot_ns + self._clock.offset_ns)
        self._history.append(Attitude(t_ns=t_ns, roll=message.roll, pitch=message.pitch, yaw=message.yaw, rates=rates))
        return self._history[-1]

    def find_nearest(self, t_ns: int) -> Attitude | None:
        """Return the attitude nearest to `t_ns`, or None if none is within MAX_TIME_OFFSET_NS."""
        nearest = min(self._history, key=lambda attitude: abs(attitude.t_ns - t_ns), default=None)
        return nearest if nearest and abs(nearest.t_ns - t_ns) <= MAX_TIME_OFFSET_NS else None

    def count_since(self, t_ns: int) -> int:
        return sum(attitude.t_ns > t_ns for attitude in self._history)
