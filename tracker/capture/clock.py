"""Estimation of a streamed frame's capture time.

Arrival time is only an upper bound: after a stall, old frames arrive in a burst. So the estimate advances by the
source's timestamp step and is clamped to the arrival time. The difference is the lag, which counts towards the frame's
age unless it is attributable to frames that were never sent.
"""

import math
from dataclasses import dataclass

GAP_S = 0.15  # a longer silence is a stall, and a backlog may follow it
WINDOW_S = 0.3  # the lag is evaluated once per window
PAUSE_WINDOW_S = 1.2  # the same for a pipe whose timestamps show no pause
STEADY_S = 0.03  # a lag that changes less than this in a window is steady
START_LIMIT_S = 1.0  # a source that runs faster than real time for this long is fast, not catching up
PROBATION_WINDOWS = 4  # after a window in which the link fell behind
SLOW_LINK_LAG_S = 0.3
SLOW_START_LIMIT_S = 5.0
DRIFT = 1.001  # the source's clock may be this much slower than ours


@dataclass
class _Window:
    start_s: float
    packet_index: int
    first_lag_s: float
    after_gap: bool
    timestamps_reset: bool = False  # as when a sender restarts
    min_lag_s: float = math.inf


class CaptureTimeEstimator:
    def __init__(self, may_pause: bool = False) -> None:
        """`may_pause`: the source cannot be reopened, so a steady lag after a stall is taken for a pause."""
        self._may_pause = may_pause
        self._period_s: float | None = None
        self._is_initialized, self._probation_count = False, 0
        self._window: _Window | None = None
        self.capture_time_s = 0.0  # of the latest packet; a caller with other evidence may lower it

    def estimate_capture_time(
        self, arrival_s: float, packet_index: int, source_s: float | None, has_backlog: bool = False
    ) -> float | None:
        """Return the capture time, or None during start-up, while a backlog may be draining or building up.

        `packet_index` includes undecoded packets. `source_s` is the source's timestamp, if it sends any.
        `has_backlog`: more input was already queued, so `arrival_s` is later than the true arrival.
        """
        if self._window is None:
            self._window = _Window(arrival_s, packet_index, 0.0, after_gap=False)
            self._start_s = self.capture_time_s = self._arrival_s = arrival_s
            self._packet_index, self._source_s, self._source_elapsed_s = packet_index, source_s, 0.0
            return None
        source_step_s = source_s - self._source_s if source_s is not None and self._source_s is not None else 0.0
        has_timestamp = source_step_s > 0
        after_gap = arrival_s - self._arrival_s > GAP_S
        self._arrival_s = arrival_s
        nominal_step_s = (self._period_s or math.inf) * max(packet_index - self._packet_index, 1)
        if has_backlog and self._is_initialized and (after_gap or self._window.after_gap):
            nominal_step_s = 0.0  # the rate may have changed, so the nominal step is unreliable
        expected_s = self.capture_time_s + (source_step_s * DRIFT if has_timestamp else nominal_step_s)
        self._source_elapsed_s += source_step_s if has_timestamp else 0.0
        self.capture_time_s = min(expected_s, self._arrival_s)
        self._packet_index, self._source_s = packet_index, source_s
        self._update_lag(
            self._window, has_timestamp, after_gap, has_backlog and (self._is_initialized or not self._may_pause)
        )
        return self.capture_time_s if self._is_initialized else None

    def _update_lag(self, window: _Window, has_timestamp: bool, after_gap: bool, has_backlog: bool) -> None:
        """Reset a lag that is not decreasing, unless the source's timestamps confirm it."""
        lag_s, span_s = self._arrival_s - self.capture_time_s, self._arrival_s - window.start_s
        if after_gap and self._is_initialized:
            return self._begin_window(after_gap=True, timestamps_reset=not has_timestamp)
        window.min_lag_s = min(window.min_lag_s, lag_s)
        window.timestamps_reset |= not has_timestamp
        may_be_pause = window.after_gap and self._is_initialized and (window.timestamps_reset or self._may_pause)
        if has_backlog or span_s < (PAUSE_WINDOW_S if may_be_pause and not window.timestamps_reset else WINDOW_S):
            return None
        growth_s = lag_s - window.first_lag_s
        catching_up = growth_s <= -STEADY_S
        if not catching_up:  # so the missing frames were never sent
            self._period_s = span_s / max(self._packet_index - window.packet_index, 1)
            if not has_timestamp or (may_be_pause and growth_s < STEADY_S):
                self.capture_time_s += window.min_lag_s
        self._is_initialized = self._is_initialized or self._can_end_start_up(lag_s, span_s)
        undecided = may_be_pause and catching_up
        return self._begin_window(after_gap or undecided, timestamps_reset=undecided and window.timestamps_reset)

    def _can_end_start_up(self, lag_s: float, span_s: float) -> bool:
        """A slow link hides the lag of its first frames, so it must keep up for a while, or else be plainly late."""
        lead_s = self._source_elapsed_s - span_s if self._source_elapsed_s else 0.0
        self._probation_count = PROBATION_WINDOWS if lead_s < -STEADY_S else max(self._probation_count - 1, 0)
        elapsed_s = self._arrival_s - self._start_s
        if self._probation_count:
            return lag_s > SLOW_LINK_LAG_S or elapsed_s > SLOW_START_LIMIT_S
        return lead_s < 3 * STEADY_S or elapsed_s > START_LIMIT_S

    def _begin_window(self, after_gap: bool, timestamps_reset: bool) -> None:
        self._source_elapsed_s = 0.0
        self._window = _Window(
            self._arrival_s, self._packet_index, self._arrival_s - self.capture_time_s, after_gap, timestamps_reset
        )
