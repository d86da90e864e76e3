"""A stream's delay, carried from one connection to the next.

A new connection cannot tell a constant delay from none. But if the sender's timestamps continue, the capture time of
one earlier frame dates the new ones. That pair of times is the anchor. It is kept in a file that the daemon holds,
since a reconnection may replace the capture process.
"""

import contextlib
import math
import os
import re
import struct
from collections.abc import Iterator

import av

from tracker.capture.clock import DRIFT
from tracker.video.decoding.demuxing import RTP_FORMATS, VideoPacket
from tracker.video.decoding.ffmpeg_log import get_event_counter

ANCHOR = struct.Struct("ddd")  # source time (NaN if unknown), capture time and lag, in seconds
SENDER_REPORT = struct.Struct("IQI")  # SSRC, NTP and RTP timestamps: the start of FFmpeg's AVRTCPSenderReport
NTP_TO_UNIX_S = 2_208_988_800
RTP_VIDEO_RATE = 90_000
RTP_WRAP_S = 2**32 / RTP_VIDEO_RATE
MAX_NEW_LAG_S = 10.0  # timestamps that imply more lag than this since the anchor belong to another timeline
MAX_RECONNECTION_S = 3.0  # after a longer outage, the sender may have restarted
REPORT_TIMEOUT_S = 15.0  # RTCP sender reports come every 5 to 10 s


@contextlib.contextmanager
def collect_rtp_origins(url: str) -> Iterator[list[int]]:
    """Open `url` inside this, to get each RTSP stream's `rtptime`, which FFmpeg only logs."""
    origins: list[int] = []
    get_event_counter()  # which sets the level that is restored below
    level = av.logging.get_level()
    av.logging.set_level(av.logging.TRACE if url.startswith("rtsp") else level)
    try:
        with av.logging.Capture() as records:
            yield origins
    finally:
        av.logging.set_level(level)
    headers = "".join(message for _, _, message in records if message.lower().startswith("line='rtp-info:"))
    origins += map(int, re.findall(r"rtptime=(\d+)", headers))


class TimelineAnchor:
    def __init__(
        self, descriptor: int, container: av.container.InputContainer, rtp_origin: int | None, max_age_s: float
    ) -> None:
        """`rtp_origin` is the RTP timestamp at which an RTSP server said that it would start."""
        self._descriptor, self._container, self._max_age_s = descriptor, container, max_age_s
        stored = os.pread(descriptor, ANCHOR.size, 0)
        self._previous: tuple[float, ...] | None = ANCHOR.unpack(stored) if stored else None
        # FFmpeg starts each RTP session's timestamps at 0. Failing `rtp_origin`, a sender report reveals the originals.
        self._origin_s = None if container.format.name in RTP_FORMATS else 0.0
        if rtp_origin is not None:
            self._origin_s = rtp_origin / RTP_VIDEO_RATE
        self._first_arrival_s = math.inf
        self._has_survived = False

    @property
    def is_reconnection_useful(self) -> bool:
        """Not if the delay has already survived one, nor if it would be forgotten."""
        return self._origin_s is not None and not self._has_survived

    def get_pending_lag_s(self, arrival_s: float) -> float:
        """The previous connection's excess lag, which is assumed until a sender report allows a comparison."""
        is_pending = self._origin_s is None and arrival_s < self._first_arrival_s + REPORT_TIMEOUT_S
        return self._previous[2] if self._previous and is_pending and self._previous[2] > self._max_age_s else 0.0

    def read_sender_report(self, packet: VideoPacket) -> None:
        self._first_arrival_s = min(self._first_arrival_s, packet.arrival_s)
        start_us = self._container.start_time_realtime if self._origin_s is None else None
        if start_us is not None and packet.data.has_sidedata("rtcp_sr"):
            _, ntp_timestamp, rtp_timestamp = SENDER_REPORT.unpack_from(packet.data.get_sidedata("rtcp_sr"))
            self._origin_s = rtp_timestamp / RTP_VIDEO_RATE - (ntp_timestamp / 2**32 - NTP_TO_UNIX_S - start_us / 1e6)

    def update_anchor(self, pts_s: float, capture_time_s: float, arrival_s: float) -> float:
        """Returns the capture time, which is earlier than the estimate if the previous connection shows that."""
        source_s = math.nan if self._origin_s is None else self._origin_s + pts_s
        if self._previous:
            previous_source_s, previous_capture_s, previous_lag_s = self._previous
            if math.isnan(previous_source_s):  # no comparison is possible, so a recent excess lag is assumed to last
                is_recent = arrival_s - previous_capture_s - previous_lag_s < MAX_RECONNECTION_S
                implied_s = arrival_s - previous_lag_s if is_recent and previous_lag_s > self._max_age_s else math.inf
            elif self._origin_s is None:
                return capture_time_s
            else:
                step_s = math.remainder(source_s - previous_source_s, RTP_WRAP_S)
                implied_s = previous_capture_s + step_s * DRIFT if step_s > 0 else math.inf
            if arrival_s - implied_s < previous_lag_s + MAX_NEW_LAG_S and implied_s < capture_time_s:
                capture_time_s, self._has_survived = implied_s, True
            self._previous = None
        self._has_survived &= arrival_s - capture_time_s > self._max_age_s
        os.pwrite(self._descriptor, ANCHOR.pack(source_s, capture_time_s, arrival_s - capture_time_s), 0)
        return capture_time_s
