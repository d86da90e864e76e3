"""File sources: a file, a directory of images or a flight recording."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import av

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings
from tracker.video import image_sequence
from tracker.video.conversion import FrameConverter
from tracker.video.decoding.decoder import NAL_CODECS, DecodedFrame, Decoder, Loss, ThreadedDecodingError
from tracker.video.decoding.demuxing import (
    VideoPacket,
    find_video_stream,
    get_demuxer_options,
    mark_zeroed_packets,
    read_packets,
)
from tracker.video.frame import DEFAULT_FPS, TRUNCATED, Frame, LostFrame, Video
from tracker.video.source import is_recording, validate_path_exists
from tracker.video.timeline import Timeline

INDEXED_AVI_OPTIONS = {"fflags": "+sortdts"}  # without its index, an AVI file closes up a damaged part
MISSING_END_S = 0.5  # a video that ends this much sooner than its header says was cut
MIN_SEEK_DISTANCE_S = 10.0  # a seek lands on the key frame before, which can be this far back


def read_video(path: Path | str, capture: CaptureSettings | None = None, threads: int = 1) -> Video:
    """Open a file source. `capture` overrides its metadata; `threads=0` decodes on every core."""
    path, capture = Path(path), capture or CaptureSettings()
    validate_path_exists(path)
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    if path.is_dir() or path.suffix.lower() in image_sequence.SUFFIXES:
        return image_sequence.ImageSequence(path, capture)
    if is_recording(path):
        from tracker.video.recording import Recording

        return Recording(path)
    return VideoFile(path, capture, threads)


class VideoFile(Video):
    """A truncated or damaged file gives its intact frames at their true times, and warnings."""

    def __init__(self, path: Path, capture: CaptureSettings, threads: int) -> None:
        self._path, self._capture, self._thread_count = path, capture, threads
        self._open_container()
        self._has_timestamps = not self._container.format.flags & av.format.Flags.no_timestamps.value
        declared_fps = float(self._stream.average_rate or self._stream.guessed_rate or DEFAULT_FPS)
        fallback_fps = capture.fps or float(self._stream.guessed_rate or declared_fps)
        self.fps = declared_fps if self._has_timestamps else fallback_fps
        self.frame_count = self._stream.frames or None
        self._timeline = Timeline(self.fps, self._has_timestamps)
        self._read_error: str | None = None

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_timeline() if isinstance(frame, Frame))

    def read_timeline(self) -> Iterator[Frame | LostFrame]:
        try:
            yield from self._report_damage(self._decode_timeline())
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
        if self._read_error:
            self.warnings += (f"cannot be read to its end: {self._read_error}",)
        end_s, duration_s = self._timeline.end_s, self._get_declared_duration_s()
        if end_s < duration_s - MISSING_END_S:
            self.warnings += (f"truncated: {duration_s - end_s:.1f} s of {duration_s:.1f} s are missing",)
            yield from self._timeline.extend_to(duration_s, TRUNCATED)

    def read_frames_at(self, times_s: list[float]) -> Iterator[Frame]:
        """By seeking, as far as that finds the exact frames; the rest by playing the file again."""
        convert, remaining_s = FrameConverter(self._stream, self._capture), list(times_s)
        if (origin_s := self._timeline.origin_s) is not None:
            with contextlib.suppress(av.FFmpegError):
                for frame in self._seek_frames([time_s + origin_s for time_s in times_s]):
                    yield Frame(convert(frame), -1, remaining_s.pop(0))
        with VideoFile(self._path, self._capture, self._thread_count) as reopened:
            yield from Video.read_frames_at(reopened, remaining_s)

    def close(self) -> None:
        self._container.close()

    def _open_container(self) -> None:
        try:
            options = INDEXED_AVI_OPTIONS | get_demuxer_options(self._capture)
            self._container = av.open(f"file:{self._path}", "r", format=self._capture.format, options=options)
            self._stream = find_video_stream(self._container)
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}") from None
        except av.FFmpegError:
            raise InputError(f"{self._path}: not a video, or cut short before its index was written") from None
        except ValueError as error:
            raise InputError(f"{self._path}: {error}") from None

    def _decode_timeline(self) -> Iterator[Frame | LostFrame]:
        timeline, convert = self._timeline, FrameConverter(self._stream, self._capture)
        for result in self._decode_file():
            if isinstance(result, Loss):
                timeline.add_loss(result, self._stream.codec_context.has_b_frames)
                continue
            lost_frames, time_s = timeline.add_frame(result.packet.pts_s)
            yield from lost_frames
            yield Frame(convert(result.frame), timeline.index, time_s)
        if timeline.index < 0:
            raise InputError("it holds no frame that can be decoded")
        yield from timeline.add_final_losses()

    def _decode_file(self) -> Iterator[DecodedFrame | Loss]:
        """From the first sign of damage on, one thread decodes, so that results do not depend on the thread count."""
        decoder, last_index = Decoder(self._stream, self._has_timestamps, self._thread_count), -1
        with contextlib.suppress(ThreadedDecodingError):
            for result in decoder.decode_packets(self._read_packets()):
                last_index = result.packet.index
                yield result
            return
        self._open_container()  # the converter still uses the first one
        first_index = max((index for index in decoder.idr_indexes if index <= last_index), default=0)
        results = Decoder(self._stream, self._has_timestamps).decode_packets(self._read_packets(), first_index)
        if last_index >= 0:
            results = itertools.dropwhile(lambda result: result.packet.index != last_index, results)
            next(results, None)
        yield from results

    def _read_packets(self) -> Iterator[VideoPacket]:
        packets = self._demux_packets()
        return mark_zeroed_packets(packets) if self._stream.codec_context.name in NAL_CODECS else packets

    def _demux_packets(self) -> Iterator[VideoPacket]:
        try:
            yield from read_packets(self._container, self._stream, self._capture)
        except av.FFmpegError as error:
            self._read_error = error.strerror

    def _seek_frames(self, timestamps_s: list[float]) -> Iterator[av.VideoFrame]:
        """Stops at the first timestamp that it misses."""
        last_s = -math.inf
        for timestamp_s in timestamps_s:
            if timestamp_s > last_s + MIN_SEEK_DISTANCE_S:
                self._container.seek(round(timestamp_s / (self._stream.time_base or 1)), stream=self._stream)
                results = Decoder(self._stream, self._has_timestamps).decode_packets(self._read_packets())
                frames = (result for result in results if isinstance(result, DecodedFrame))
            found = next((frame for frame in frames if (frame.packet.pts_s or 0.0) > timestamp_s - 1e-6), None)
            if found is None or (found.packet.pts_s or 0.0) > timestamp_s + 1e-6:
                return
            last_s = timestamp_s
            yield found.frame

    def _get_declared_duration_s(self) -> float:
        """Of the video stream alone, since audio may run longer. 0 if the header does not give it."""
        container, stream = self._container, self._stream
        if container.format.name == "avi":  # FFmpeg scales its duration down to the size of the file
            return stream.frames / self.fps
        if not self._has_timestamps or container.format.flags & av.format.Flags.ts_discont.value:
            return 0.0
        if stream.duration:
            return float(stream.duration * (stream.time_base or 0))
        end_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0
        if match := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):  # Matroska's tag
            end_s = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
        return end_s - float((stream.start_time or 0) * (stream.time_base or 0))
