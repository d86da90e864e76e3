"""The sky and ground priors: a mixture of Gaussians for each, over the cells' features."""

import math
from typing import Any

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, load, splat, store
from tracker.horizon.preprocess.cells import CELL_COUNT, NEGATIVE_LOG_LIKELIHOOD, PRIOR_FEATURE_COUNT, SKY_LOG_ODDS

SKY, GROUND = 0, 1
MAX_LOG_ODDS = 8.0  # nats
_LANE_COUNT = 8 * NATIVE_LANE_COUNT  # cells at a time


def pack_gaussian(weight: float, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """One component as the kernel takes it: [[W, -W mean], [0, log weight + log det W]], where W whitens."""
    packed = np.zeros((PRIOR_FEATURE_COUNT + 1, PRIOR_FEATURE_COUNT + 1), np.float32)
    write_gaussian(float(weight), np.array(mean, float), np.array(covariance, float, order="C"), packed)
    return packed


@kernel
def write_gaussian(weight: float, mean: np.ndarray, covariance: np.ndarray, packed: np.ndarray) -> None:
    """Fill the lower triangle and the last column of `packed`, from the lower triangle of `covariance`.

    W is the inverse of the Cholesky factor. NumPy's linear algebra would take longer than the rest of a frame's priors.
    """
    whitening, log_weight = np.zeros((len(mean), len(mean))), math.log(weight)
    for row in range(len(mean)):
        whitening[row, row], variance = 1.0, covariance[row, row]
        for earlier in range(row):  # Gram-Schmidt, with `covariance` as the inner product
            projection = 0.0
            for k in range(earlier + 1):
                projection += whitening[earlier, k] * covariance[row, k]
            for k in range(earlier + 1):
                whitening[row, k] -= projection * whitening[earlier, k]
            variance -= projection * projection
        offset = 0.0
        for k in range(row + 1):
            whitening[row, k] /= math.sqrt(variance)
            packed[row, k], offset = whitening[row, k], offset - whitening[row, k] * mean[k]
        packed[row, -1], log_weight = offset, log_weight - math.log(variance) / 2
    packed[-1, -1] = log_weight


@kernel
def compute_sky_log_odds(priors: np.ndarray, features: np.ndarray, cells: np.ndarray) -> None:
    """Fill SKY_LOG_ODDS and NEGATIVE_LOG_LIKELIHOOD of `cells` from `features` (PRIOR_FEATURE_COUNT, CELL_COUNT).

    `priors[SKY or GROUND, component]` comes from `pack_gaussian`.
    """
    tile = np.empty((PRIOR_FEATURE_COUNT, _LANE_COUNT), np.float32)  # the rows of `features` share one cache set
    for first in range(0, CELL_COUNT, _LANE_COUNT):
        for k in range(PRIOR_FEATURE_COUNT):
            store(tile, k * _LANE_COUNT, load(features, k * CELL_COUNT + first, _LANE_COUNT))
        sky, ground = _compute_log_likelihood(priors[SKY], tile), _compute_log_likelihood(priors[GROUND], tile)
        log_odds = min(max(sky - ground, -MAX_LOG_ODDS), MAX_LOG_ODDS)
        store(cells, SKY_LOG_ODDS * CELL_COUNT + first, log_odds)
        store(cells, NEGATIVE_LOG_LIKELIHOOD * CELL_COUNT + first, min(max(sky, ground) * -1, 0))


@inline
def _compute_log_likelihood(mixture: np.ndarray, tile: np.ndarray) -> Any:
    """The maximum over the components, which is within log(components) of the sum and needs no exponentials."""
    best = splat(f32(-1e9), _LANE_COUNT)
    for component in mixture:
        squares = splat(f32(0), _LANE_COUNT)
        for row in range(PRIOR_FEATURE_COUNT):
            whitened = splat(component[row, PRIOR_FEATURE_COUNT], _LANE_COUNT)
            for column in range(row + 1):
                whitened += load(tile, column * _LANE_COUNT, _LANE_COUNT) * component[row, column]
            squares += whitened * whitened
        best = max(best, squares * -0.5 + component[PRIOR_FEATURE_COUNT, PRIOR_FEATURE_COUNT])
    return best
