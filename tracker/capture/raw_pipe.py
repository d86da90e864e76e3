"""Raw YUV from a pipe, read straight into the memory that the tracker reads. There is nothing to demux or decode."""

import contextlib
import fcntl
import itertools
import time
from collections.abc import Callable, Generator
from io import FileIO

import numpy as np

from tracker.capture.clock import CaptureTimeEstimator
from tracker.capture.input_queue import has_backlog
from tracker.config import CaptureSettings
from tracker.video.conversion import correct_image
from tracker.video.decoding.raw_video import DEFAULT_PIXEL_FORMAT, StrideValidator, get_raw_options
from tracker.video.frame import CapturedFrame, Frame, SourceLostError
from tracker.yuv import PIXEL_FORMATS, YuvImage, YuvLayout, create_layout

PIPE_BYTES = 1 << 20  # the most that Linux allows by default; a larger pipe needs fewer reads
REFILL_S = 0.0002  # about what a fast writer takes to fill the pipe

type GetBuffer = Callable[[YuvLayout], tuple[np.ndarray, YuvImage]]  # the next frame's bytes, and their view


def is_raw_yuv(capture: CaptureSettings) -> bool:
    """`capture.options` are FFmpeg's, so it reads a source that has any."""
    pixel_format = capture.pixel_format or DEFAULT_PIXEL_FORMAT
    return capture.format == "rawvideo" and pixel_format in PIXEL_FORMATS and not capture.options


def enlarge_pipe(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def read_raw_frames(
    pipe: int | str, capture: CaptureSettings, may_pause: bool, get_buffer: GetBuffer
) -> Generator[CapturedFrame]:
    """`pipe` is a descriptor or a path. Ends only by raising."""
    get_raw_options(capture)  # validates capture.stride
    pixel_format, size = capture.pixel_format or DEFAULT_PIXEL_FORMAT, (capture.width or 0, capture.height or 0)
    layout = create_layout(pixel_format, *size, capture.stride, bool(capture.full_range))
    estimator, stride_validator = CaptureTimeEstimator(may_pause), StrideValidator(capture)
    try:
        with FileIO(pipe, closefd=isinstance(pipe, str)) as file:
            enlarge_pipe(file.fileno())
            for index in itertools.count():
                buffer, image = get_buffer(layout)
                _fill_buffer(file, buffer)
                is_backlogged = has_backlog([file.fileno()], buffer.size)
                capture_time_s = estimator.estimate_capture_time(time.monotonic(), index, None, is_backlogged)
                stride_validator.validate_frame(buffer.data)
                if capture_time_s is not None:
                    yield CapturedFrame(Frame(correct_image(image, capture), index, capture_time_s), capture_time_s)
    except OSError as error:
        raise SourceLostError(str(error.strerror).lower()) from None


def _fill_buffer(file: FileIO, buffer: np.ndarray) -> None:
    remaining = buffer.data
    while remaining:
        if not (count := file.readinto(remaining)):
            raise SourceLostError("the stream ended")
        remaining = remaining[count:]
        if remaining and count == PIPE_BYTES:  # the writer now holds the pipe's lock, on which a read would spin
            time.sleep(REFILL_S)
