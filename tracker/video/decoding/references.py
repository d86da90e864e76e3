"""Which frames have intact references, in decoding order."""

import statistics
from collections import deque

from tracker.video.decoding.headers import FrameHeader

NO_KEY_FRAME = "waiting for a key frame"
PACKET_LOSS = "packet loss"
REFERENCE_LOSS = "reference frame loss"
DAMAGED_FRAME = "damaged frame"


class ReferenceTracker:
    """A loss invalidates every frame up to the next key frame, or up to the end of the next whole refresh period."""

    def __init__(self) -> None:
        self.loss_reason: str | None = NO_KEY_FRAME  # None while the references are intact
        self.access_point_count = 0  # key frames and recovery points so far
        self._refresh_countdown: int | None = None
        self._leading_reason: str | None = None  # of the frames that lead the key frame which ended a loss

    @property
    def is_refreshing(self) -> bool:
        return self._refresh_countdown is not None

    def record_loss(self, reason: str) -> None:
        """The first cause is kept: its consequences are no news."""
        self.loss_reason = self.loss_reason if self.loss_reason not in (None, NO_KEY_FRAME) else reason
        self._refresh_countdown = None

    def record_recovery(self) -> None:
        self.loss_reason = self._refresh_countdown = None

    def add_frame(self, header: FrameHeader, is_flagged_key: bool) -> str | None:
        """Advance by one undamaged frame. Returns why its references are not intact, or None."""
        # Frames after an intra frame may refer across it, unless the stream marks it, or marks none.
        is_marked = header.is_idr or is_flagged_key or header.recovery_count == 0
        is_key = header.is_intra and (is_marked or not self.access_point_count)
        self.access_point_count += (is_key and is_marked) or header.recovery_count is not None
        if header.is_leading and not self.loss_reason:
            return self._leading_reason
        if is_key:
            self._leading_reason = self.loss_reason
            self.record_recovery()
        elif self.loss_reason:
            countdown = self._refresh_countdown
            self._refresh_countdown = header.recovery_count if countdown is None else countdown - header.is_reference
            if self._refresh_countdown == 0 and header.is_reference:
                self._leading_reason = None
                self.record_recovery()
        return self.loss_reason


class CounterWrapDetector:
    """Finds a burst after which the bitstream's frame counter seems continuous: it wrapped, or an IDR frame reset it.

    A gap in time is such a burst only if the counter has the value that it would have had with no frame skipped.
    """

    def __init__(self, tolerance_frames: int) -> None:
        self._tolerance = tolerance_frames
        self._steps_s: deque[float] = deque(maxlen=9)
        self._gop_lengths: deque[int] = deque(maxlen=4)
        self._previous: tuple[int, float, float] | None = None
        self._max_position = 0

    def is_after_burst(self, header: FrameHeader, pts_s: float, dts_s: float) -> bool:
        previous, self._previous = self._previous, (header.position, pts_s, dts_s)
        if header.is_idr and self._max_position:
            self._gop_lengths.append(self._max_position + 1)
        self._max_position = 0 if header.is_idr else max(self._max_position, header.position)
        if previous is None or dts_s <= previous[2]:
            return False
        self._steps_s.append(dts_s - previous[2])
        period_s = statistics.median(self._steps_s)
        if header.is_intra or self._steps_s[-1] < (3.5 + 2 * self._tolerance) * period_s:
            return False
        step, gop_length = round((pts_s - previous[1]) / period_s), max(self._gop_lengths, default=0)
        for position in range(previous[0] + step - self._tolerance, previous[0] + step + self._tolerance + 1):
            was_reset = 0 < gop_length <= position
            expected_position = position % gop_length if was_reset else position
            if (was_reset or step >= 16) and (expected_position - header.position) % header.modulus == 0:
                return True
        return False
