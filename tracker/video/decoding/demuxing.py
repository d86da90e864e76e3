"""Packets of a container's video stream, each with what the transport knows about its integrity."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import av

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings
from tracker.video.decoding.bitstream import ZERO_RUN
from tracker.video.decoding.ffmpeg_log import get_event_counter
from tracker.video.decoding.raw_video import StrideValidator, get_raw_options

TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would play a text file as ANSI art
RTP_FORMATS = {"rtsp", "rtp", "sdp"}
BARE_FORMATS = {"h264", "hevc", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe"}
PARSED_RTP_CODECS = {"h264", "hevc", "mpeg4", "mpeg1video", "mpeg2video", "h263"}
MIN_TRANSPORT_STREAM_ID = 16  # MPEG-TS reserves the lower packet identifiers; plain RTP numbers its streams from 0


@dataclass(slots=True)
class VideoPacket:
    data: av.Packet  # one frame or field
    index: int
    pts_s: float | None
    dts_s: float | None
    is_damaged: bool = False  # the transport lost some of it
    follows_gap: bool = False  # whole packets were lost before it
    is_contiguous: bool = False  # sequence numbers prove that nothing was lost before it
    arrival_s: float = 0.0  # this and the next are for a live source, on time.monotonic()
    capture_time_s: float | None = None


def get_demuxer_options(capture: CaptureSettings) -> dict[str, str]:
    return (get_raw_options(capture) if capture.format == "rawvideo" else {}) | capture.options


def find_video_stream(container: av.container.InputContainer) -> av.VideoStream:
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams or container.format.name in TEXT_FORMATS:
        raise InputError("it holds no video")
    if streams[0].codec_context is None:
        raise InputError("there is no decoder for its video")
    return streams[0]


def count_held_packets(stream: av.VideoStream) -> int:
    """How many later packets must begin to arrive before FFmpeg returns one.

    Its parser finds a frame's end at the start of the next. MPEG-TS does the same again, unless the sender states each
    packet's length, which few do and FFmpeg does not report.
    """
    format_name = stream.container.format.name
    if format_name == "mpegts" or (format_name in RTP_FORMATS and stream.id >= MIN_TRANSPORT_STREAM_ID):
        return 2
    is_parsed_rtp = format_name in RTP_FORMATS and stream.codec_context.name in PARSED_RTP_CODECS
    return int(is_parsed_rtp or format_name in BARE_FORMATS)


def read_packets(
    container: av.container.InputContainer, stream: av.VideoStream, capture: CaptureSettings
) -> Iterator[VideoPacket]:
    """FFmpeg's parser returns a frame once the next one begins, which decides the packet that a signal applies to."""
    event_counter, format_name = get_event_counter(), container.format.name
    stride_validator = StrideValidator(capture) if capture.format == "rawvideo" else None
    numerator, denominator = stream.time_base.numerator, stream.time_base.denominator
    was_damaged = was_flagged = False
    for index, data in enumerate(_demux_stream(container, stream)):
        events = event_counter.pop_events()
        # MPEG-TS flags the frame that the corrupt input completes, which may be the one before the damage.
        is_damaged = data.is_corrupt or bool(events["packet_loss"]) or (was_flagged and format_name == "mpegts")
        if stride_validator and not data.is_corrupt:
            stride_validator.validate_frame(memoryview(data))
        yield VideoPacket(
            data=data,
            index=index,
            pts_s=None if data.pts is None else data.pts * numerator / denominator,
            dts_s=None
            if (dts := data.pts if data.dts is None else data.dts) is None
            else dts * numerator / denominator,
            is_damaged=is_damaged,
            follows_gap=bool(events["container_damage"]),
            is_contiguous=format_name in RTP_FORMATS and not (is_damaged or was_damaged),
        )
        was_damaged, was_flagged = is_damaged, data.is_corrupt


def mark_zeroed_packets(packets: Iterator[VideoPacket]) -> Iterator[VideoPacket]:
    """For files. Trailing zeros may be padding, unless the next packet shows that they begin a zeroed region."""
    packet = next(packets, None)
    while packet:
        following = next(packets, None)
        if following and memoryview(packet.data)[-len(ZERO_RUN) :] == ZERO_RUN:
            packet.is_damaged |= following.follows_gap or memoryview(following.data)[: len(ZERO_RUN)] == ZERO_RUN
        yield packet
        packet = following


def _demux_stream(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    while True:
        with contextlib.suppress(av.BlockingIOError):  # MPEG-TS pauses its search for a sync byte every 64 kB
            yield from (data for data in container.demux(stream) if data.size)
            return
