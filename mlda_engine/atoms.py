"""The best discriminant of each square, by the Mahalanobis distance of equation (1)."""

from typing import Any

import numpy as np

from mlda_engine.dictionary import BLOCK_SIZE
from mlda_engine.moments import CENTRE, MOMENT_LANE_COUNT, split_moments
from mlda_engine.runtime.gathers import load_columns
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.search import find_value
from mlda_engine.runtime.simd import convert, reduce_max, splat, store

MIN_SIDE_FRACTION = 1 / 16  # of a square's pixels on each side, because tiny regions score high by chance
MIN_SIDE_PIXEL_COUNT = 3


@kernel
def fit_atoms(
    samples: np.ndarray,
    squares: np.ndarray,
    discriminants: np.ndarray,
    cuts: np.ndarray,
    prefix: np.ndarray,
    sums: np.ndarray,
    noise_variance: float,
    lines: np.ndarray,
    distances: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill `lines` (n, 4), `distances` (n,) and `means` (n, 2, 3) for n squares (x, y, side) of one size.

    `samples` is (height, width, 4) from `convert_to_samples`; `discriminants` and `cuts` are the dictionary's tables,
    and `prefix` and `sums` its workspace. Lines are in pixels, and means in grey levels.
    Where no discriminant separates anything, the distance is 0 and both means are the square's.
    """
    scratch = np.empty(len(sums) - 1, np.float32)
    for node in range(len(squares)):
        x, y = squares[node, 0], squares[node, 1]
        split_moments(samples, x, y, cuts, prefix, sums)
        best_index, distances[node] = _find_best_discriminant(sums, f32(noise_variance), scratch)
        for k in range(4):
            lines[node, k] = discriminants[best_index, k] + (y if k % 2 else x) - 0.5
        for channel in range(3):
            left, count = sums[best_index, 1 + channel], sums[best_index, 0]
            total, total_count = sums[-1, 1 + channel], sums[-1, 0]
            if distances[node] > 0:
                means[node, 0, channel] = CENTRE + left / count
                means[node, 1, channel] = CENTRE + (total - left) / (total_count - count)
            else:
                means[node, 0, channel] = means[node, 1, channel] = CENTRE + total / max(total_count, 1)


@inline
def _find_best_discriminant(sums: np.ndarray, noise_variance: float, scratch: np.ndarray) -> tuple[int, float]:
    min_count = max(MIN_SIDE_PIXEL_COUNT, int(sums[-1, 0] * MIN_SIDE_FRACTION))
    largest = splat(f32(0), BLOCK_SIZE)
    for start in range(0, len(sums) - 1, BLOCK_SIZE):
        left = load_columns(sums, start * MOMENT_LANE_COUNT, BLOCK_SIZE)
        block = _compute_mahalanobis(left, sums, min_count, noise_variance)
        store(scratch, start, block)
        largest = max(block, largest)
    max_distance = reduce_max(largest)
    return find_value(scratch, max_distance), max_distance


@inline
def _compute_mahalanobis(left: Any, sums: np.ndarray, min_count: int, noise_variance: float) -> Any:
    """d = (m0 - m1)' (S0 + S1 + noise I)^-1 (m0 - m1) for a block of discriminants; 0 below `min_count`."""
    one = splat(f32(1), BLOCK_SIZE)
    n0, n1 = _compute_side_means(left, sums, 0, one, one)
    w0, w1 = one / max(n0, 1), one / max(n1, 1)
    a0, a1 = _compute_side_means(left, sums, 1, w0, w1)
    b0, b1 = _compute_side_means(left, sums, 2, w0, w1)
    c0, c1 = _compute_side_means(left, sums, 3, w0, w1)
    aa = _sum_side_means(left, sums, 4, w0, w1) - a0 * a0 - a1 * a1 + noise_variance
    ab = _sum_side_means(left, sums, 5, w0, w1) - a0 * b0 - a1 * b1
    ac = _sum_side_means(left, sums, 6, w0, w1) - a0 * c0 - a1 * c1
    bb = _sum_side_means(left, sums, 7, w0, w1) - b0 * b0 - b1 * b1 + noise_variance
    bc = _sum_side_means(left, sums, 8, w0, w1) - b0 * c0 - b1 * c1
    cc = _sum_side_means(left, sums, 9, w0, w1) - c0 * c0 - c1 * c1 + noise_variance
    # Elimination, one channel at a time: a determinant would cancel badly in float32 on grey scenes.
    da, ba, ca = a0 - a1, ab / aa, ac / aa
    db, bb, bc = b0 - b1 - ba * da, bb - ba * ab, bc - ba * ac
    cb = bc / bb
    dc, cc = c0 - c1 - ca * da - cb * db, cc - ca * ac - cb * bc
    size_mask = max(min(min(n0, n1) - (min_count - 1), 1), 0)
    return (da * da / aa + db * db / bb + dc * dc / cc) * size_mask


@inline
def _compute_side_means(left: Any, sums: np.ndarray, moment: int, w0: Any, w1: Any) -> tuple[Any, Any]:
    right = splat(sums[-1, moment], BLOCK_SIZE) - left[moment]
    return convert(left[moment], np.float32) * w0, convert(right, np.float32) * w1


@inline
def _sum_side_means(left: Any, sums: np.ndarray, moment: int, w0: Any, w1: Any) -> Any:
    on_left, on_right = _compute_side_means(left, sums, moment, w0, w1)
    return on_left + on_right
