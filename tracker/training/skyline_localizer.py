"""Training of the skyline localizer. Labels give the horizon, so the skyline is a latent variable that lies near it."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from mlda_engine.errors import InputError
from tracker.horizon.detect.network import OUTPUT_COUNT, Network
from tracker.horizon.detect.skyline_features import (
    BIN_VISIBILITY,
    BIN_WIDTH_WPX,
    OFFSET_BIN_COUNT,
    SKYLINE_FEATURE_COUNT,
)
from tracker.horizon.great_circle import SAMPLE_COUNT
from tracker.training.example_pool import Collector, PreprocessedExample
from tracker.training.line_errors import compute_end_offsets, compute_offsets
from tracker.training.mlp import Hyperparameters, Perceptron, generate_batches, softmax, to_fixed_point

HYPERPARAMETERS = Hyperparameters((28, 12), epochs=5, batch_size=128, learning_rate=1e-2, weight_decay=0.01)
SAMPLE_POINTS_PER_EXAMPLE = 4
MAX_START_ERROR_WPX = 10.0
BIN_OFFSETS_WPX = (np.arange(OFFSET_BIN_COUNT, dtype=np.float32) - OFFSET_BIN_COUNT // 2) * BIN_WIDTH_WPX
SCALE_ABOVE_WPX, SCALE_BELOW_WPX = 1.0, 0.6  # of the skyline's distribution about the horizon
# The latent loss alone makes every sample point certain of one bin. This much cross-entropy keeps it uncertain where
# the horizon is hidden, so that the fit gives it little weight.
CROSS_ENTROPY_WEIGHT = 1.0
LABEL_SIGMA_WPX = 0.4


def _collect_sample_points(preprocessed: PreprocessedExample) -> Iterator[tuple]:
    """Read the band of a random candidate near the ground truth; a nearer one is likelier, as under the scorer."""
    example, frame, detector, (plane_normals, _), rng = preprocessed
    projection, refiner = detector.generator.projection, detector.refiner
    errors = np.abs(compute_end_offsets(projection, plane_normals, example.gravity)).max(axis=1)
    if example.gravity is None or errors.min(initial=np.inf) > MAX_START_ERROR_WPX:
        return
    column = np.argmin(errors - 2.5 * rng.gumbel(size=len(errors)))
    if refiner.read_band(frame, tuple(plane_normals[column // 2] * (-1) ** column)):
        offsets = compute_offsets(projection, refiner.sample_points, tuple(example.gravity))
        by_point = refiner.skyline_features.reshape(SKYLINE_FEATURE_COUNT, OFFSET_BIN_COUNT, SAMPLE_COUNT).T
        is_usable = (np.abs(offsets) < BIN_OFFSETS_WPX[-1]) & (by_point[..., BIN_VISIBILITY].mean(axis=1) > 0.2)
        for i in rng.permutation(np.flatnonzero(is_usable))[:SAMPLE_POINTS_PER_EXAMPLE]:
            yield to_fixed_point(by_point[i]), offsets[i]


SKYLINE_COLLECTOR = Collector(
    _collect_sample_points,
    np.dtype([("features", np.int16, (OFFSET_BIN_COUNT, SKYLINE_FEATURE_COUNT)), ("offset", np.float32)]),
)


def fit_skyline_localizer(records: np.ndarray, rng: Generator) -> Network:
    if not len(records):
        raise InputError("no labelled horizon lies near an edge: check that the sky is on the lines' left")
    sample = rng.choice(records, 6 * HYPERPARAMETERS.batch_size)["features"]
    localizer = Perceptron(sample, OUTPUT_COUNT, HYPERPARAMETERS, rng)
    for indices, learning_rate in generate_batches(len(records), HYPERPARAMETERS, rng):
        batch = records[indices]
        localizer.backward(_compute_gradient(localizer.forward(batch["features"]), batch["offset"]), learning_rate)
    return localizer.export_network()


def _compute_gradient(outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    residuals = BIN_OFFSETS_WPX - offsets[:, None]
    probabilities, gradient = softmax(outputs[..., 0], axis=1), np.zeros_like(outputs)
    posterior = probabilities / (1 + np.maximum(residuals / SCALE_BELOW_WPX, -residuals / SCALE_ABOVE_WPX) ** 2)
    posterior /= posterior.sum(axis=1, keepdims=True)
    labels = softmax(-0.5 * (residuals / LABEL_SIGMA_WPX) ** 2, axis=1)
    gradient[..., 0] = probabilities - posterior + CROSS_ENTROPY_WEIGHT * (probabilities - labels)
    return gradient
