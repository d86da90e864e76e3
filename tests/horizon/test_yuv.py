"""YUV input, against BGR images that are converted by the standards' own formulas."""

import ctypes
import math
import mmap
from importlib.resources import files

import cv2
import numpy as np
import pytest

from tracker import Camera, HorizonTracker, InputError, YuvImage
from tracker.horizon.detect.skyline_features import PLANE_COUNT, ROW_COUNT, read_band
from tracker.horizon.great_circle import NORMAL_X, NORMAL_Y, SAMPLE_COUNT, X, Y, allocate_sample_points
from tracker.horizon.preprocess.frame_view import create_frame_view
from tracker.horizon.preprocess.working_image import WorkingImage
from tracker.horizon.projection import SIDE
from tracker.video.files import read_video

# From ITU-R BT.601 and BT.709: U in blue, U in green, V in green, V in red.
COEFFICIENTS = {"bt601": (1.772, -0.344136, -0.714136, 1.402), "bt709": (1.8556, -0.187324, -0.468124, 1.5748)}
SUBSAMPLING = {"I420": (2, 2), "NV12": (2, 2), "NV21": (2, 2), "YUYV": (1, 2), "UYVY": (1, 2), "yuv444p": (1, 1)}


def pack_planes(pixel_format, y, u, v):
    match pixel_format:
        case "NV12" | "NV21":
            return [y, np.dstack((u, v) if pixel_format == "NV12" else (v, u)).reshape(len(u), -1)]
        case "YUYV":
            return [np.dstack((y[:, ::2], u, y[:, 1::2], v)).reshape(len(y), -1)]
        case "UYVY":
            return [np.dstack((u, y[:, ::2], v, y[:, 1::2])).reshape(len(y), -1)]
    return [y, u, v]


def convert_to_bgr(y, u, v, subsampling, matrix, full_range):
    u, v = (np.kron(plane - 128.0, np.ones(subsampling))[: y.shape[0], : y.shape[1]] for plane in (u, v))
    if not full_range:
        y, u, v = (y - 16.0) * 255 / 219, u * 255 / 224, v * 255 / 224
    u_blue, u_green, v_green, v_red = COEFFICIENTS[matrix]
    bgr = np.dstack((y + u_blue * u, y + u_green * u + v_green * v, y + v_red * v))
    return bgr.round().clip(0, 255).astype(np.uint8)


def read_frame(frame):
    """All that the tracker reads of a frame: the working planes, and a diagonal band that leaves the frame."""
    view, working_image = create_frame_view(frame), WorkingImage(np.ones((SIDE, SIDE)))
    working_image.load(view, is_locked=False)
    points = allocate_sample_points()
    points[X], points[Y] = np.linspace(0, SIDE, SAMPLE_COUNT), np.linspace(SIDE, 0, SAMPLE_COUNT)
    points[NORMAL_X] = points[NORMAL_Y] = math.sqrt(0.5)
    band = np.zeros((PLANE_COUNT, ROW_COUNT, SAMPLE_COUNT), np.float32)
    read_band(view, working_image.pixels, points, band)
    return np.concatenate([working_image.planes.ravel(), band.ravel()])


