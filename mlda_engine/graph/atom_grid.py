"""Atoms of one size on two staggered grids: an edge along a border of one grid lies inside the other's squares.

These atoms only nominate edges, so they use Fisher's criterion with one isotropic covariance. That needs first moments
alone, and is several times faster than equation (1).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from mlda_engine.atoms import MIN_SIDE_FRACTION
from mlda_engine.dictionary import get_dictionary
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import convert, extract_lane, load, splat, store

LANE_COUNT = 16
CHROMA_GAIN = 2  # shadows and foliage vary mostly in brightness, so a step in colour counts for more


class AtomGrid(NamedTuple):
    """Indexed by grid, row and column. The second grid is offset by half a square in x and y."""

    lines: np.ndarray  # (2, rows, columns, 4) x1, y1, x2, y2 in pixels
    steps: np.ndarray  # (2, rows, columns, 3) the left mean minus the right, in the channels of the samples


def convert_to_opponent_samples(image: np.ndarray) -> np.ndarray:
    """(h, w, 4) int8: centred brightness, red - green, blue - yellow, and a 1."""
    samples = np.empty((*image.shape[:2], 4), np.int8)
    pixels = np.ascontiguousarray(image).reshape(-1)
    if image.shape[2:] == (3,):
        _fill_colour_samples(pixels, samples.reshape(-1))
    else:
        np.bitwise_xor(pixels, np.uint32(0x01000080), out=samples.view("<u4").reshape(-1))
    return samples


def fit_atom_grid(samples: np.ndarray, side: int) -> AtomGrid:
    """Fit the squares of `side` pixels, with vertices a quarter of a side apart. The image's border is replicated."""
    height, width = samples.shape[:2]
    shape = (2, -(-height // side), -(-width // side))
    lines, steps = np.empty((*shape, 4), np.float32), np.empty((*shape, 3), np.float32)
    for grid, offset in enumerate((0, side // 2)):
        _fit_grid(samples, offset, *_get_tables(side), lines[grid], steps[grid])
    return AtomGrid(lines=lines, steps=steps)


@functools.cache
def _get_tables(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (n, 4) discriminants that leave no sliver, their (n, side) cuts, and the fraction of pixels on their left."""
    dictionary = get_dictionary(side, side // 4)
    cuts = np.concatenate(dictionary.cuts, axis=1)[: len(dictionary), :side].astype(np.int32)
    fractions = cuts.sum(axis=1) / side**2
    kept = np.minimum(fractions, 1 - fractions) >= MIN_SIDE_FRACTION
    return (dictionary.discriminants[kept] - 0.5).astype(np.float32), cuts[kept], fractions[kept].astype(np.float32)


@kernel
def _fit_grid(
    samples: np.ndarray,
    offset: int,
    discriminants: np.ndarray,
    cuts: np.ndarray,
    fractions: np.ndarray,
    lines: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Fill `lines` (rows, columns, 4) and `steps` (rows, columns, 3). Each SIMD lane is one square."""
    side = cuts.shape[1]
    prefix = np.zeros((side, side + 1, 3, LANE_COUNT), np.float32)
    # The sum on a discriminant's left, less its part of the square's sum; and last, the between-class variance.
    excess = np.empty((len(cuts), 4, LANE_COUNT), np.float32)
    for row in range(lines.shape[0]):
        for first in range(0, lines.shape[1], LANE_COUNT):
            _fill_prefix(samples, first * side + offset, row * side + offset, prefix)
            highest = _score_discriminants(prefix, cuts, fractions, excess)
            for lane in range(min(LANE_COUNT, lines.shape[1] - first)):
                best, column = 0, first + lane
                while best < len(cuts) - 1 and excess[best, 3, lane] < extract_lane(highest, lane):
                    best += 1
                for k in range(4):
                    lines[row, column, k] = discriminants[best, k] + (row if k % 2 else column) * side + offset
                scale = 1 / (side * side * fractions[best] * (1 - fractions[best]))
                for channel in range(3):
                    steps[row, column, channel] = excess[best, channel, lane] * scale


@inline
def _fill_prefix(samples: np.ndarray, left: int, top: int, prefix: np.ndarray) -> None:
    """prefix[row, k, channel, lane] becomes the sum of the first k pixels in that row of the lane's square."""
    side, (height, width, _) = len(prefix), samples.shape
    for row in range(side):
        row_offset = min(top + row, height - 1) * width
        for lane in range(LANE_COUNT):
            total = splat(f32(0), 4)
            for k in range(side):
                total += convert(
                    load(samples, 4 * (row_offset + min(left + lane * side + k, width - 1)), 4), np.float32
                )
                for channel in range(3):
                    prefix[row, k + 1, channel, lane] = extract_lane(total, channel)


@inline
def _score_discriminants(prefix: np.ndarray, cuts: np.ndarray, fractions: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Fill `excess`, and return each lane's highest score."""
    side = len(prefix)
    highest = total0 = total1 = total2 = zero = splat(f32(0), LANE_COUNT)
    for row in range(side):
        total0, total1, total2 = _add_channels(prefix, row * (side + 1) + side, total0, total1, total2)
    for index in range(len(cuts)):
        fraction = fractions[index]
        sum0, sum1, sum2 = zero - total0 * fraction, zero - total1 * fraction, zero - total2 * fraction
        for row in range(side):
            sum0, sum1, sum2 = _add_channels(prefix, row * (side + 1) + cuts[index, row], sum0, sum1, sum2)
        score = (sum0 * sum0 + sum1 * sum1 + sum2 * sum2) * (1 / (fraction * (1 - fraction)))
        store(excess, 4 * index * LANE_COUNT, sum0)
        store(excess, (4 * index + 1) * LANE_COUNT, sum1)
        store(excess, (4 * index + 2) * LANE_COUNT, sum2)
        store(excess, (4 * index + 3) * LANE_COUNT, score)
        highest = max(highest, score)
    return highest


@inline
def _add_channels(prefix: np.ndarray, entry: int, sum0: Any, sum1: Any, sum2: Any) -> tuple[Any, Any, Any]:
    offset = 3 * LANE_COUNT * entry
    return (
        sum0 + load(prefix, offset, LANE_COUNT),
        sum1 + load(prefix, offset + LANE_COUNT, LANE_COUNT),
        sum2 + load(prefix, offset + 2 * LANE_COUNT, LANE_COUNT),
    )


@kernel
def _fill_colour_samples(pixels: np.ndarray, samples: np.ndarray) -> None:
    """`pixels` is (3n,) BGR and `samples` is (4n,). Without the gain, the axes are orthogonal and equally scaled."""
    for index in range(len(samples) // 4):
        blue, green, red = np.int32(pixels[3 * index]), np.int32(pixels[3 * index + 1]), np.int32(pixels[3 * index + 2])
        samples[4 * index] = ((blue + green + red) * 683 >> 11) - 128
        samples[4 * index + 1] = min(max((red - green) * (CHROMA_GAIN * 105) >> 8, -128), 127)
        samples[4 * index + 2] = min(max((2 * blue - red - green) * (CHROMA_GAIN * 60) >> 8, -128), 127)
        samples[4 * index + 3] = 1
