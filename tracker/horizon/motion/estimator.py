"""The camera's motion between successive working images: coarse-to-fine matching and a robust fit at each level."""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.jit import kernel
from mlda_engine.runtime.simd import aligned_zeros
from mlda_engine.types import Vector
from tracker.horizon.motion.matching import (
    LEVEL_COUNT,
    MAX_MATCH_COUNT,
    PYRAMID_ROWS,
    build_patch_rays,
    build_pyramid,
    match_patches,
)
from tracker.horizon.motion.model import (
    MATCH_SIZE,
    PARAMETER_COUNT,
    RAY_SIZE,
    compute_relief_cost,
    fit_motion,
    lift_matches,
)
from tracker.horizon.projection import SIDE, ProjectionTable
from tracker.horizon.rotation import ZERO_VECTOR, get_vector, set_vector

MIN_INLIER_COUNT = 6
MIN_SIGNIFICANCE, CLEAR_SIGNIFICANCE = 30.0, 300.0  # χ² of a flow that is more than noise, and beyond doubt
# Of the textured patches, with and without a horizon to check the fit: a sparse one may follow a fixed outline.
MIN_CHECKED_INLIER_FRACTION, MIN_INLIER_FRACTION = 0.12, 0.33
ROTATION_PRIOR_SIGMA = 0.1  # radians about the prediction; it only bounds the directions that the image leaves free
# The translation is in heights per second. Its prior is the last estimate, with this much random walk in a second.
INITIAL_SPEED_SIGMA, SPEED_WALK, RELATIVE_SPEED_WALK = 1.0, 0.02, 0.5
MAX_NORMAL_CHANGE = 0.4  # radians from one frame to the next
TYPICAL_PARALLAX = 0.15  # radians of flow for a translation by the height, in a forward camera
ITERATION_COUNT = 2  # at each level
ALL_LEVELS, FINE_LEVELS = tuple(reversed(range(LEVEL_COUNT))), (0,)
MAX_PREDICTION_ERROR_WPX, MIN_KEPT_FRACTION = 1.0, 0.8  # of the last frame's inliers
# Frames lost without a gap in the timestamps look like a step in the rates. If the fit fails after a step of this much
# flow, it is tried again from the rates before it.
MIN_RATE_STEP_WPX = 4.0
# After a longer interval the rates predict little, and a failed fit is tried again from a grid of rotations.
MIN_SEARCH_INTERVAL_S = 0.18
SEARCH_STEP_WPX, SEARCH_ROLL_STEP, SEARCH_FIT_COUNT = 10.0, 0.15, 4

type Parameters = tuple[Vector, Vector]  # rotation and translation
type Prior = tuple[Parameters, Parameters]  # their means and their precisions

_SEARCH_GRID = tuple(itertools.product(range(-2, 3), range(-3, 4), range(-3, 4)))
_WEAK_PRIOR = (ZERO_VECTOR, ZERO_VECTOR), ((1.0, 1.0, 1.0), (1.0, 1.0, 1.0))
_INITIAL_VARIANCES = (INITIAL_SPEED_SIGMA**2, INITIAL_SPEED_SIGMA**2, INITIAL_SPEED_SIGMA**2)
_ROTATION_PRECISIONS = (ROTATION_PRIOR_SIGMA**-2, ROTATION_PRIOR_SIGMA**-2, ROTATION_PRIOR_SIGMA**-2)


class Motion(NamedTuple):
    """Over one frame interval, in optical axes. The next frame overwrites `covariance`."""

    rotation: Vector  # radians
    translation: Vector  # as a fraction of the height above the ground
    covariance: np.ndarray  # (6, 6), of the rotation and the translation
    variance: float  # of the rotation, summed over its axes
    inlier_count: int
    significance: float  # χ² of the flow against none
    moving_count: int = 0  # matches that clearly have a shift, whether or not the model explains it

    @property
    def is_still(self) -> bool:
        return self.significance < MIN_SIGNIFICANCE

    @property
    def is_clear(self) -> bool:
        return self.significance > CLEAR_SIGNIFICANCE

    def get_shift(self) -> float:
        """About how far the scene has moved, in radians."""
        return math.hypot(*self.rotation, TYPICAL_PARALLAX * math.hypot(*self.translation))


class Refit(NamedTuple):
    cost: float  # Cauchy, summed over the matches
    match_count: int
    velocity: Vector  # heights per second


