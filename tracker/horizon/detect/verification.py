"""The verifier's inputs and outputs, and the measurement that they give."""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.jit import kernel
from mlda_engine.sphere import combine_linearly, cross, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.detect.network import Network, evaluate_single
from tracker.horizon.detect.segment_features import POSITIONS
from tracker.horizon.detect.selection import LINE_FEATURE_COUNT
from tracker.horizon.great_circle import SAMPLE_COUNT, X, Y
from tracker.horizon.preprocess.cells import CELL_COUNT, WEIGHT, compute_cell_distance
from tracker.horizon.projection import ProjectionTable, unproject_pixel

# The segment encoder's outputs are pooled along the line by their mean, their slope and their curvature.
EMBEDDING_SIZE = 24
POOLING_WEIGHTS = np.array([POSITIONS**0, 1.6 * POSITIONS, 2.7 * POSITIONS**2 - 1]) / len(POSITIONS)
VERIFIER_FEATURE_COUNT = LINE_FEATURE_COUNT + len(POOLING_WEIGHTS) * EMBEDDING_SIZE

# The verifier's outputs. Offsets are in working pixels and rotations in degrees. HIT_LOGIT ranks the hypotheses.
CONFIDENCE_LOGIT, OFFSET_CORRECTION, LOG_OFFSET_SIGMA, LOG_ROTATION_SIGMA, ROTATION_CORRECTION, HIT_LOGIT = range(6)
VERIFIER_OUTPUT_COUNT = 8
# A skyline's elevation is an angle, so the offset's error in working pixels grows as the lens narrows.
REFERENCE_RADIANS_PER_WORKING_PIXEL, OFFSET_SIGMA_EXPONENT = 0.0095, 0.35  # a 70° lens; fitted on 50° to 140°
MIN_CELL_DISTANCE_WPX, MIN_CELL_COUNT = 2.0, 3  # required on each side of the line


class Measurement(NamedTuple):
    """A horizon in optical axes, with two error directions: an offset, and a rotation about `centre_ray`. Radians."""

    gravity: Vector
    centre_ray: Vector  # the ray through the middle of the visible horizon
    offset_sigma: float
    rotation_sigma: float
    log_odds: float  # log odds that this is the horizon

    @property
    def sigma(self) -> float:
        return math.hypot(self.offset_sigma, self.rotation_sigma)


@kernel
def verify_line(
    verifier: Network,
    projection: ProjectionTable,
    sample_points: np.ndarray,
    line_features: np.ndarray,
    embeddings: np.ndarray,
    gravity: Vector,
) -> tuple[float, tuple[Vector, Vector, float, float, float]]:
    """Return the refined line's HIT_LOGIT, and the fields of its Measurement. `embeddings` are its segments'."""
    inputs = np.zeros(VERIFIER_FEATURE_COUNT, np.float32)
    for k in range(LINE_FEATURE_COUNT):
        inputs[k] = line_features[k]
    for pooling in range(len(POOLING_WEIGHTS)):
        for k in range(EMBEDDING_SIZE):
            for segment in range(len(POSITIONS)):
                term = POOLING_WEIGHTS[pooling, segment] * embeddings[k, segment]
                inputs[LINE_FEATURE_COUNT + pooling * EMBEDDING_SIZE + k] += term
    outputs, scale = evaluate_single(verifier, inputs), projection.radians_per_working_pixel
    gravity, centre_ray = correct_line(
        gravity,
        compute_centre_ray(projection, sample_points, gravity),
        outputs[OFFSET_CORRECTION] * scale,
        math.radians(np.float64(outputs[ROTATION_CORRECTION])),
    )
    offset_sigma = math.exp(min(outputs[LOG_OFFSET_SIGMA], 30.0)) * scale
    offset_sigma *= (REFERENCE_RADIANS_PER_WORKING_PIXEL / scale) ** OFFSET_SIGMA_EXPONENT
    rotation_sigma = math.radians(math.exp(min(outputs[LOG_ROTATION_SIGMA], 30.0)))
    return outputs[HIT_LOGIT], (gravity, centre_ray, offset_sigma, rotation_sigma, outputs[CONFIDENCE_LOGIT])


@kernel
def compute_centre_ray(projection: ProjectionTable, sample_points: np.ndarray, gravity: Vector) -> Vector:
    """Return the unit ray on the great circle of `gravity` that is nearest to the middle sample point."""
    ray = unproject_pixel(projection, sample_points[X, SAMPLE_COUNT // 2], sample_points[Y, SAMPLE_COUNT // 2])
    return normalize_vector(cross(cross(gravity, ray), gravity))


@kernel
def has_cells_on_both_sides(projection: ProjectionTable, cells: np.ndarray, gravity: Vector) -> bool:
    """A sliver beside the frame's border or a mask is ambiguous: it could be the sky, or the haze below it."""
    sky = ground = 0.0
    for i in range(CELL_COUNT):
        distance_wpx = compute_cell_distance(projection, i, gravity)
        sky += cells[WEIGHT, i] * (distance_wpx < -MIN_CELL_DISTANCE_WPX)
        ground += cells[WEIGHT, i] * (distance_wpx > MIN_CELL_DISTANCE_WPX)
    return min(sky, ground) >= MIN_CELL_COUNT


@kernel
def correct_line(gravity: Vector, centre_ray: Vector, offset: float, rotation: float) -> tuple[Vector, Vector]:
    """Return `gravity` and `centre_ray` after moving the line toward the ground and rotating it, by radians."""
    shifted = normalize_vector(combine_linearly(1.0, gravity, -offset, centre_ray))
    centre_ray = normalize_vector(combine_linearly(1.0, centre_ray, offset, gravity))
    return normalize_vector(combine_linearly(1.0, shifted, rotation, cross(shifted, centre_ray))), centre_ray
