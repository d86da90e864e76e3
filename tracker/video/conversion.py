"""From decoded frames to upright images with square pixels. YUV is converted only if it needs a correction."""

import struct

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings
from tracker.yuv import PIXEL_FORMATS, Pixels, YuvImage, to_array

COLOR_RANGES = {None: None, False: ColorRange.MPEG, True: ColorRange.JPEG}
COLOUR_MATRICES = {1: "bt709"} | dict.fromkeys((0, 2, 5, 6), "bt601")  # by AVColorSpace; 2 is unspecified
BOTTOM_FIELD_FIRST = (3, 5)  # FFmpeg's AV_FIELD_BB and AV_FIELD_BT


class FrameConverter:
    """Applies the metadata: interlacing, pixels that are not square, rotation and mirroring."""

    def __init__(self, stream: av.VideoStream, capture: CaptureSettings) -> None:
        self._stream, self._capture = stream, capture
        self._reformatter = VideoReformatter()
        self._matrix: tuple[int, ...] | None = None

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        if self._matrix is None:
            self._matrix = _get_display_matrix(frame)
        capture, codec = self._capture, self._stream.codec_context
        pixels = wrap_yuv_frame(frame, capture.full_range) or self._convert_to_bgr(frame)
        if frame.interlaced_frame if capture.interlaced is None else capture.interlaced:
            pixels = deinterlace_image(pixels, bottom=codec.field_order in BOTTOM_FIELD_FIRST)
        aspect = self._stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1
        pixels = correct_pixel_aspect(pixels, capture.pixel_aspect or float(aspect))
        pixels = _apply_display_matrix(pixels, *self._matrix)
        return flip_horizontally(pixels) if capture.mirrored else pixels

    def _convert_to_bgr(self, frame: av.VideoFrame) -> np.ndarray:
        color_range = COLOR_RANGES[self._capture.full_range]
        converted = self._reformatter.reformat(frame, format="bgr24", src_color_range=color_range, threads=1)
        return np.ascontiguousarray(converted.to_ndarray())


def correct_image(image: Pixels, capture: CaptureSettings) -> Pixels:
    """The same corrections, for sources that have no metadata."""
    image = correct_pixel_aspect(deinterlace_image(image) if capture.interlaced else image, capture.pixel_aspect or 1)
    return flip_horizontally(image) if capture.mirrored else image


def flip_horizontally(image: Pixels) -> Pixels:
    return _apply_display_matrix(image, -1, 0, 0, 1)


def deinterlace_image(pixels: Pixels, bottom: bool = False) -> np.ndarray:
    """The two fields show different instants. Keep one, and fill the other's rows from their neighbours."""
    import cv2  # here, so that a capture process that needs no correction never loads OpenCV

    image = to_array(pixels).copy()
    kept = image[int(bottom) :: 2]
    image[int(bottom) + 1 : -1 : 2] = cv2.addWeighted(kept[:-1], 0.5, kept[1:], 0.5, 0)
    if bottom:
        image[0] = kept[0]
    image[-1] = kept[-1]
    return image


def correct_pixel_aspect(image: Pixels, pixel_aspect: float) -> Pixels:
    height, width = image.shape[:2]
    if not 0.1 <= pixel_aspect <= 10:
        raise InputError(f"its pixels are declared {pixel_aspect:g} times as wide as high; set capture.pixel_aspect")
    if round(width * pixel_aspect) == width:
        return image
    import cv2

    return cv2.resize(to_array(image), (round(width * pixel_aspect), height))


def wrap_yuv_frame(frame: av.VideoFrame, full_range: bool | None = None) -> YuvImage | None:
    """A view of the decoder's planes, or None for a format that only FFmpeg can convert."""
    name, planes = frame.format.name, frame.planes
    pixel_format, matrix = name.replace("yuvj", "yuv"), COLOUR_MATRICES.get(frame.colorspace)
    strides = [plane.line_size for plane in planes]
    if pixel_format not in PIXEL_FORMATS or not matrix or min(strides) < 0:
        return None
    if name != pixel_format or full_range is None:  # FFmpeg's yuvj formats are full range whatever else is declared
        full_range = name != pixel_format or frame.color_range == ColorRange.JPEG
    buffers = [memoryview(plane) for plane in planes]
    return YuvImage(
        buffers, pixel_format, frame.width, frame.height, stride=strides, matrix=matrix, full_range=full_range
    )


def _get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """(a, b, c, d), such that the stored pixel (x, y) is shown at (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if min(abs(a), abs(b)) > 0.001 * max(abs(a), abs(b)):
        raise InputError(f"it has a display rotation of {frame.rotation}°, and only multiples of 90° are supported")
    return a, b, c, d


def _apply_display_matrix(image: Pixels, a: int, b: int, c: int, d: int) -> Pixels:
    swapped = abs(b) > abs(a)
    flip_x, flip_y = (c < 0, b < 0) if swapped else (a < 0, d < 0)
    if not (swapped or flip_x or flip_y):
        return image
    import cv2

    image = cv2.transpose(to_array(image)) if swapped else to_array(image)
    return cv2.flip(image, -1 if flip_x and flip_y else int(flip_x)) if flip_x or flip_y else image
