"""The filter's update from a measured line, which is the horizon plus the skyline's own error.

That error is two of the filter's states. It decorrelates with time and as the heading changes, but not with roll or
pitch, which bring no other skyline into view. So a hill is not taken for a rotation or a gyro's bias.
"""

import math

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.sphere import combine_linearly, cross, dot, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.rotation import build_scene_rotation, get_vector, set_vector, transform_vector
from tracker.horizon.tracking.filter import (
    DRIFT,
    GRAVITY,
    MAX_ACCELERATION,
    SKYLINE,
    STATE_SIZE,
    add_acceleration_noise,
    fuse_scalar,
    normalize_gravity,
    transpose_in_place,
)

# Pairs are for the line's offset and its rotation. The offset persists, because land only ever rises into the sky.
CORRELATION_TIMES_S = 10.0, 2.0
SECONDS_PER_RADIAN = 2.5  # a change of heading decorrelates the error as this much time does
WHITE_NOISE_FRACTIONS = 0.2, 0.4  # of a measurement's sigmas
EXCESS_NOISE_GAIN = 1.5  # white variance, per squared excess of a measurement's sigma over the state's
# The state's prior sigma is the running RMS of the measurements' sigmas, held within these ratios to the latest.
MIN_SIGMA_RATIO, MAX_SIGMA_RATIO = 0.5, 2.0
# An innovation over this many sigmas raises the covariance: with a gyro or image motion, and without.
AIDED_INNOVATION_SIGMAS, UNAIDED_INNOVATION_SIGMAS = 3.5, 1.4
# An estimate beyond either limit, in prior sigmas and in radians, is a fault of the gyro or of image motion.
MAX_ERROR_SIGMAS, MAX_ERROR = 1.5, math.radians(4)
MANOEUVRE_ACCELERATION = math.radians(900)  # rad/s², of an abrupt manoeuvre
MAX_JUMP_SIGMAS = 6.0  # of the measurement: a line that jumps no further may have changed to another ridge


@kernel
def fuse_horizon(
    state: np.ndarray,
    covariance: np.ndarray,
    prior_variances: np.ndarray,
    gravity: Vector,
    centre_ray: Vector,
    sigmas: tuple[float, float],
    age_s: float,
    unaided_s: float,
    has_gyro: bool,
) -> None:
    """Fuse a measured `gravity`, with `sigmas` toward `centre_ray` and across it.

    `prior_variances` (2,) are the skyline states', `age_s` ago, with turns counted as time. A large innovation is a
    manoeuvre within the last `unaided_s` seconds as far as that is plausible, and otherwise a jump of the
    skyline or drift.
    """
    innovation = _move_linearization_point(state, covariance, gravity)
    directions, noises, excess = (centre_ray, cross(gravity, centre_ray)), (0.0, 0.0), 0.0
    limit = UNAIDED_INNOVATION_SIGMAS if unaided_s else AIDED_INNOVATION_SIGMAS
    for k in range(2):
        noise = (WHITE_NOISE_FRACTIONS[k] * sigmas[k]) ** 2
        if prior_variances[k]:
            noise += EXCESS_NOISE_GAIN * max(sigmas[k] - math.sqrt(prior_variances[k]), 0.0) ** 2
        noises = noises[1], noise
        _predict_skyline_error(state, covariance, prior_variances, k, sigmas[k], age_s)
        size = abs(dot(innovation, directions[k]) - state[SKYLINE + k])
        missing = max((size / limit) ** 2 - noise - _get_line_variance(covariance, directions[k], k), 0.0)
        jump = max(missing - (MANOEUVRE_ACCELERATION * unaided_s**2 / 2) ** 2, 0.0) * (
            size < MAX_JUMP_SIGMAS * sigmas[k]
        )
        covariance[SKYLINE + k, SKYLINE + k] += jump
        prior_variances[k] += jump
        excess = max(excess, missing - jump)
    if unaided_s:
        acceleration_variance = min(3 * excess / unaided_s**4, MAX_ACCELERATION**2)
        add_acceleration_noise(covariance, gravity, unaided_s, acceleration_variance)
        excess -= acceleration_variance * unaided_s**4 / 3
    for j in range(3):
        for k in range(3):
            covariance[j, k] += excess * ((j == k) - gravity[j] * gravity[k])

    row = np.zeros(STATE_SIZE)
    for k in range(2):
        set_vector(row, GRAVITY, directions[k])
        row[SKYLINE], row[SKYLINE + 1] = 1 - k, k
        # Without a gyro, drift is only a consider state: what is learned with the sky in view fails without it.
        fuse_scalar(state, covariance, row, 0.0, noises[k], GRAVITY, STATE_SIZE if has_gyro else DRIFT)
    for k in range(2):
        max_error = min(MAX_ERROR_SIGMAS * math.sqrt(prior_variances[k]), MAX_ERROR)
        _limit_skyline_error(state, directions[k], k, max_error)
    normalize_gravity(state)


