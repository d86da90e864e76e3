"""The capture time of every packet of a live source, whether or not it can be decoded."""

import time
from collections import deque
from collections.abc import Iterator

import av

from tracker.capture.anchor import TimelineAnchor
from tracker.capture.clock import CaptureTimeEstimator
from tracker.capture.input_queue import find_input_descriptors, has_backlog
from tracker.video.decoding.demuxing import VideoPacket, count_held_packets

MAX_REORDER_S = 1.0
MAX_B_FRAMES = 16
MAX_FRAME_PARTS = 2  # a second field, or the rest of a damaged frame, has no timestamp of its own


class PacketClock:
    def __init__(
        self, stream: av.VideoStream, has_timestamps: bool, may_pause: bool, anchor: TimelineAnchor | None
    ) -> None:
        self._has_timestamps, self._anchor = has_timestamps, anchor
        self._max_reordered_count = MAX_B_FRAMES if stream.codec_context.has_b_frames else MAX_FRAME_PARTS
        self._estimator = CaptureTimeEstimator(may_pause)
        self._newest_pts_s: float | None = None
        self._newest_capture_s: float | None = None
        self._reordered_count, self._held_count = 0, count_held_packets(stream)

    def stamp_packets(self, packets: Iterator[VideoPacket]) -> Iterator[VideoPacket]:
        """A packet that FFmpeg held back began to arrive when an earlier one was returned, and is dated from then."""
        descriptors, arrivals = find_input_descriptors(), deque[tuple[float, bool]](maxlen=self._held_count + 1)
        for packet in packets:
            packet.arrival_s = time.monotonic()
            arrivals.append((packet.arrival_s, has_backlog(descriptors, packet.data.size)))
            packet.capture_time_s = self._estimate_capture_time(packet, *arrivals[0])
            yield packet

    def _estimate_capture_time(self, packet: VideoPacket, arrival_s: float, is_backlogged: bool) -> float | None:
        """The estimator follows the newest timestamp. A reordered packet is dated relative to that."""
        pts_s, lead_s = packet.pts_s if self._has_timestamps else None, -1.0
        if self._newest_pts_s is not None:
            lead_s = 0.0 if pts_s is None else self._newest_pts_s - pts_s
        if self._anchor:
            self._anchor.read_sender_report(packet)
        self._reordered_count = self._reordered_count + 1 if 0 <= lead_s < MAX_REORDER_S else 0
        if not 0 < self._reordered_count <= self._max_reordered_count:
            estimator, self._newest_pts_s, lead_s = self._estimator, pts_s, 0.0
            is_known = estimator.estimate_capture_time(arrival_s, packet.index, pts_s, is_backlogged) is not None
            if self._anchor and pts_s is not None:
                estimator.capture_time_s = self._anchor.update_anchor(pts_s, estimator.capture_time_s, arrival_s)
            self._newest_capture_s = estimator.capture_time_s if is_known else None
        if self._newest_capture_s is None:
            return None
        pending_lag_s = self._anchor.get_pending_lag_s(arrival_s) if self._anchor else 0.0
        return self._newest_capture_s - lead_s - pending_lag_s
