"""V4L2 cameras, through OpenCV."""

import contextlib
import fcntl
import itertools
import logging
import os
import struct
import time
from collections.abc import Generator
from pathlib import Path

import cv2
import msgspec

from tracker.capture.camera_reader import CameraReader
from tracker.config import CaptureSettings
from tracker.video.conversion import correct_image
from tracker.video.frame import CapturedFrame, Frame, SourceLostError

log = logging.getLogger(__name__)

MANUAL_EXPOSURE = 1  # V4L2_EXPOSURE_MANUAL
AUTOMATIC_EXPOSURES = (3, 0)  # V4L2_EXPOSURE_APERTURE_PRIORITY, which USB cameras have, and V4L2_EXPOSURE_AUTO
VIDIOC_G_FMT, VIDIOC_G_PARM, BUFFER_TYPE_CAPTURE = 0xC0D05604, 0xC0CC5615, 1  # linux/videodev2.h, 64-bit
EXPOSURE_UNITS_PER_MS = 10  # V4L2_CID_EXPOSURE_ABSOLUTE counts 100 µs
MAX_TIMESTAMP_AGE_S = 2.0  # a driver queues four frames: timestamps that are always older use another clock


def read_camera_frames(device: str, capture: CaptureSettings) -> Generator[CapturedFrame]:
    if not Path(device).exists():
        raise SourceLostError("no such camera")
    capture = _add_device_mode(device, capture)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        if not camera.isOpened():
            raise SourceLostError("the camera does not open: it is in use, not permitted, or not a V4L2 camera")
        _configure_camera(camera, capture)
        reader = CameraReader(camera)
        previous_timestamp_s, is_monotonic_clock = 0.0, False
        for index in itertools.count():
            if not camera.grab():
                raise SourceLostError("the camera returns no frames")
            arrival_s, timestamp_s = time.monotonic(), camera.get(cv2.CAP_PROP_POS_MSEC) / 1000
            is_monotonic_clock |= (
                0 <= arrival_s - timestamp_s < MAX_TIMESTAMP_AGE_S
            )  # once true, old timestamps are trusted
            plausible = is_monotonic_clock and previous_timestamp_s < timestamp_s <= arrival_s
            capture_time_s, previous_timestamp_s = timestamp_s if plausible else arrival_s, timestamp_s
            if (pixels := reader.retrieve_frame()) is not None:
                yield CapturedFrame(Frame(correct_image(pixels, capture), index, capture_time_s), capture_time_s)
    finally:
        camera.release()


def _add_device_mode(device: str, capture: CaptureSettings) -> CaptureSettings:
    """OpenCV resets a camera to 640x480 at 30 fps, which may crop its view. So the default is its mode before that."""
    if capture.width:
        return capture
    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as stack:
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        request = struct.pack("I", BUFFER_TYPE_CAPTURE).ljust(208, b"\0")
        width, height, fourcc = struct.unpack_from("II4s", fcntl.ioctl(descriptor, VIDIOC_G_FMT, request), 8)
        pixel_format = capture.pixel_format or fourcc.decode("ascii")
        capture = msgspec.structs.replace(capture, width=width, height=height, pixel_format=pixel_format)
        numerator, denominator = struct.unpack_from("II", fcntl.ioctl(descriptor, VIDIOC_G_PARM, request), 12)
        if numerator and not capture.fps:  # of the frame period
            capture = msgspec.structs.replace(capture, fps=denominator / numerator)
    return capture


def _configure_camera(camera: cv2.VideoCapture, capture: CaptureSettings) -> None:
    """The format comes first, because it decides which sizes and rates there are. A driver picks the nearest."""
    exposure = capture.exposure_ms and round(capture.exposure_ms * EXPOSURE_UNITS_PER_MS)
    fourcc = capture.pixel_format and int.from_bytes(capture.pixel_format.upper().ljust(4).encode()[:4], "little")
    controls = [
        ("pixel_format", cv2.CAP_PROP_FOURCC, fourcc),
        ("width", cv2.CAP_PROP_FRAME_WIDTH, capture.width),
        ("height", cv2.CAP_PROP_FRAME_HEIGHT, capture.height),
        ("fps", cv2.CAP_PROP_FPS, capture.fps),
        ("exposure_ms", cv2.CAP_PROP_AUTO_EXPOSURE, exposure and MANUAL_EXPOSURE),
        ("exposure_ms", cv2.CAP_PROP_EXPOSURE, exposure),
    ]
    requested = [(name, control, float(value)) for name, control, value in controls if value]
    for _, control, value in requested:
        camera.set(control, value)
    if not exposure and camera.get(cv2.CAP_PROP_AUTO_EXPOSURE) == MANUAL_EXPOSURE:  # controls persist after close
        any(camera.set(cv2.CAP_PROP_AUTO_EXPOSURE, mode) for mode in AUTOMATIC_EXPOSURES)
    if mismatched := {name for name, control, value in requested if abs(camera.get(control) - value) > 0.5}:
        log.warning("the camera chose its own value for capture.%s", ", capture.".join(sorted(mismatched)))