@inline
def _move_linearization_point(state: np.ndarray, covariance: np.ndarray, gravity: Vector) -> Vector:
    """Express the state in the tangent plane of `gravity`, so that an innovation of any size is exact. Returns it."""
    axis = cross(gravity, get_vector(state, GRAVITY))
    angle = math.atan2(math.sqrt(dot(axis, axis)), dot(gravity, get_vector(state, GRAVITY)))
    axis = combine_linearly(angle, normalize_vector(axis), 0.0, axis)
    matrix = build_scene_rotation(axis)
    for _ in range(2):
        for row in covariance:
            set_vector(row, GRAVITY, transform_vector(matrix, get_vector(row, GRAVITY)))
        transpose_in_place(covariance)
    innovation = cross(gravity, axis)
    set_vector(state, GRAVITY, combine_linearly(1.0, gravity, -1.0, innovation))
    return innovation


@inline
def _predict_skyline_error(
    state: np.ndarray, covariance: np.ndarray, prior_variances: np.ndarray, k: int, sigma: float, age_s: float
) -> None:
    """One Gauss-Markov step of the state SKYLINE + k, toward a stationary sigma of `sigma`."""
    decay = math.exp(-age_s / CORRELATION_TIMES_S[k]) if prior_variances[k] else 0.0
    variance = max(decay**2 * prior_variances[k] + (1 - decay**2) * sigma**2, (MIN_SIGMA_RATIO * sigma) ** 2)
    shrinkage = min((MAX_SIGMA_RATIO * sigma) ** 2 / variance, 1.0)  # a better line shares little of the old error
    decay, variance = decay * shrinkage, variance * shrinkage
    state[SKYLINE + k] *= decay
    for j in range(STATE_SIZE):
        covariance[SKYLINE + k, j] *= decay
        covariance[j, SKYLINE + k] *= decay
    covariance[SKYLINE + k, SKYLINE + k] += variance - decay**2 * prior_variances[k]
    prior_variances[k] = variance


@inline
def _limit_skyline_error(state: np.ndarray, direction: Vector, k: int, limit: float) -> None:
    """Move any part of the state SKYLINE + k beyond `limit` radians to gravity."""
    excess = state[SKYLINE + k] - min(max(state[SKYLINE + k], -limit), limit)
    state[SKYLINE + k] -= excess
    set_vector(state, GRAVITY, combine_linearly(1.0, get_vector(state, GRAVITY), excess, direction))


@inline
def _get_line_variance(covariance: np.ndarray, direction: Vector, k: int) -> float:
    """The variance of gravity along `direction` plus the state SKYLINE + k."""
    rows = get_vector(covariance[0], GRAVITY), get_vector(covariance[1], GRAVITY), get_vector(covariance[2], GRAVITY)
    row = covariance[SKYLINE + k]
    return dot(direction, transform_vector(rows, direction)) + 2 * dot(direction, get_vector(row, 0)) + row[SKYLINE + k]
