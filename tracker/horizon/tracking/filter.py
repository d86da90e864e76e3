"""An error-state Kalman filter over gravity, body rates and gyro bias, in optical axes. No attitude is singular.

The states are at the offsets below. Errors are additive; gravity's is in its tangent plane. Angular acceleration is a
Gauss-Markov process, whose noise rises at once on an axis with a large innovation, so there is no lag.
"""

import math

import numpy as np

from mlda_engine.runtime.jit import inline, kernel
from mlda_engine.sphere import combine_linearly, cross, dot, normalize_vector
from mlda_engine.types import Vector
from tracker.horizon.rotation import Matrix, build_scene_rotation, get_vector, set_vector, transform_vector

GRAVITY = 0
STEP = 3  # the rotation vector of the last frame interval, which image motion measures
RATES = 6  # rad/s, at the frame's time
ACCELERATION = 9  # rad/s²
SKYLINE = 12  # two numbers: the offset and the rotation of the measured line from the horizon, in radians
SCALE = 14  # one number: the relative error of image motion, which aliasing gives to shifts of under a pixel
DRIFT = 15  # image motion's slowly varying error, with unit variance
BIAS = 18  # of the gyro, rad/s
STATE_SIZE = 21

ACCELERATION_SIGMA, ACCELERATION_TIME_S = math.radians(25), 1.0  # rad/s² in calm flight, and its correlation time
MAX_ACCELERATION = math.radians(10_000)  # rad/s²; bounds the rates when two frames have nearly the same time
# An innovation over this many sigmas is a manoeuvre: a step in the acceleration, with white acceleration in this ratio.
MANOEUVRE_SIGMAS, WHITE_VARIANCE_RATIO = 2.5, 0.5
# The process noise also adapts, with this time constant, until the innovations' RMS is at most this many sigmas.
MANOEUVRE_TIME_S, MATCHING_SIGMAS = 0.5, 1.15
MOTION_TAIL_RATIO = 2.0  # image motion's errors have long tails, which are no manoeuvres
BIAS_WALK = math.radians(0.02)  # rad/s in one second
DRIFT_TIME_S = 3.0  # correlation time
DRIFT_RATIO = 0.3  # the slowly varying error, against the sigma of the motion's fit
MAX_SCALED_ROTATION = 0.02  # radians in a frame, at which the effect of SCALE has halved


@kernel
def predict_state(
    state: np.ndarray, covariance: np.ndarray, manoeuvre: np.ndarray, dt: float, rotation: Vector, white_variance: float
) -> None:
    """Advance `state` and `covariance` by `dt` seconds, linearized about the step `rotation`.

    `manoeuvre` (3,) is the variance that recent manoeuvres add to each axis's acceleration in a frame.
    `white_variance` is as for `add_acceleration_noise`.
    """
    matrix = build_scene_rotation(rotation)
    decays = math.exp(-dt / ACCELERATION_TIME_S), math.exp(-dt / DRIFT_TIME_S)
    gravity = transform_vector(matrix, get_vector(state, GRAVITY))
    _propagate_vector(state, matrix, gravity, dt, decays)
    set_vector(state, GRAVITY, combine_linearly(1.0, get_vector(state, GRAVITY), -1.0, cross(gravity, rotation)))
    for _ in range(2):  # F P Fᵀ = (F (F P)ᵀ)ᵀ
        for row in covariance:
            _propagate_vector(row, matrix, gravity, dt, decays)
        transpose_in_place(covariance)
    for k in range(3):
        covariance[BIAS + k, BIAS + k] += BIAS_WALK**2 * dt
        covariance[DRIFT + k, DRIFT + k] += 1 - decays[1] ** 2
        step_variance = ACCELERATION_SIGMA**2 * (1 - decays[0] ** 2) + manoeuvre[k]
        _add_axis_noise(covariance, gravity, k, dt, step_variance, white_variance + WHITE_VARIANCE_RATIO * manoeuvre[k])


