"""Network streams, pipes and commands, through FFmpeg."""

import contextlib
import logging
import shlex
import subprocess
import threading
import warnings
from collections import deque
from collections.abc import Generator
from pathlib import Path

import av
import msgspec

from mlda_engine.errors import InputError
from tracker.capture.anchor import TimelineAnchor, collect_rtp_origins
from tracker.capture.packet_clock import PacketClock
from tracker.capture.packet_queue import PacketQueue
from tracker.capture.raw_pipe import GetBuffer, enlarge_pipe, is_raw_yuv, read_raw_frames
from tracker.config import CaptureSettings
from tracker.video.conversion import FrameConverter
from tracker.video.decoding.decoder import Decoder, Loss
from tracker.video.decoding.demuxing import find_video_stream, get_demuxer_options, read_packets
from tracker.video.frame import CapturedFrame, Frame, LostFrame, SourceLostError
from tracker.video.source import STANDARD_INPUT, Source

log = logging.getLogger(__name__)

OPEN_TIMEOUT_S = 4.0
FAST_PROBE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}
# In every other format FFmpeg synthesizes the timestamps from a nominal rate.
TIMESTAMPED_FORMATS = {"rtsp", "rtp", "sdp", "mpegts", "matroska", "flv", "live_flv", "nut", "mov", "ivf"}
RELIABLE_PROTOCOLS = ("pipe:", "file:", "tcp:", "unix:", "http")
FULL_RANGE_PROGRAMS = ("rpicam-vid", "libcamera-vid")
# FFmpeg checks RTP sequence numbers only if it has a reorder queue. Over TCP it has none by default, and a gap holds
# packets back until the queue is full. With no transport given it tries UDP, and then TCP.
RTSP_QUEUE_PACKETS = {"tcp": 2, "http": 2, "https": 2, None: 32}

type LiveFrames = Generator[CapturedFrame | LostFrame]


def read_stream_frames(
    source: Source, capture: CaptureSettings, anchor_descriptor: int, get_buffer: GetBuffer
) -> LiveFrames:
    if source.kind == "command":
        return _read_command_frames(source, capture, get_buffer)
    if source.kind == "pipe":
        return _read_pipe_frames(0 if source.target == STANDARD_INPUT else source.target, source, capture, get_buffer)
    return _read_frames(source.target, source, capture, anchor_descriptor)


def _read_pipe_frames(pipe: int | str, source: Source, capture: CaptureSettings, get_buffer: GetBuffer) -> LiveFrames:
    """`pipe` is a descriptor or a path."""
    if is_raw_yuv(capture):
        return read_raw_frames(pipe, capture, not source.reconnects, get_buffer)
    return _read_frames(f"pipe:{pipe}" if isinstance(pipe, int) else f"file:{pipe}", source, capture)


def _read_command_frames(source: Source, capture: CaptureSettings, get_buffer: GetBuffer) -> LiveFrames:
    arguments = shlex.split(source.target)
    if capture.format == "rawvideo" and capture.full_range is None and Path(arguments[0]).name in FULL_RANGE_PROGRAMS:
        capture = msgspec.structs.replace(capture, full_range=True)
    try:
        command = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise SourceLostError(f"{arguments[0]} does not start: {error.strerror}") from None
    with command:
        assert command.stdout and command.stderr
        enlarge_pipe(command.stdout.fileno())
        stderr_tail: deque[bytes] = deque([b""], maxlen=1)
        stderr_reader = threading.Thread(
            target=stderr_tail.extend, args=[filter(bytes.strip, command.stderr)], daemon=True
        )
        stderr_reader.start()
        try:
            yield from _read_pipe_frames(command.stdout.fileno(), source, capture, get_buffer)
        except SourceLostError as error:
            stderr_reader.join(0.1)
            error_text = stderr_tail[0].decode(errors="replace").strip()
            raise SourceLostError(f"{error}: {error_text}" if error_text else str(error)) from None
        finally:
            command.kill()


def _read_frames(
    url: str, source: Source, capture: CaptureSettings, anchor_descriptor: int | None = None
) -> LiveFrames:
    """Ends only by raising. A stall blocks it, and the daemon then ends this whole process."""
    with collect_rtp_origins(url) as rtp_origins:
        container = _open_container(url, source, capture)
    try:
        stream = find_video_stream(container)
    except InputError as error:
        raise SourceLostError(str(error)) from None
    has_timestamps = capture.trust_timestamps and container.format.name.split(",")[0] in TIMESTAMPED_FORMATS
    anchor = None
    if has_timestamps and anchor_descriptor is not None:
        rtp_origin = dict(enumerate(rtp_origins)).get(stream.index)
        anchor = TimelineAnchor(anchor_descriptor, container, rtp_origin, capture.max_age_s)
    clock = PacketClock(stream, has_timestamps, may_pause=not source.reconnects, anchor=anchor)
    decoder = Decoder(stream, has_timestamps, may_lose_bytes=not url.startswith(RELIABLE_PROTOCOLS))
    convert = FrameConverter(stream, capture)
    packets = clock.stamp_packets(read_packets(container, stream, capture))
    with contextlib.closing(PacketQueue(packets, capture.max_age_s)) as packet_queue:
        for result in decoder.decode_packets(packet_queue):
            packet = result.packet
            if isinstance(result, Loss):
                yield LostFrame(packet.index, packet.arrival_s, result.reason)
            elif packet.capture_time_s is not None:
                try:
                    frame = Frame(convert(result.frame), packet.index, packet.capture_time_s)
                except (InputError, av.FFmpegError) as error:
                    raise SourceLostError(str(error)) from None
                yield CapturedFrame(frame, frame.time_s, anchor.is_reconnection_useful if anchor else True)
    raise SourceLostError("the stream ended")


def _open_container(url: str, source: Source, capture: CaptureSettings) -> av.container.InputContainer:
    options = FAST_PROBE_OPTIONS | get_demuxer_options(capture)
    if url.endswith(".sdp"):
        options = {"protocol_whitelist": "file,rtp,udp"} | options
    if url.startswith("rtsp") and (packet_count := RTSP_QUEUE_PACKETS.get(options.get("rtsp_transport"))):
        options = {"reorder_queue_size": str(packet_count)} | options
    timeout = (OPEN_TIMEOUT_S, None) if source.kind == "stream" else None
    try:
        with warnings.catch_warnings(record=True) as caught_warnings:  # they quote values, which may be passwords
            container = av.open(url, "r", format=capture.format, container_options=options, timeout=timeout)
    except av.ProtocolNotFoundError:
        raise InputError(f"{source}: FFmpeg has no such protocol") from None
    except av.FFmpegError as error:
        raise SourceLostError(_describe_error(error)) from None
    except ValueError as error:
        raise InputError(f"capture.format: {error}") from None
    if unused := [
        name for name in capture.options if any(repr(name) in str(error_text.message) for error_text in caught_warnings)
    ]:
        log.warning("this source ignores capture.options %s", ", ".join(unused))
    return container


def _describe_error(error: av.FFmpegError) -> str:
    """Never `str(error)`, which holds the address and its password."""
    if isinstance(error, av.ExitError):
        return "the stream does not answer"
    return "the input is not video" if isinstance(error, av.InvalidDataError) else str(error.strerror).lower()
