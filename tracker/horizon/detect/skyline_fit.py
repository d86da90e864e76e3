"""A robust line fit to the skyline localizer's logits."""

import math

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import load, reduce_sum, splat, store
from mlda_engine.types import Vector
from tracker.horizon.detect.skyline_features import BIN_VISIBILITY, BIN_WIDTH_WPX, OFFSET_BIN_COUNT
from tracker.horizon.great_circle import NORMAL_X, NORMAL_Y, SAMPLE_COUNT, WEIGHT, X, Y, fit_circle
from tracker.horizon.projection import ProjectionTable

ITERATION_COUNT = 14
MIN_SCALE_WPX = 0.9  # of the skyline's distribution about the line
SCALE_GAIN = 3.5  # 2 gives the maximum-likelihood scale; a wider one lets the whole skyline contribute
UPWARD_SCALE_RATIO = 1.6  # trees, towers and wings only protrude into the sky, so that tail is wider
_RESIDUAL_THRESHOLDS_WPX = (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0)

# The fit statistics. From FIRST_TAIL, each residual threshold has the root of the probability beyond it.
CURVATURE, FIRST_TAIL = 0, 1
MEAN_LIKELIHOOD, MIN_HALF_LIKELIHOOD, MAX_HALF_LIKELIHOOD, MEAN_RESIDUAL, RESIDUAL_TILT, RMS_RESIDUAL = range(7, 13)
SHARPNESS, MEAN_VARIANCE, END_LIKELIHOOD, LOG_SCALE, OFFSET, TILT, VISIBLE_COUNT = range(13, FIT_STATISTIC_COUNT := 20)


@kernel
def fit_skyline(
    projection: ProjectionTable,
    sample_points: np.ndarray,
    gravity: Vector,
    dip: float,
    skyline_features: np.ndarray,
    logits: np.ndarray,
    statistics: np.ndarray,
) -> tuple[Vector, np.ndarray, np.ndarray]:
    """Fit a line by expectation-maximisation with an asymmetric Cauchy distribution, and fill `statistics`.

    `logits` is (OUTPUT_COUNT, OFFSET_BIN_COUNT * SAMPLE_COUNT). `dip` is in radians.
    `sample_points` move onto the line. Returns gravity, the probabilities (OFFSET_BIN_COUNT, SAMPLE_COUNT), and the
    line's bin at each sample point.
    """
    probabilities, visibility = _compute_softmax(logits[0], skyline_features[BIN_VISIBILITY])
    along = _compute_arc_positions(projection, sample_points)
    fit = np.empty((4, SAMPLE_COUNT), np.float32)
    line, offsets, weights, likelihoods = fit[0], fit[1], fit[2], fit[3]
    offset, tilt, scale = 0.0, 0.0, 4.0
    for _ in range(ITERATION_COUNT):
        store(line, 0, load(along, 0, SAMPLE_COUNT) * tilt + offset)
        scale = max(MIN_SCALE_WPX, math.sqrt(SCALE_GAIN) * _run_expectation_step(probabilities, visibility, scale, fit))
        offset, tilt = _fit_line(along, offsets, weights)
    for i in range(SAMPLE_COUNT):
        sample_points[WEIGHT, i] = weights[i]
    _compute_fit_statistics(probabilities, visibility, along, line, offsets, likelihoods, statistics)
    statistics[LOG_SCALE], statistics[OFFSET], statistics[TILT] = math.log(scale), offset, abs(tilt)
    statistics[VISIBLE_COUNT] = reduce_sum(load(visibility, 0, SAMPLE_COUNT))
    gravity = fit_circle(projection, sample_points, offsets, gravity, dip)
    line_bins = np.empty(SAMPLE_COUNT, np.int64)
    for i in range(SAMPLE_COUNT):
        sample_points[X, i] += line[i] * sample_points[NORMAL_X, i]
        sample_points[Y, i] += line[i] * sample_points[NORMAL_Y, i]
        line_bins[i] = min(max(int(line[i] / BIN_WIDTH_WPX + OFFSET_BIN_COUNT / 2 + 0.5), 0), OFFSET_BIN_COUNT - 1)
    return gravity, probabilities, line_bins


