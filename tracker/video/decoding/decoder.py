"""The decoder of every compressed source. A frame with a missing or damaged reference never leaves it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import av
from av.codec.context import Flags2

from tracker.video.decoding.convergence import ConvergenceDetector
from tracker.video.decoding.demuxing import VideoPacket
from tracker.video.decoding.ffmpeg_log import get_event_counter
from tracker.video.decoding.headers import FrameHeader, create_header_parser
from tracker.video.decoding.references import (
    DAMAGED_FRAME,
    NO_KEY_FRAME,
    PACKET_LOSS,
    REFERENCE_LOSS,
    CounterWrapDetector,
    ReferenceTracker,
)
from tracker.video.decoding.slice_check import has_damaged_slices

NAL_CODECS = ("h264", "hevc")
MAX_REFERENCE_COUNT = 16
MAX_PENDING_PACKETS = 64  # more than reordering and frame threads can hold


class DecodedFrame(NamedTuple):
    frame: av.VideoFrame
    packet: VideoPacket


class Loss(NamedTuple):
    reason: str
    packet: VideoPacket
    frame_count: int = 1  # the packet's own, and those known to be missing before it


type Result = DecodedFrame | Loss


class ThreadedDecodingError(Exception):
    """With frame threads, an error cannot be attributed to its frame. The frames so far are intact."""


class Decoder:
    """Frames come in display order, and losses in decoding order."""

    def __init__(
        self, stream: av.VideoStream, has_timestamps: bool, thread_count: int = 1, may_lose_bytes: bool = True
    ) -> None:
        """With any `thread_count` but 1, the first loss raises ThreadedDecodingError.

        `may_lose_bytes` is false for a pipe or TCP, where bare H.265 is checked like H.264: after a first loss.
        """
        self._codec = codec = stream.codec_context
        self._checks_slices = may_lose_bytes and stream.container.format.name == "hevc"
        self._is_bare = stream.container.format.name in NAL_CODECS
        thread_count = 1 if self._checks_slices else thread_count
        self._is_threaded, self._has_timestamps = thread_count != 1, has_timestamps
        if not codec.is_open:
            codec.thread_count, codec.thread_type = thread_count, "AUTO"
            codec.flags2 |= Flags2.show_all
            if codec.name not in NAL_CODECS:  # there it would reject a frame for a malformed SEI message too
                codec.options = {"err_detect": "explode"}
        self._parser, self._references = create_header_parser(codec), ReferenceTracker()
        self._wrap_detector = CounterWrapDetector(tolerance_frames=0 if has_timestamps else 1)
        self._event_counter = get_event_counter()
        self._initial_event_count = self._event_counter.total_count
        self._pending: dict[int, VideoPacket] = {}  # intact packets whose frames are still in the codec
        self._previous_arrival_s: float | None = None
        self._convergence: ConvergenceDetector | None = None
        self._is_flushed, self._missing_count = True, 0
        self.idr_indexes: deque[int] = deque(maxlen=MAX_PENDING_PACKETS)

    def decode_packets(self, packets: Iterable[VideoPacket], first_index: int = 0) -> Iterator[Result]:
        """Before `first_index`, which is that of an IDR frame, only headers are read."""
        for packet in packets:
            results = self._decode_packet(packet, is_skipped=packet.index < first_index)
            yield from self._validate_results(results)
        yield from self._validate_results(self._flush_codec())

    def _validate_results(self, results: list[Result]) -> list[Result]:
        has_events = self._event_counter.total_count != self._initial_event_count
        if self._is_threaded and (has_events or any(isinstance(result, Loss) for result in results)):
            raise ThreadedDecodingError
        return results

    def _decode_packet(self, packet: VideoPacket, is_skipped: bool) -> list[Result]:
        header, references, results = self._parser.parse_packet(packet.data), self._references, []
        if header.is_idr:
            self.idr_indexes.append(packet.index)
        if gap_reason := self._find_gap(packet, header):
            results += [*self._record_loss(gap_reason, packet), Loss(gap_reason, packet, header.missing_count)]
        if packet.is_damaged or header.is_damaged:
            return results + self._reject_frame(packet, header, PACKET_LOSS if packet.is_damaged else DAMAGED_FRAME)
        if not header.has_slices:
            if self._is_threaded:
                raise ThreadedDecodingError
            self._send_parameter_sets()
            return results
        was_lost, reason = references.loss_reason, references.add_frame(header, packet.data.is_keyframe)
        if is_skipped:
            return results
        if was_lost and header.is_intra and not reason:
            results += self._flush_codec()
        if references.loss_reason and not (references.is_refreshing or self._can_detect_convergence()):
            return [*results, Loss(references.loss_reason, packet)]
        if self._checks_slices and self._has_damaged_slices(packet):
            return results + self._reject_frame(packet, header, DAMAGED_FRAME)
        if self._is_flushed:
            self._start_codec()

        packet.data.pts = packet.index  # to identify its frame; freeing an `opaque` during an exception crashes PyAV 19
        frames, is_damaged, missing_count = self._run_codec(packet.data)
        # After a restart, each frame lacks no more references than the one before it.
        allowed_count, self._missing_count = self._missing_count if reason else 0, missing_count
        if (is_damaged or missing_count > allowed_count) and not (header.is_leading and reason):
            error_reason = REFERENCE_LOSS if missing_count > allowed_count else DAMAGED_FRAME
            return results + self._reject_frame(packet, header, error_reason, frames)
        if reason and self._convergence and self._convergence.has_converged(packet.data, header, frames, missing_count):
            references.record_recovery()
            reason = None
        if not reason and not header.is_second_field:
            self._convergence, self._pending[packet.index] = None, packet
            self._pending.pop(packet.index - MAX_PENDING_PACKETS, None)
        elif reason and (references.loss_reason or reason != NO_KEY_FRAME):  # the first key frame may have leading ones
            results.append(Loss(reason, packet))
        return results + self._collect_frames(frames)

    def _find_gap(self, packet: VideoPacket, header: FrameHeader) -> str | None:
        # A packet is complete only when the next one begins, so it began to arrive when the previous one was returned.
        start_s, self._previous_arrival_s = self._previous_arrival_s, packet.arrival_s
        pts_s, dts_s = (packet.pts_s, packet.dts_s) if self._has_timestamps else (start_s, start_s)
        is_after_burst = False
        if self._codec.name in NAL_CODECS and header.has_slices and pts_s is not None and dts_s is not None:
            is_after_burst = self._wrap_detector.is_after_burst(header, pts_s, dts_s) and not packet.is_contiguous
        if packet.follows_gap:
            return PACKET_LOSS
        return REFERENCE_LOSS if header.missing_count or is_after_burst else None

    def _reject_frame(
        self, packet: VideoPacket, header: FrameHeader, reason: str, frames: Iterable[av.VideoFrame] = ()
    ) -> list[Result]:
        """Damage to a frame that no other refers to costs only that frame."""
        if header.is_second_field:
            self._pending.pop(packet.index - 1, None)
        is_propagated = header.is_reference or reason == REFERENCE_LOSS
        results = self._collect_frames(frames) + (self._record_loss(reason, packet) if is_propagated else [])
        return [*results, Loss(reason, packet)]

    def _record_loss(self, reason: str, packet: VideoPacket) -> list[Result]:
        """The loss is announced first, since it may lie between the frames that await reordering."""
        self._references.record_loss(reason)
        self._checks_slices |= self._is_bare and bool(self._references.access_point_count)
        return [Loss(reason, packet, 0), *self._flush_codec()]

    def _can_detect_convergence(self) -> bool:
        """It doubles the work, so it is only for streams that have shown no other way to recover."""
        codec = self._codec
        return codec.name in NAL_CODECS and self._references.access_point_count < 2 and not codec.has_b_frames

    def _start_codec(self) -> None:
        self._is_flushed, self._missing_count = False, MAX_REFERENCE_COUNT
        self._send_parameter_sets()
        if self._references.loss_reason and self._can_detect_convergence():
            self._convergence = ConvergenceDetector(self._codec, self._parser.build_parameter_packet())

    def _has_damaged_slices(self, packet: VideoPacket) -> bool:
        parameter_sets = bytes(self._parser.build_parameter_packet() or b"")
        return has_damaged_slices(self._codec.name, bytes(packet.data), parameter_sets)

    def _send_parameter_sets(self) -> None:
        """A packet without slices is an error to the codec, which stores its parameter sets all the same."""
        if not self._is_threaded and (data := self._parser.build_parameter_packet()):
            self._run_codec(data)

    def _flush_codec(self) -> list[Result]:
        """Return the intact frames that await reordering, and discard all references, so that none can reappear."""
        if self._is_flushed:
            return []
        results = self._collect_frames(self._run_codec(None)[0])
        self._codec.flush_buffers()
        self._pending.clear()
        self._is_flushed, self._convergence = True, None
        return results

    def _run_codec(self, data: av.Packet | None) -> tuple[list[av.VideoFrame], bool, int]:
        """Returns the frames, whether `data` is damaged, and how many of its references are missing."""
        self._event_counter.pop_events()
        try:
            frames, has_failed = self._codec.decode(data), False
        except av.FFmpegError:
            if self._is_threaded:
                raise ThreadedDecodingError from None
            frames, has_failed = [], True
        events = self._event_counter.pop_events()
        return frames, has_failed or bool(events["slice_damage"]), events["missing_reference"]

    def _collect_frames(self, frames: Iterable[av.VideoFrame]) -> list[Result]:
        results: list[Result] = []
        for frame in frames:
            if packet := self._pending.get(cast(int, frame.pts)):
                if not self._has_timestamps and self._codec.has_b_frames:
                    self._swap_with_oldest_capture_time(packet)
                results.append(DecodedFrame(frame, self._pending.pop(packet.index)))
        return results

    def _swap_with_oldest_capture_time(self, packet: VideoPacket) -> None:
        """Without timestamps, all that is known is that the nth frame on display preceded the nth packet."""
        oldest = next(other for other in self._pending.values() if other.index > packet.index - MAX_REFERENCE_COUNT)
        packet.capture_time_s, oldest.capture_time_s = oldest.capture_time_s, packet.capture_time_s