class MotionEstimator:
    """The buffers for one lens and frame size."""

    def __init__(self, projection: ProjectionTable) -> None:
        self._projection = projection
        self.pyramid, self._reference = (aligned_zeros((2, PYRAMID_ROWS, SIDE), np.float32) for _ in range(2))
        self._patch_rays = [build_patch_rays(projection, level) for level in range(LEVEL_COUNT)]
        self._matches, self.match_count = np.zeros((MAX_MATCH_COUNT, MATCH_SIZE)), 0
        self._is_predictable, self._inlier_count, self._gravity, self._dt = False, 0, ZERO_VECTOR, math.inf
        self._predicted_rates = ZERO_VECTOR
        self._parameters: Parameters = ZERO_VECTOR, ZERO_VECTOR
        self._variances: Parameters = ZERO_VECTOR, ZERO_VECTOR
        self._covariance, self._spare_covariance = np.zeros((2, PARAMETER_COUNT, PARAMETER_COUNT))
        self._velocity, self._velocity_variances = ZERO_VECTOR, _INITIAL_VARIANCES

    def load_image(self, luma: np.ndarray, weight: np.ndarray) -> None:
        build_pyramid(luma, weight, self.pyramid)

    def keep_image(self) -> None:
        """Make the loaded image the reference for the next one."""
        self.pyramid, self._reference = self._reference, self.pyramid

    def estimate_motion(self, dt: float, rates: Vector, gravity: Vector, has_horizon: bool) -> Motion | None:
        """From the reference to the loaded image, or None if too few patches agree.

        `rates` are the predicted rates in rad/s. `gravity` is the ground's normal in the reference.
        """
        if math.dist(gravity, self._gravity) > MAX_NORMAL_CHANGE:  # the translation was relative to another plane
            self._velocity, self._velocity_variances = ZERO_VECTOR, _INITIAL_VARIANCES
        self._gravity, self._dt = gravity, dt
        min_fraction = MIN_CHECKED_INLIER_FRACTION if has_horizon else MIN_INLIER_FRACTION
        walk = (SPEED_WALK**2 + (RELATIVE_SPEED_WALK * math.hypot(*self._velocity)) ** 2) * dt
        x, y, z = (min(variance, INITIAL_SPEED_SIGMA**2) + walk for variance in self._velocity_variances)
        self._velocity_variances = x, y, z
        prediction = _scale_vector(rates, dt), _scale_vector(self._velocity, dt)
        prior = prediction, (_ROTATION_PRECISIONS, _scale_vector((1 / x, 1 / y, 1 / z), dt**-2))
        # While the prediction is good, the finest level is enough.
        motion = self._fit_levels(FINE_LEVELS, gravity, prior, min_fraction) if self._is_predictable else None
        self._is_predictable = self._is_near(motion, prediction[0])
        if not (motion and self._is_predictable and motion.inlier_count >= MIN_KEPT_FRACTION * self._inlier_count):
            motion = self._fit_levels(ALL_LEVELS, gravity, prior, min_fraction)
            self._is_predictable = self._is_near(motion, prediction[0])
        last_rotation, self._predicted_rates = _scale_vector(self._predicted_rates, dt), rates
        step_wpx = math.dist(last_rotation, prediction[0]) / self._projection.radians_per_working_pixel
        if not motion and step_wpx > MIN_RATE_STEP_WPX:
            motion = self._fit_levels(ALL_LEVELS, gravity, ((last_rotation, prediction[1]), prior[1]), min_fraction)
        if not motion and dt > MIN_SEARCH_INTERVAL_S:
            motion = self._search_rotations(gravity, prior)
        if motion:
            self._inlier_count, self._velocity = motion.inlier_count, _scale_vector(motion.translation, 1 / dt)
            self._velocity_variances = _scale_vector(self._variances[1], dt**-2)
        return motion

    def refit_matches(self, zoom: float, gravity: Vector, iteration_count: int) -> Refit:
        """Fit the last estimate's matches to the plane `gravity`, with the focal length multiplied by `zoom`."""
        (p, q, r), translation = self._parameters
        x, y, z = gravity
        gravity = _scale_vector((x, y, z / zoom), 1 / math.hypot(x, y, z / zoom))  # the same line in the image
        start, count, covariance = ((p / zoom, q / zoom, r), translation), self.match_count, self._spare_covariance
        (_, translation), _, (_, _, cost, _) = _fit_matches(
            self._projection, self._matches, count, zoom, gravity, _WEAK_PRIOR, iteration_count, start, covariance
        )
        return Refit(cost, count, _scale_vector(translation, 1 / self._dt))

    def compute_relief_cost(self, gravity: Vector, velocity: Vector) -> float:
        """The part of a refit's cost that grows with its `velocity`, by which relief excuses more of the residuals."""
        rays = np.empty((self.match_count, RAY_SIZE))
        lift_matches(self._projection, self._matches, len(rays), 1.0, rays)
        return compute_relief_cost(rays, gravity, _scale_vector(velocity, self._dt))

    def _fit_levels(self, levels: tuple[int, ...], gravity: Vector, prior: Prior, min_fraction: float) -> Motion | None:
        """The fit at the last level, or None if too few patches agree."""
        projection, matches, covariance = self._projection, self._matches, self._covariance
        parameters, count, textured_count = prior[0], 0, 0
        variances, inlier_count, significance, moving_count = (ZERO_VECTOR, ZERO_VECTOR), 0, 0.0, 0
        for level in levels:
            count, textured_count = match_patches(
                projection, self._patch_rays[level], self._reference, self.pyramid, level, parameters, gravity, matches
            )
            if count >= MIN_INLIER_COUNT // 2:
                parameters, variances, (inlier_count, significance, _, moving_count) = _fit_matches(
                    projection, matches, count, 1.0, gravity, prior, ITERATION_COUNT, parameters, covariance
                )
        self.match_count, self._parameters, self._variances = count, parameters, variances
        if min(count, inlier_count) < max(MIN_INLIER_COUNT, min_fraction * textured_count):
            return None
        return Motion(*parameters, covariance, sum(variances[0]), inlier_count, significance, moving_count)

    def _search_rotations(self, gravity: Vector, prior: Prior) -> Motion | None:
        """Start from a grid of rotations instead of the prediction, and fit those with the most coarse matches."""
        projection, level, ((_, translation), precisions) = self._projection, LEVEL_COUNT - 1, prior
        step, buffers = SEARCH_STEP_WPX * projection.radians_per_working_pixel, (self._reference, self.pyramid)

        def count_matches(start: Parameters) -> int:
            return match_patches(projection, self._patch_rays[level], *buffers, level, start, gravity, self._matches)[0]

        def count_inliers(start: Parameters) -> int:
            motion = self._fit_levels(ALL_LEVELS, gravity, (start, precisions), MIN_INLIER_FRACTION)
            return motion.inlier_count if motion else 0

        starts = [((x * step, y * step, z * SEARCH_ROLL_STEP), translation) for x, y, z in _SEARCH_GRID]
        best = max(heapq.nlargest(SEARCH_FIT_COUNT, starts, key=count_matches), key=count_inliers)
        return self._fit_levels(ALL_LEVELS, gravity, (best, precisions), MIN_INLIER_FRACTION)

    def _is_near(self, motion: Motion | None, rotation: Vector) -> bool:
        limit = MAX_PREDICTION_ERROR_WPX * self._projection.radians_per_working_pixel
        return motion is not None and math.dist(motion.rotation, rotation) < limit


def _scale_vector(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@kernel
def _fit_matches(
    projection: ProjectionTable,
    matches: np.ndarray,
    count: int,
    zoom: float,
    gravity: Vector,
    prior: Prior,
    iteration_count: int,
    start: Parameters,
    covariance: np.ndarray,
) -> tuple[Parameters, Parameters, tuple[int, float, float, int]]:
    """Return the parameters, their variances and the result of `fit_motion`, as tuples, which Python reads fastest."""
    rays, rows = np.empty((count, RAY_SIZE)), np.empty((4, PARAMETER_COUNT))
    for row, (rotation, translation) in enumerate((*prior, start)):
        set_vector(rows[row], 0, rotation)
        set_vector(rows[row], 3, translation)
    parameters, variances = rows[2], rows[3]
    lift_matches(projection, matches, count, zoom, rays)
    result = fit_motion(rays, count, gravity, rows, iteration_count, parameters, covariance)
    for k in range(PARAMETER_COUNT):
        variances[k] = covariance[k, k]
    return (
        (get_vector(parameters, 0), get_vector(parameters, 3)),
        (get_vector(variances, 0), get_vector(variances, 3)),
        result,
    )
