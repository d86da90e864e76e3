"""Raises the autopilot's ATTITUDE rate when it is too low, and never lowers it."""

import logging

from tracker.autopilot import messages
from tracker.autopilot.attitude_buffer import AttitudeBuffer

log = logging.getLogger(__name__)

SECOND_NS = 1_000_000_000
FIRST_PERIOD_NS, PERIOD_NS = SECOND_NS // 2, 2 * SECOND_NS  # over which the rate is measured
REQUESTED_RATE_HZ = 25.0
# PX4 scales all streams by one factor to fit the link, so a slow stream may be set to its highest default already.
PX4_REQUESTED_RATE_HZ = 100.0
SUFFICIENT_RATE_HZ = REQUESTED_RATE_HZ / 2
MIN_CROSS_CHECK_RATE_HZ = 9  # keeps every instant within the buffer's MAX_TIME_OFFSET_NS of a sample
WARNING_PERIOD_COUNT = 4


class AttitudeRequester:
    """Measures continuously, because a reboot or a ground station resets the rate, and a request can be lost."""

    def __init__(self, attitudes: AttitudeBuffer) -> None:
        self._attitudes = attitudes
        self._start_ns: int | None = None
        self._period_ns, self._start_count, self._slow_period_count = FIRST_PERIOD_NS, 0, 0

    def get_due_request(self, system_id: int, is_px4: bool, now_ns: int) -> messages.Message | None:
        if self._start_ns is None:
            self._start_ns, self._start_count = now_ns, self._attitudes.message_count
        if now_ns < self._start_ns + self._period_ns:
            return None
        rate_hz = (self._attitudes.message_count - self._start_count) * SECOND_NS / (now_ns - self._start_ns)
        self._start_ns, self._period_ns = None, PERIOD_NS
        is_slow = self._attitudes.count_since(now_ns - SECOND_NS) < MIN_CROSS_CHECK_RATE_HZ
        self._slow_period_count = self._slow_period_count + 1 if is_slow else 0
        if self._slow_period_count == WARNING_PERIOD_COUNT:
            log.warning("ATTITUDE is too infrequent or delayed for the cross-check: is the link too slow, or one-way?")
        if rate_hz >= SUFFICIENT_RATE_HZ:
            return None
        return messages.build_attitude_request(system_id, PX4_REQUESTED_RATE_HZ if is_px4 else REQUESTED_RATE_HZ)