@kernel
def add_acceleration_noise(covariance: np.ndarray, gravity: Vector, dt: float, variance: float) -> None:
    """Add the effect of white angular acceleration whose mean over the last `dt` seconds has this variance."""
    for k in range(3):
        _add_axis_noise(covariance, gravity, k, dt, 0.0, variance)


@kernel
def fuse_motion(
    state: np.ndarray,
    covariance: np.ndarray,
    manoeuvre: np.ndarray,
    dt: float,
    rotation: Vector,
    noise: np.ndarray,
    drift_sigma: float,
    has_gyro: bool,
) -> None:
    """Fuse a measured step of `dt` seconds, whose white error has the covariance noise[:3, :3].

    Its slowly varying error is DRIFT_RATIO times as large, plus `drift_sigma` radians on each axis.
    Only a gyro tells that error from a real change of the rates, so without one it is a consider state.
    """
    scale_gain = 1 / (1 + dot(rotation, rotation) / MAX_SCALED_ROTATION**2)
    for k in range(3):
        innovation = rotation[k] * (1 - scale_gain * state[SCALE]) - state[STEP + k] - drift_sigma * state[DRIFT + k]
        expected = covariance[STEP + k, STEP + k] + MOTION_TAIL_RATIO**2 * noise[k, k]
        unit = dt**4 * (1 / 4 + WHITE_VARIANCE_RATIO / 3)
        _adapt_noise(state, covariance, manoeuvre, k, dt, innovation**2 / unit, expected / unit)
    row, whitening = np.zeros(STATE_SIZE), _invert_cholesky_factor(noise)
    for k in range(3):
        axis = whitening[k]
        set_vector(row, STEP, axis)
        set_vector(row, DRIFT, combine_linearly(drift_sigma, axis, 0.0, axis))
        row[DRIFT + k] += DRIFT_RATIO
        row[SCALE] = dot(axis, rotation) * scale_gain
        fuse_scalar(state, covariance, row, dot(axis, rotation), 1.0, GRAVITY, STATE_SIZE if has_gyro else SKYLINE)
    normalize_gravity(state)


@kernel
def fuse_gyro(
    state: np.ndarray,
    covariance: np.ndarray,
    manoeuvre: np.ndarray,
    dt: float,
    rates: Vector,
    variance: float,
    is_trusted: bool,
) -> None:
    """Fuse a gyro sample, `dt` seconds after the last frame. One that is not trusted updates the bias alone."""
    row = np.zeros(STATE_SIZE)
    for k in range(3):
        rate, bias = RATES + k, BIAS + k
        if is_trusted and dt > 0:
            expected = variance + covariance[rate, rate] + 2 * covariance[rate, bias] + covariance[bias, bias]
            innovation, unit = rates[k] - state[rate] - state[bias], dt**2 * (1 + WHITE_VARIANCE_RATIO)
            _adapt_noise(state, covariance, manoeuvre, k, dt, innovation**2 / unit, expected / unit)
        row[rate] = row[bias] = 1.0
        fuse_scalar(state, covariance, row, rates[k], variance, GRAVITY if is_trusted else BIAS, STATE_SIZE)
        row[rate] = row[bias] = 0.0
    normalize_gravity(state)


@kernel
def fuse_scalar(
    state: np.ndarray, covariance: np.ndarray, row: np.ndarray, value: float, variance: float, first: int, stop: int
) -> None:
    """Fuse the measurement `value` of row · state, correcting only the elements from `first` up to `stop`."""
    product, total, innovation = np.zeros(STATE_SIZE), variance, value
    for j in range(STATE_SIZE):
        if row[j]:
            innovation -= row[j] * state[j]
            for k in range(STATE_SIZE):
                product[k] += row[j] * covariance[j, k]
    for j in range(STATE_SIZE):
        total += row[j] * product[j]
    for j in range(STATE_SIZE):
        gain, is_corrected = product[j] / total, first <= j < stop
        state[j] += gain * innovation * is_corrected
        for k in range(0 if is_corrected else first, STATE_SIZE if is_corrected else stop):
            covariance[j, k] -= gain * product[k]


