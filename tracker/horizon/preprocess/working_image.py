"""The working image: the frame, downsampled to a small square, with artefacts masked or subtracted."""

from typing import Any

import numpy as np

from mlda_engine.moments import CENTRE
from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import aligned_zeros, convert, load, make_shuffle, reinterpret, splat, store
from tracker.horizon.great_circle import SAMPLE_COUNT, offset_sample_points
from tracker.horizon.preprocess.downsampling import downsample_frame
from tracker.horizon.preprocess.frame_view import FrameView
from tracker.horizon.preprocess.interference import remove_interference
from tracker.horizon.preprocess.letterbox import mask_bars
from tracker.horizon.preprocess.noise_bands import mask_noise_bands
from tracker.horizon.preprocess.planes import CHROMA_BLUE_RED, CHROMA_GREEN, LUMA, PLANE_COUNT, PLANE_SIZE, WEIGHT
from tracker.horizon.projection import SIDE

TREE_SIDE = SIDE // 2
PADDED_SIDE = SIDE + 2  # a zero-weight border, to which outside samples are clamped

PIXEL_SCALE = 64  # `pixels` are in fixed point, which halves their size and is exact for a sum of 16 BGR pixels

_LANE_COUNT, _PAIR_WIDTH = 8, 16
_even, _odd = (make_shuffle(range(first, 2 * _LANE_COUNT, 2)) for first in range(2))


class WorkingImage:
    """Buffers that each frame overwrites."""

    def __init__(self, usable: np.ndarray) -> None:
        self.usable = usable.astype(np.float32)  # (SIDE, SIDE), 0 where masked; it may be replaced between frames
        self._spectrum = aligned_zeros((SIDE, SIDE, 2), np.float32)
        self.planes = aligned_zeros((PLANE_COUNT, PLANE_SIZE // SIDE, SIDE), np.float32)
        self.pixels = aligned_zeros((PADDED_SIDE, PADDED_SIDE, 4), np.int16)  # for `read_strip`
        self.samples = np.zeros((TREE_SIDE, TREE_SIDE, 4), np.int8)  # for the MLDA tree
        self.interference = np.zeros((4, 2))  # see `remove_interference`
        self._has_interference = False

    def load(self, frame: FrameView, is_locked: bool) -> None:
        """See `CandidateGenerator.preprocess_frame`."""
        read_planes(frame, self.usable, self.planes)
        if not is_locked or self._has_interference:
            self._has_interference = remove_interference(self.planes, self._spectrum, self.interference)
        _interleave(self.planes, self.pixels, self.samples)


@kernel
def read_strip(pixels: np.ndarray, sample_points: np.ndarray, offsets_wpx: np.ndarray, strip: np.ndarray) -> None:
    """Fill `strip` (SAMPLE_COUNT, len(offsets_wpx), 4) with WEIGHT times (the three colours, 1).

    The pixels are at `offsets_wpx` along each normal.
    """
    indices, rows = np.empty((len(offsets_wpx), SAMPLE_COUNT), np.uint32), len(offsets_wpx)
    for j in range(rows):
        store(indices, j * SAMPLE_COUNT, locate_pixels(sample_points, offsets_wpx[j]))
    for i in range(SAMPLE_COUNT):
        for j in range(rows):
            store(strip, 4 * (i * rows + j), convert(load(pixels, indices[j, i], 4), np.float32) * (1 / PIXEL_SCALE))


@inline
def locate_pixels(sample_points: np.ndarray, offset_wpx: float) -> Any:
    """Return a SIMD vector of flat indices into `pixels`, for the points at this offset along each normal."""
    x, y = offset_sample_points(sample_points, offset_wpx, 0.0)
    column, row = convert(min(max(x + 1, 0), SIDE + 1), np.uint32), convert(min(max(y + 1, 0), SIDE + 1), np.uint32)
    return (row * PADDED_SIDE + column) * 4


@kernel
def read_planes(frame: FrameView, usable: np.ndarray, planes: np.ndarray) -> None:
    """Fill `planes`, and mask bars and noise bands in their WEIGHT."""
    downsample_frame(frame, usable, planes)
    mask_bars(frame, planes)
    mask_noise_bands(planes)


@kernel
def _interleave(planes: np.ndarray, pixels: np.ndarray, samples: np.ndarray) -> None:
    """Fill `pixels` and `samples`. Channels are packed into words by shifts, which are cheaper than shuffles."""
    for y in range(TREE_SIDE):
        for row in range(2 * y, 2 * y + 2):
            for x in range(0, SIDE, _LANE_COUNT):
                index = row * SIDE + x
                weight = load(planes, WEIGHT * PLANE_SIZE + index, _LANE_COUNT) * PIXEL_SCALE
                luma = convert(load(planes, LUMA * PLANE_SIZE + index, _LANE_COUNT) * weight, np.int32)
                blue = convert(load(planes, CHROMA_BLUE_RED * PLANE_SIZE + index, _LANE_COUNT) * weight, np.int32)
                green = convert(load(planes, CHROMA_GREEN * PLANE_SIZE + index, _LANE_COUNT) * weight, np.int32)
                low, high = (luma & 0xFFFF) + (blue << 16), (green & 0xFFFF) + (convert(weight, np.int32) << 16)
                packed = (convert(low, np.int64) & 0xFFFFFFFF) + (convert(high, np.int64) << 32)
                store(pixels, 4 * ((row + 1) * PADDED_SIDE + x + 1), reinterpret(packed, np.int16))
        for x in range(0, TREE_SIDE, _LANE_COUNT):
            index = 2 * (y * SIDE + x)
            is_unmasked = convert(_average_blocks(planes, WEIGHT, index), np.int32)
            word = splat(np.int32(1 << 24), _LANE_COUNT)
            for plane in range(3):
                centred = _average_blocks(planes, plane, index) - (CENTRE if plane == LUMA else 0)
                word += (convert(min(max(centred, -127), 127), np.int32) & 0xFF) << 8 * plane
            store(samples, 4 * (y * TREE_SIDE + x), reinterpret(word & is_unmasked * -1, np.int8))


@inline
def _average_blocks(planes: np.ndarray, plane: int, index: int) -> Any:
    """Return the means of _LANE_COUNT blocks of 2 x 2 pixels."""
    start = plane * PLANE_SIZE + index
    sums = load(planes, start, _PAIR_WIDTH) + load(planes, start + SIDE, _PAIR_WIDTH)
    return (_even(sums) + _odd(sums)) * 0.25
