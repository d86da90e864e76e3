"""The one type through which kernels read a frame: three channels of samples, and a matrix from them to BGR.

The matrix is affine, so it is applied to sums of samples, and most pixels of a YUV frame are never converted.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from mlda_engine.runtime.jit import inline
from mlda_engine.runtime.simd import convert
from tracker.yuv import PIXEL_FORMATS, Pixels, YuvImage, YuvLayout, compute_colour_matrix

_BGR_MATRIX = np.eye(4, 3, dtype=np.float32)
_GREY_MATRIX = np.array([[1, 1, 1], [0, 0, 0], [0, 0, 0], [0, 0, 0]], np.float32)


class FrameView(NamedTuple):
    channels: tuple[np.ndarray, np.ndarray, np.ndarray]  # flat and read-only uint8, from each one's first sample
    colour_matrix: np.ndarray  # float32 (4, 3): (the three samples, 1) times it is (B, G, R)
    strides: tuple[int, int]  # bytes between rows, in the first channel and in the other two
    steps: tuple[int, int]  # the same between samples
    chroma_shifts: tuple[int, int]  # log2 of the other two channels' horizontal and vertical subsampling
    width: int
    height: int
    is_bgr: bool  # then one word of channels[0] holds a pixel, and the matrix may be skipped


def create_frame_view(frame: Pixels) -> FrameView:
    """Copies only an array that is not contiguous."""
    if isinstance(frame, YuvImage):
        return FrameView(frame.channels, *_describe_yuv(frame.layout))
    height, width = frame.shape[:2]
    flat = frame.ravel()
    flat.setflags(write=False)
    if flat.size == width * height:
        return FrameView((flat, flat, flat), _GREY_MATRIX, (width, width), (1, 1), (1, 1), width, height, False)
    return FrameView((flat, flat[1:], flat[2:]), _BGR_MATRIX, (3 * width,) * 2, (3, 3), (0, 0), width, height, True)


@inline
def convert_sums_to_bgr(frame: FrameView, first: Any, second: Any, third: Any, count: int) -> tuple[Any, Any, Any]:
    """From integer SIMD vectors of the three channels' sums over `count` pixels, to float sums of B, G and R."""
    sums = convert(first, np.float32), convert(second, np.float32), convert(third, np.float32)
    matrix = frame.colour_matrix
    return (
        _apply_matrix(matrix, 0, sums, count),
        _apply_matrix(matrix, 1, sums, count),
        _apply_matrix(matrix, 2, sums, count),
    )


@inline
def get_row_offset(frame: FrameView, channel: int, y: Any) -> Any:
    """`y` is an integer, or a SIMD vector of them."""
    return (y >> frame.chroma_shifts[1]) * frame.strides[1] if channel else y * frame.strides[0]


@inline
def get_column_offset(frame: FrameView, channel: int, x: Any) -> Any:
    return (x >> frame.chroma_shifts[0]) * frame.steps[1] if channel else x * frame.steps[0]


@inline
def _apply_matrix(matrix: np.ndarray, column: int, sums: tuple[Any, Any, Any], count: int) -> Any:
    value = sums[0] * matrix[0, column] + matrix[3, column] * count
    return min(max(value + sums[1] * matrix[1, column] + sums[2] * matrix[2, column], 0), 255 * count)


@functools.lru_cache(16)
def _describe_yuv(layout: YuvLayout) -> tuple[Any, ...]:
    """The fields of FrameView after `channels`."""
    chroma_shifts, channels = PIXEL_FORMATS[layout.pixel_format]
    strides, steps = zip(*((layout.strides[plane], step) for plane, _, step in channels[:2]), strict=True)
    matrix = np.ascontiguousarray(compute_colour_matrix(layout.matrix, layout.full_range), np.float32)
    return matrix, strides, steps, chroma_shifts, layout.width, layout.height, False