@inline
def normalize_gravity(state: np.ndarray) -> None:
    set_vector(state, GRAVITY, normalize_vector(get_vector(state, GRAVITY)))


@inline
def _propagate_vector(
    vector: np.ndarray, matrix: Matrix, gravity: Vector, dt: float, decays: tuple[float, float]
) -> None:
    """Multiply `vector` (STATE_SIZE,) by the transition matrix. `decays` are those of ACCELERATION and DRIFT."""
    for k in range(3):
        vector[ACCELERATION + k] *= decays[0]
        vector[DRIFT + k] *= decays[1]
        vector[STEP + k] = dt * (vector[RATES + k] + dt / 2 * vector[ACCELERATION + k])
        vector[RATES + k] += dt * vector[ACCELERATION + k]
    rotated = transform_vector(matrix, get_vector(vector, GRAVITY))
    set_vector(vector, GRAVITY, combine_linearly(1.0, rotated, 1.0, cross(gravity, get_vector(vector, STEP))))


@inline
def _adapt_noise(
    state: np.ndarray,
    covariance: np.ndarray,
    manoeuvre: np.ndarray,
    axis: int,
    dt: float,
    squared_innovation: float,
    expected: float,
) -> None:
    """Match the process noise about `axis` to an innovation. It and its `expected` square are scaled to rad²/s⁴."""
    squared_innovation = min(squared_innovation, MAX_ACCELERATION**2)
    excess = squared_innovation / MANOEUVRE_SIGMAS**2 - expected
    if excess > 0:
        _add_axis_noise(covariance, get_vector(state, GRAVITY), axis, dt, excess, WHITE_VARIANCE_RATIO * excess)
    change = min(dt / MANOEUVRE_TIME_S, 1) * (squared_innovation / MATCHING_SIGMAS**2 - expected)
    manoeuvre[axis] = max(manoeuvre[axis] + change, 0.0)


@kernel
def _add_axis_noise(
    covariance: np.ndarray, gravity: Vector, axis: int, dt: float, step_variance: float, white_variance: float
) -> None:
    """Add the effects of a step in the acceleration about `axis`, `dt` seconds ago, and of white acceleration since."""
    x, y, z = cross(gravity, (1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)))
    indices = GRAVITY, GRAVITY + 1, GRAVITY + 2, STEP + axis, RATES + axis, ACCELERATION + axis
    for variance, angle, rate, acceleration in (
        (step_variance, dt * dt / 2, dt, 1.0),
        (white_variance, dt * dt / 2, dt, 0.0),
        (white_variance / 12, dt * dt, 0.0, 0.0),  # what the rate at the end does not show
    ):
        effect = x * angle, y * angle, z * angle, angle, rate, acceleration
        for j in range(6):
            for k in range(6):
                covariance[indices[j], indices[k]] += variance * effect[j] * effect[k]


@inline
def transpose_in_place(matrix: np.ndarray) -> None:
    for j in range(STATE_SIZE):
        for k in range(j):
            matrix[j, k], matrix[k, j] = matrix[k, j], matrix[j, k]


@inline
def _invert_cholesky_factor(matrix: np.ndarray) -> tuple[Vector, Vector, Vector]:
    """The rows of L⁻¹, where L Lᵀ = matrix[:3, :3]."""
    a = math.sqrt(matrix[0, 0])
    b, d = matrix[1, 0] / a, matrix[2, 0] / a
    c = math.sqrt(matrix[1, 1] - b * b)
    e = (matrix[2, 1] - b * d) / c
    f = math.sqrt(matrix[2, 2] - d * d - e * e)
    return (1 / a, 0.0, 0.0), (-b / (a * c), 1 / c, 0.0), ((b * e - c * d) / (a * c * f), -e / (c * f), 1 / f)
