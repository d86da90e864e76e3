"""The index and time of each frame of a file, intact or lost."""

import math
import statistics
from collections import deque

from tracker.video.decoding.decoder import Loss
from tracker.video.frame import LostFrame

MAX_GAP_S = 600.0  # a longer step is a discontinuity of the timestamps
MAX_GAP_FRAMES = 1_000_000
REORDER_FRAMES = 8  # with B-frames, the gap of a loss can follow this many intact frames


class Timeline:
    """Times start at 0 and always advance. A gap holds lost frames only if the decoder reported a loss beside it."""

    def __init__(self, fps: float, has_timestamps: bool) -> None:
        self.index = -1
        self.origin_s: float | None = None  # the timestamp of time 0; None once timestamps were repaired
        self._has_timestamps = has_timestamps
        self._steps_s = deque([1 / fps], maxlen=9)
        self._time_s: float | None = None
        self._shift_s, self._min_lost_pts_s, self._max_lost_pts_s = 0.0, math.inf, -math.inf
        self._reason, self._reported_count, self._loss_lifetime = "", 0, 0

    @property
    def end_s(self) -> float:
        return 0.0 if self._time_s is None else self._time_s + self._get_period_s()

    def add_loss(self, loss: Loss, has_b_frames: bool) -> None:
        self._reason = self._reason if self._reported_count else loss.reason
        self._reported_count += loss.frame_count
        self._loss_lifetime = 1 + REORDER_FRAMES * has_b_frames
        if self._has_timestamps and (pts_s := loss.packet.pts_s) is not None:
            self._min_lost_pts_s = min(self._min_lost_pts_s, pts_s)
            self._max_lost_pts_s = max(self._max_lost_pts_s, pts_s)

    def add_frame(self, timestamp_s: float | None) -> tuple[list[LostFrame], float]:
        """Returns the frames that were lost before this one, and its time. Its index is then `index`."""
        period_s, timestamp_s = self._get_period_s(), timestamp_s if self._has_timestamps else None
        if self._time_s is None and timestamp_s is not None:
            self.origin_s = self._min_lost_pts_s if 0 < timestamp_s - self._min_lost_pts_s < MAX_GAP_S else timestamp_s
            self._shift_s = -self.origin_s
        previous_s = -period_s if self._time_s is None else self._time_s
        if timestamp_s is not None and timestamp_s + self._shift_s > previous_s + 1e-9:
            time_s = timestamp_s + self._shift_s
        else:  # it is missing, repeats or runs backwards
            time_s, self.origin_s = previous_s + (1 + self._reported_count) * period_s, None
            self._shift_s = self._shift_s if timestamp_s is None else time_s - timestamp_s
        has_gap = self._loss_lifetime and time_s - previous_s < MAX_GAP_S
        lost_frames = self._fill_gap(previous_s, time_s, self._reason) if has_gap else []
        if not self._loss_lifetime and self.origin_s is not None:
            self._steps_s.append(time_s - previous_s)
        self.index, self._time_s = self.index + 1, time_s
        self._reported_count, self._loss_lifetime = 0, max(self._loss_lifetime - 1, 0)
        return lost_frames, time_s

    def add_final_losses(self) -> list[LostFrame]:
        end_s = self.end_s + self._reported_count * self._get_period_s()
        if self._loss_lifetime and 0 < self._max_lost_pts_s + self._shift_s - end_s < MAX_GAP_S:
            end_s = self._max_lost_pts_s + self._shift_s + self._get_period_s()
        return self.extend_to(end_s, self._reason)

    def extend_to(self, end_s: float, reason: str) -> list[LostFrame]:
        lost_frames = self._fill_gap(self.end_s - self._get_period_s(), end_s, reason)
        self._time_s = lost_frames[-1].time_s if lost_frames else self._time_s
        return lost_frames

    def _fill_gap(self, previous_s: float, next_s: float, reason: str) -> list[LostFrame]:
        step_count = min(max(round((next_s - previous_s) / self._get_period_s()), 1), MAX_GAP_FRAMES)
        step_s, previous_index = (next_s - previous_s) / step_count, self.index
        self.index += step_count - 1
        return [LostFrame(previous_index + n, max(previous_s + n * step_s, 0.0), reason) for n in range(1, step_count)]

    def _get_period_s(self) -> float:
        """A mean, since some containers round their timestamps to milliseconds."""
        median_s = statistics.median_low(self._steps_s)
        return statistics.fmean([step_s for step_s in self._steps_s if abs(step_s - median_s) <= 0.1 * median_s])
