"""Exact sums on either side of every discriminant, from which means and covariances follow.

A row of moments holds, for centred channels a, b, c: count, a, b, c, aa, ab, ac, bb, bc, cc, and padding.
"""

import numpy as np

from mlda_engine.dictionary import BAND_HEIGHT, Dictionary
from mlda_engine.errors import InputError
from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import aligned_zeros, convert, extract_lane, load, make_shuffle, reinterpret, splat, store
from mlda_engine.validation import validate_image

CENTRE = 128  # subtracted from every value, which keeps second moments small
MOMENT_LANE_COUNT = 16  # lanes in a row of moments

# Lane 2i of the products is moment i, and lane 2i + 1 is moment i + 8. Each factor is selected as both bytes of a lane.
_FACTORS = np.array([(3, 3), (0, 3), (1, 3), (2, 3), (0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)] + [(3, 3)] * 6)
_select_first_factors, _select_second_factors = (
    make_shuffle(factors.reshape(2, -1).T.repeat(2).tolist()) for factors in _FACTORS.T
)
_LOW_COUNT, _HIGH_COUNT = 8, 4  # the lanes of the two vectors that hold a row; its last 128 bits are never read
_select_high = make_shuffle(range(_HIGH_COUNT))
_COLUMN_SIZE = BAND_HEIGHT * MOMENT_LANE_COUNT  # in `prefix`


def convert_to_samples(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """(h, w, 4) int8: three centred channels and a 1, or four zeros for a pixel where `mask` is 0."""
    validate_image(image)
    samples = np.zeros((*image.shape[:2], 4), np.int8)
    channels = image.reshape(*image.shape[:2], -1)
    for channel in range(channels.shape[2]):
        np.bitwise_xor(channels[..., channel], CENTRE, out=samples.view(np.uint8)[..., channel])
    samples[..., 3] = 1
    if mask is not None:
        if np.shape(mask) != image.shape[:2]:
            raise InputError(f"mask shape {np.shape(mask)} does not match the image shape {image.shape[:2]}")
        samples[np.asarray(mask) == 0] = 0
    return samples


def allocate_workspace(dictionary: Dictionary) -> tuple[np.ndarray, np.ndarray]:
    """The `prefix` and `sums` arrays that `split_moments` needs."""
    sum_dtype = np.int32 if dictionary.side <= 256 else np.int64
    prefix = aligned_zeros((dictionary.side + 1, BAND_HEIGHT, MOMENT_LANE_COUNT), np.int32)
    return prefix, aligned_zeros((dictionary.cuts.shape[1] + 1, MOMENT_LANE_COUNT), sum_dtype)


@kernel
def split_moments(samples: np.ndarray, x: int, y: int, cuts: np.ndarray, prefix: np.ndarray, sums: np.ndarray) -> None:
    """Fill sums[i] with the moments left of discriminant i in the square at (x, y), and sums[-1] with the square's.

    `samples` is (height, width, 4), `cuts` is `Dictionary.cuts`, and `prefix` and `sums` come from
    `allocate_workspace`. The square may extend past the image's right and lower edges.
    """
    side, discriminant_count = len(prefix) - 1, cuts.shape[1]
    row_count = min(side, samples.shape[0] - y)
    for band in range((row_count + BAND_HEIGHT - 1) // BAND_HEIGHT):
        for row in range(BAND_HEIGHT):
            column_count = min(side, samples.shape[1] - x) if band * BAND_HEIGHT + row < row_count else 0
            _fill_prefix_row(samples, (y + band * BAND_HEIGHT + row) * samples.shape[1] + x, column_count, prefix, row)
        whole = side * 0x0001_0001_0001_0001
        _add_band(prefix, (whole, whole), band, sums, discriminant_count)
        for i in range(discriminant_count):
            words = reinterpret(load(cuts, (band * discriminant_count + i) * BAND_HEIGHT, BAND_HEIGHT), np.int64)
            _add_band(prefix, (extract_lane(words, 0), extract_lane(words, 1)), band, sums, i)


@inline
def _fill_prefix_row(samples: np.ndarray, pixel_offset: int, column_count: int, prefix: np.ndarray, row: int) -> None:
    """prefix[k, row] becomes the moments of the row's first k pixels. Shifts widen faster than conversions do."""
    low, high = splat(np.int32(0), _LOW_COUNT), splat(np.int32(0), _HIGH_COUNT)
    for column in range(len(prefix) - 1):
        if column < column_count:
            pixel = load(samples, 4 * (pixel_offset + column), 4)
            first = reinterpret(_select_first_factors(pixel), np.int16) >> 8
            products = reinterpret(first * (reinterpret(_select_second_factors(pixel), np.int16) >> 8), np.int32)
            low, high = low + (products << 16 >> 16), high + (_select_high(products) >> 16)
        store(prefix, (column + 1) * _COLUMN_SIZE + row * MOMENT_LANE_COUNT, low)
        store(prefix, (column + 1) * _COLUMN_SIZE + row * MOMENT_LANE_COUNT + _LOW_COUNT, high)


@inline
def _add_band(prefix: np.ndarray, cuts: tuple[int, int], band: int, sums: np.ndarray, index: int) -> None:
    """Add the band's moments left of `cuts` to sums[index]. Each word holds four rows' cuts, which saves loads."""
    low, high = splat(np.int32(0), _LOW_COUNT), splat(np.int32(0), _HIGH_COUNT)
    for row in range(BAND_HEIGHT):
        start = (cuts[row // 4] >> 16 * (row % 4) & 0xFFFF) * _COLUMN_SIZE + row * MOMENT_LANE_COUNT
        low, high = low + load(prefix, start, _LOW_COUNT), high + load(prefix, start + _LOW_COUNT, _HIGH_COUNT)
    start, wide_low, wide_high = index * MOMENT_LANE_COUNT, convert(low, sums.dtype), convert(high, sums.dtype)
    if band:
        wide_low += load(sums, start, _LOW_COUNT)
        wide_high += load(sums, start + _LOW_COUNT, _HIGH_COUNT)
    store(sums, start, wide_low)
    store(sums, start + _LOW_COUNT, wide_high)