@pytest.mark.parametrize(("matrix", "full_range"), [("bt601", False), ("bt709", False), ("bt709", True)])
@pytest.mark.parametrize(
    ("pixel_format", "width", "height"),
    [*((name, 322, 182) for name in SUBSAMPLING), ("I420", 67, 45), ("NV12", 67, 45)],
)
def test_padded_yuv_is_sampled_like_the_converted_frame(pixel_format, width, height, matrix, full_range):
    rng, subsampling = np.random.default_rng(0), SUBSAMPLING[pixel_format]
    y = rng.integers(80, 170, (height, width), np.uint8)
    rows, columns = -(-height // subsampling[0]), -(-width // subsampling[1])
    ramp = np.add.outer(np.linspace(100, 120, rows), np.linspace(0, 30, columns)).round().astype(np.uint8)
    noise = rng.integers(100, 156, (2, rows, columns), np.uint8)
    # The working planes take a quarter of the chroma samples, so they agree only where chroma is smooth.
    for (u, v), first in (((ramp, ramp[::-1]), 0), (noise, -PLANE_COUNT * ROW_COUNT * SAMPLE_COUNT)):
        planes = [np.pad(plane, ((0, 0), (0, 14))) for plane in pack_planes(pixel_format, y, u, v)]
        strides = [plane.shape[1] for plane in planes]
        image = YuvImage(planes, pixel_format, width, height, stride=strides, matrix=matrix, full_range=full_range)
        np.testing.assert_array_equal(image.get_luma(), y)
        expected = convert_to_bgr(y, u, v, subsampling, matrix, full_range)
        np.testing.assert_allclose(read_frame(image)[first:], read_frame(expected)[first:], atol=1.6)  # rounding


@pytest.mark.parametrize("pixel_format", [*SUBSAMPLING, "BGR", "grey"])
@pytest.mark.parametrize("is_at_end", [False, True])
def test_no_byte_outside_a_frame_is_read(pixel_format, is_at_end):
    """The frame adjoins an unreadable page, so that a stray read ends the process."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for page in pages[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    size = 34 * 32 * {"grey": 2, "YUYV": 4, "UYVY": 4, "BGR": 6, "yuv444p": 6}.get(pixel_format, 3) // 2
    data = pages[1, -size:] if is_at_end else pages[1, :size]
    data[:] = np.random.default_rng(0).integers(0, 256, size)
    frames = [
        YuvImage(buffer, pixel_format, 34, 32) if pixel_format in SUBSAMPLING else buffer.reshape(32, 34, -1)
        for buffer in (data, data.copy())
    ]
    np.testing.assert_array_equal(*map(read_frame, frames))


@pytest.mark.parametrize("pixel_format", SUBSAMPLING)
@pytest.mark.parametrize(("matrix", "full_range"), [("bt601", True), ("bt709", False)])
@pytest.mark.parametrize("levels", [(120, 90, 170), (250, 200, 128), (20, 100, 128)])
def test_flat_colours_are_converted_and_clipped(pixel_format, matrix, full_range, levels):
    subsampling = SUBSAMPLING[pixel_format]
    y = np.full((48, 64), levels[0], np.uint8)
    u, v = (np.full(np.array(y.shape) // subsampling, level, np.uint8) for level in levels[1:])
    data = b"".join(plane.tobytes() for plane in pack_planes(pixel_format, y, u, v))
    image = YuvImage(data, pixel_format, 64, 48, matrix=matrix, full_range=full_range)
    expected = convert_to_bgr(y, u, v, subsampling, matrix, full_range)
    np.testing.assert_allclose(image.to_bgr(), expected, atol=3)
    np.testing.assert_allclose(read_frame(image), read_frame(expected), atol=1.3)


def test_an_opencv_i420_array_gives_the_attitude_of_its_bgr_image_without_a_copy():
    with read_video(str(files("mav_horizon_clips") / "farmland.mp4")) as video:
        bgr = cv2.resize(next(iter(video)).image, (320, 240))
    i420, tracker = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), HorizonTracker(Camera.from_fov(70))
    image = YuvImage(i420, "I420", 320, 240)
    fix, expected = tracker.detect(image), tracker.detect(cv2.cvtColor(i420, cv2.COLOR_YUV2BGR_I420))
    assert fix.valid and (fix.roll, fix.pitch) == pytest.approx((expected.roll, expected.pitch), abs=fix.roll_sigma)
    assert all(np.shares_memory(channel, i420) for channel in create_frame_view(image).channels)


@pytest.mark.parametrize(
    ("data", "pixel_format", "options", "message"),
    [
        (bytes(6143), "YUYV", {}, "has 6144 bytes, not 6143"),
        (bytes(6144), "I420", {}, "has 4608 bytes, not 6144"),
        ([bytes(3072)], "NV12", {}, r"planes of \[3072, 1536\] bytes"),
        ([bytes(3072), bytes(1535)], "NV12", {}, r"not \[3072, 1535\]"),
        (bytes(4608), "NV12", {"stride": 63}, "stride must be at least"),
        (bytes(4608), "I420", {"stride": [64, 32, 48]}, "equal for U and V"),
        (bytes(4608), "P010", {}, "pixel_format must be one of"),
        (bytes(4608), "I420", {"matrix": "bt2020"}, "matrix must be bt601 or bt709"),
        (np.zeros(2304, np.uint16), "I420", {}, "must be uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_buffer_that_does_not_fit_its_description_is_rejected(data, pixel_format, options, message):
    with pytest.raises(InputError, match=message):
        YuvImage(data, pixel_format, 64, 48, **options)