@inline
def get_bin_offset(offset_bin: int) -> float:
    return f32(offset_bin - OFFSET_BIN_COUNT // 2) * f32(BIN_WIDTH_WPX)


@inline
def _compute_softmax(logits: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax over each sample point's bins, masked ones included, and each point's visible fraction."""
    probabilities, visibility = (
        np.empty((OFFSET_BIN_COUNT, SAMPLE_COUNT), np.float32),
        np.empty(SAMPLE_COUNT, np.float32),
    )
    best, summed, count = splat(f32(-1e9), SAMPLE_COUNT), splat(f32(1e-20), SAMPLE_COUNT), splat(f32(0), SAMPLE_COUNT)
    for index in range(0, OFFSET_BIN_COUNT * SAMPLE_COUNT, SAMPLE_COUNT):
        best = max(best, load(logits, index, SAMPLE_COUNT))
    for index in range(0, OFFSET_BIN_COUNT * SAMPLE_COUNT, SAMPLE_COUNT):
        probability = max(load(logits, index, SAMPLE_COUNT) - best, -20) * (1 / 256) + 1
        for _ in range(8):  # e^x is approximately (1 + x/256)^256
            probability *= probability
        store(probabilities, index, probability)
        summed, count = summed + probability, count + load(visible, index, SAMPLE_COUNT)
    for index in range(0, OFFSET_BIN_COUNT * SAMPLE_COUNT, SAMPLE_COUNT):
        store(probabilities, index, load(probabilities, index, SAMPLE_COUNT) / summed)
    store(visibility, 0, count * (1 / OFFSET_BIN_COUNT))
    return probabilities, visibility


@inline
def _compute_arc_positions(projection: ProjectionTable, sample_points: np.ndarray) -> np.ndarray:
    """Return each sample point's position along the arc, from -1 to 1."""
    along = np.zeros(SAMPLE_COUNT, np.float32)
    for i in range(1, SAMPLE_COUNT):
        dx, dy = sample_points[X, i] - sample_points[X, i - 1], sample_points[Y, i] - sample_points[Y, i - 1]
        along[i] = along[i - 1] + min(math.hypot(dx / projection.working_pixel_x, dy / projection.working_pixel_y), 20)
    store(along, 0, load(along, 0, SAMPLE_COUNT) * (2 / along[-1]) - 1)
    return along


@inline
def _run_expectation_step(probabilities: np.ndarray, visibility: np.ndarray, scale: float, fit: np.ndarray) -> float:
    """Fill each sample point's offset, weight and likelihood, given the line in fit[0]. Return the RMS residual."""
    line = load(fit, 0, SAMPLE_COUNT)
    likelihood = weight = splat(f32(1e-9), SAMPLE_COUNT)
    weighted_residual = squares = splat(f32(0), SAMPLE_COUNT)
    for offset_bin in range(OFFSET_BIN_COUNT):
        residual = (line - get_bin_offset(offset_bin)) * -1
        scaled = max(residual, residual * (-1 / UPWARD_SCALE_RATIO)) * (1 / scale)
        density = splat(f32(1), SAMPLE_COUNT) / (scaled * scaled + 1)
        weight_fraction = load(probabilities, offset_bin * SAMPLE_COUNT, SAMPLE_COUNT) * density
        irls_weight = (
            weight_fraction * density * (scaled * scaled + 1e-9) / (residual * residual + 1e-9 * scale * scale)
        )
        likelihood, weight, weighted_residual = (
            likelihood + weight_fraction,
            weight + irls_weight,
            weighted_residual + irls_weight * residual,
        )
        squares += weight_fraction * density * scaled * scaled
    normalizer = load(visibility, 0, SAMPLE_COUNT) / likelihood
    store(fit, SAMPLE_COUNT, line + weighted_residual / weight)
    store(fit, 2 * SAMPLE_COUNT, weight * normalizer * (scale * scale))
    store(fit, 3 * SAMPLE_COUNT, likelihood)
    return scale * math.sqrt(reduce_sum(squares * normalizer) / (reduce_sum(load(visibility, 0, SAMPLE_COUNT)) + 1e-6))


@inline
def _fit_line(along: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    t, y, w = load(along, 0, SAMPLE_COUNT), load(offsets, 0, SAMPLE_COUNT), load(weights, 0, SAMPLE_COUNT)
    w = w / (reduce_sum(w) + 1e-12)
    centre, offset = reduce_sum(w * t), reduce_sum(w * y)
    tilt = reduce_sum(w * (t - centre) * y) / (reduce_sum(w * (t - centre) * (t - centre)) + 1e-4)
    return offset - tilt * centre, tilt


@inline
def _compute_fit_statistics(
    probabilities: np.ndarray,
    visibility: np.ndarray,
    along: np.ndarray,
    line: np.ndarray,
    offsets: np.ndarray,
    likelihoods: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Describe the skyline's residuals: above and below the line, at its ends and in its middle."""
    visible, t = load(visibility, 0, SAMPLE_COUNT), load(along, 0, SAMPLE_COUNT)
    weight_fraction = visible / (reduce_sum(visible) + 1e-6)
    mean = square = sharpness = splat(f32(0), SAMPLE_COUNT)
    for offset_bin in range(OFFSET_BIN_COUNT):
        probability, residual = (
            load(probabilities, offset_bin * SAMPLE_COUNT, SAMPLE_COUNT),
            load(line, 0, SAMPLE_COUNT) * -1 + get_bin_offset(offset_bin),
        )
        mean, square, sharpness = (
            mean + probability * residual,
            square + probability * residual * residual,
            sharpness + probability * probability,
        )
    for k in range(len(_RESIDUAL_THRESHOLDS_WPX)):
        beyond = splat(f32(0), SAMPLE_COUNT)
        for offset_bin in range(OFFSET_BIN_COUNT):
            ratio = (load(line, 0, SAMPLE_COUNT) * -1 + get_bin_offset(offset_bin)) * (1 / _RESIDUAL_THRESHOLDS_WPX[k])
            beyond += load(probabilities, offset_bin * SAMPLE_COUNT, SAMPLE_COUNT) * min(max(ratio * 2 - 1.5, 0), 1)
        statistics[FIRST_TAIL + k] = math.sqrt(reduce_sum(beyond * weight_fraction))
    fits = load(likelihoods, 0, SAMPLE_COUNT)
    left, right = reduce_sum(fits * weight_fraction * max(t * -1, 0)), reduce_sum(fits * weight_fraction * max(t, 0))
    statistics[CURVATURE] = reduce_sum(mean * weight_fraction * (t * t * -3 + 1)) * 15 / 4
    statistics[MEAN_LIKELIHOOD] = reduce_sum(fits * weight_fraction)
    statistics[MIN_HALF_LIKELIHOOD], statistics[MAX_HALF_LIKELIHOOD] = min(left, right), max(left, right)
    statistics[MEAN_RESIDUAL] = reduce_sum(mean * weight_fraction)
    statistics[RESIDUAL_TILT] = abs(reduce_sum(mean * weight_fraction * t))
    statistics[RMS_RESIDUAL] = math.sqrt(reduce_sum(mean * mean * weight_fraction))
    statistics[SHARPNESS] = reduce_sum(sharpness * weight_fraction)
    statistics[MEAN_VARIANCE] = reduce_sum((square - mean * mean) * weight_fraction)
    statistics[END_LIKELIHOOD] = reduce_sum(fits * weight_fraction * t * t)
