"""Packets of a live source, read on a thread, so that a slow decoder's backlog is here, where its age is known."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

import av

from tracker.video.decoding.demuxing import VideoPacket

MAX_QUEUED_PACKETS = 600


class PacketQueue:
    def __init__(self, packets: Iterator[VideoPacket], max_age_s: float) -> None:
        """A key frame discards a backlog that is older than `max_age_s`."""
        self._packets: deque[VideoPacket] = deque()
        self._max_age_s = max_age_s
        self._condition = threading.Condition()
        self._is_closed = self._has_dropped = False
        self._error: Exception | None = None
        threading.Thread(target=self._read_packets, args=[packets], daemon=True).start()

    def __iter__(self) -> Iterator[VideoPacket]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._packets or self._is_closed)
                if not self._packets:
                    break
                packet = self._packets.popleft()
            yield packet
        if self._error:
            raise self._error

    def close(self) -> None:
        self._is_closed = True

    def _read_packets(self, packets: Iterator[VideoPacket]) -> None:
        try:
            with contextlib.suppress(av.FFmpegError):  # a broken connection is the end of the stream
                for packet in packets:
                    if self._is_closed:
                        break
                    self._enqueue_packet(packet)
        except Exception as error:
            self._error = error
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _enqueue_packet(self, packet: VideoPacket) -> None:
        with self._condition:
            backlog_s = packet.arrival_s - self._packets[0].arrival_s if self._packets else 0.0
            if packet.data.is_keyframe and backlog_s > self._max_age_s:
                self._packets.clear()
                self._has_dropped = True
            packet.follows_gap |= self._has_dropped
            self._has_dropped = len(self._packets) >= MAX_QUEUED_PACKETS
            if not self._has_dropped:
                self._packets.append(packet)
            self._condition.notify()
