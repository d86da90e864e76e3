"""The candidates in order of their scores, and the features that describe each one's margin over the others."""

import math

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.runtime.simd import aligned_zeros
from mlda_engine.sphere import combine_linearly, dot
from mlda_engine.types import Vector
from tracker.horizon.detect.candidate_features import CANDIDATE_FEATURE_COUNT, SIDE_FEATURE_COUNT
from tracker.horizon.detect.candidate_generator import COLUMN_COUNTS, CandidateGenerator
from tracker.horizon.detect.candidates import get_row_vector
from tracker.horizon.detect.network import OUTPUT_COUNT, Network, evaluate
from tracker.horizon.detect.skyline_fit import FIT_STATISTIC_COUNT

MIN_LOGIT = -6.0  # a candidate below this is not examined, unless it is the best
MAX_LOGIT_GAP = 4.5  # nor is one this far below the best
AGREEMENT_WPX = (3.0, 7.0)  # within which two candidates are the same line, and near each other
LOGIT, PREDICTED_OFFSET, PREDICTED_TILT = range(3)  # the candidate scorer's outputs; the logit of "none" is 0

# A line's features are the fit statistics, these, and the selected candidate's edge and frame features.
SAME_LOG_ODDS, MARGIN, NEAR_FRACTION, FLIPPED_LOG_RATIO, OTHER_LOG_RATIO = range(5)
LOG_RESOLUTION, SELECTED_OFFSET, SELECTED_TILT = range(5, SELECTION_FEATURE_COUNT := 8)
SELECTED_FEATURE_COUNT = CANDIDATE_FEATURE_COUNT - 2 * SIDE_FEATURE_COUNT
LINE_FEATURE_COUNT = FIT_STATISTIC_COUNT + SELECTION_FEATURE_COUNT + SELECTED_FEATURE_COUNT


class CandidateQueue:
    """Holds each candidate in both polarities."""

    def __init__(self, generator: CandidateGenerator) -> None:
        self._scale = generator.projection.radians_per_working_pixel
        self._buffers = {count: aligned_zeros((OUTPUT_COUNT, count), np.float32) for count in COLUMN_COUNTS}

    def fill(self, scorer: Network, plane_normals: np.ndarray, candidate_features: np.ndarray) -> None:
        """Score the output of one of the generator's searches."""
        outputs = self._buffers[candidate_features.shape[1]]
        evaluate(scorer, candidate_features, outputs)
        self._candidates, self._popped_count = (plane_normals, candidate_features, outputs), 0

    def pop_candidate(self, line_features: np.ndarray) -> Vector | None:
        """Return the best remaining candidate's gravity, and fill `line_features` after the fit statistics."""
        self._popped_count += 1
        return _describe_candidate(*self._candidates, self._popped_count - 1, self._scale, line_features)


@kernel
def _describe_candidate(
    plane_normals: np.ndarray,
    candidate_features: np.ndarray,
    logits: np.ndarray,
    rank: int,
    radians_per_working_pixel: float,
    line_features: np.ndarray,
) -> Vector | None:
    """`logits` (OUTPUT_COUNT, >= 2n) is the candidate scorer's output for `plane_normals` (n, 3)."""
    column = _find_ranked_column(logits, 2 * len(plane_normals), rank)
    if column < 0:
        return None
    gravity = _get_gravity(plane_normals, column)
    same, near, flipped, other = 0.0, 0.0, 1e-9, 1e-9
    for i in range(2 * len(plane_normals)):
        odds, cosine = math.exp(min(logits[LOGIT, i], 30)), dot(_get_gravity(plane_normals, i), gravity)
        if cosine > math.cos(AGREEMENT_WPX[0] * radians_per_working_pixel):
            same += odds
        elif cosine > math.cos(AGREEMENT_WPX[1] * radians_per_working_pixel):
            near += odds
        elif cosine < -0.9:
            flipped += odds
        else:
            other += odds
    out, same = line_features[FIT_STATISTIC_COUNT:], same + 1e-9
    out[SAME_LOG_ODDS], out[MARGIN] = math.log(same), math.log((same + near) / (1 + flipped + other))
    out[NEAR_FRACTION] = near / (same + near)
    out[FLIPPED_LOG_RATIO], out[OTHER_LOG_RATIO] = math.log(1e-3 + flipped / same), math.log(1e-3 + other / same)
    out[LOG_RESOLUTION] = math.log(radians_per_working_pixel)
    out[SELECTED_OFFSET], out[SELECTED_TILT] = logits[PREDICTED_OFFSET, column], logits[PREDICTED_TILT, column]
    for k in range(SELECTED_FEATURE_COUNT):
        out[SELECTION_FEATURE_COUNT + k] = candidate_features[2 * SIDE_FEATURE_COUNT + k, column]
    return gravity


@inline
def _find_ranked_column(logits: np.ndarray, count: int, rank: int) -> int:
    """Return the column that `rank` others outscore, or -1 if there is none or its logit is too low."""
    for column in range(count):
        logit, higher_count, max_logit = logits[LOGIT, column], 0, logits[LOGIT, column]
        for other in range(count):
            higher_count += (logits[LOGIT, other] > logit) | ((logits[LOGIT, other] == logit) & (other > column))
            max_logit = max(max_logit, logits[LOGIT, other])
        if higher_count == rank:
            return column if not rank or logit > max(max_logit - MAX_LOGIT_GAP, MIN_LOGIT) else -1
    return -1


@inline
def _get_gravity(plane_normals: np.ndarray, column: int) -> Vector:
    plane_normal = get_row_vector(plane_normals, column // 2)
    return combine_linearly(1.0 - 2 * (column % 2), plane_normal, 0.0, plane_normal)
