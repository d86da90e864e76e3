"""Training of the segmenter, on every cell of a frame at once."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from mlda_engine.runtime.simd import aligned_zeros
from tracker.horizon.detect import segmenter
from tracker.horizon.detect.convolution import FIRST_WEIGHT, TAP_WIDTH, WIDTH, run_layers
from tracker.horizon.detect.network import compute_probabilities
from tracker.horizon.detect.segmenter import CHANNEL_COUNT, INPUTS, LOGIT_INDICES, MAX_INPUT, TOPOLOGY
from tracker.horizon.preprocess.cells import CELL_COUNT, CELL_SIDE, GRID_SIDE, PRIOR_FEATURE_COUNT, WEIGHT
from tracker.simulator.world.texels import SKY, UNKNOWN
from tracker.training.backpropagation import backpropagate
from tracker.training.example_pool import Collector, PreprocessedExample
from tracker.training.mlp import Schedule, flush_denormals, generate_batches
from tracker.training.optimizers import Adam, Muon

SCHEDULE = Schedule(epochs=10, batch_size=64, learning_rate=3e-3)
WEIGHT_DECAY = 0.05
GAIN_SIGMA = 0.15  # of the random log gain on each of the priors' features, as regularisation
AGREEMENT_WEIGHTS = np.array([2.0, 0.7, 0.8], np.float32)  # fitted on sites held out of training
INPUT_SCALE = 127 / MAX_INPUT  # inputs are stored as int8
TRANSITION_WPX = 0.8  # of the soft label across the horizon
# Four more outputs learn the visible sky, which shows the network the difference between skyline and horizon.
LOSS_WEIGHTS = np.array([[1.0], [0.3]], np.float32)
OUTPUT_INDICES = np.array([LOGIT_INDICES, LOGIT_INDICES + 4])
RECORD_TYPE = np.dtype(
    [
        ("inputs", np.int8, CELL_COUNT * CHANNEL_COUNT),
        ("labels", np.uint8, (2, CELL_COUNT)),  # above the horizon, and visible sky; both in 255ths
        ("weights", np.uint8, (2, CELL_COUNT)),
    ]
)


def _collect_frame(preprocessed: PreprocessedExample) -> Iterator[tuple]:
    example, generator = preprocessed.example, preprocessed.detector.generator
    labels = np.tile(example.sky.ravel().astype(float), (2, 1))
    is_known = np.abs(labels - UNKNOWN) > 20
    if example.gravity is not None:
        rays = generator.projection.rays[1::2, 1::2, :3].reshape(CELL_COUNT, 3)
        distances_wpx = rays @ example.gravity / generator.projection.radians_per_working_pixel
        labels[0], is_known[0] = SKY * compute_probabilities(-distances_wpx / TRANSITION_WPX), True
    inputs = preprocessed.detector.segmenter.extract_inputs()
    yield np.rint(inputs * INPUT_SCALE), np.rint(labels), np.rint(255 * is_known * generator.cells[WEIGHT])


SEGMENTER_COLLECTOR = Collector(_collect_frame, RECORD_TYPE)


def fit_segmenter(records: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the weights of TOPOLOGY."""
    weights, transposed, weight_gradient = (aligned_zeros((TOPOLOGY.weight_count,), np.float32) for _ in range(3))
    activations, gradient = (aligned_zeros((TOPOLOGY.activation_count,), np.float32) for _ in range(2))
    matrices, others = _split_parameters(weights)
    for matrix in matrices:
        matrix[:] = rng.normal(0, math.sqrt(1.5 / len(matrix)), matrix.shape)
    others[0][:] = rng.normal(0, 0.05, others[0].shape)
    muon, adam, symmetries = Muon(matrices), Adam(others), [_build_symmetry(index) for index in range(8)]
    inputs = activations[INPUTS].reshape(CELL_COUNT, CHANNEL_COUNT)
    for indices, learning_rate in generate_batches(len(records), SCHEDULE, rng):
        for layer, target in zip(_split_layers(weights), _split_layers(transposed), strict=True):
            target[:-1].ravel()[:] = layer[:-1].reshape(-1, TAP_WIDTH, layer.shape[1]).swapaxes(1, 2).ravel()
        gains = np.ones((len(indices), CHANNEL_COUNT), np.float32) / np.float32(INPUT_SCALE)
        gains[:, :PRIOR_FEATURE_COUNT] *= rng.lognormal(0, GAIN_SIGMA, (len(indices), PRIOR_FEATURE_COUNT))
        weight_gradient[:] = 0
        for index, gain in zip(indices, gains, strict=True):
            record, (input_order, signs, output_indices) = records[index], symmetries[rng.integers(8)]
            np.multiply(record["inputs"].take(input_order), gain * signs, out=inputs)
            run_layers(TOPOLOGY.layers, TOPOLOGY.taps, weights, activations)
            errors = compute_probabilities(activations[output_indices]) - record["labels"] / np.float32(255)
            gradient[INPUTS.stop :] = 0
            gradient[output_indices] = errors * record["weights"] * (LOSS_WEIGHTS / 255 / CELL_COUNT)
            backpropagate(TOPOLOGY.layers, TOPOLOGY.taps, transposed, activations, gradient, weight_gradient)
        matrix_gradients, other_gradients = _split_parameters(weight_gradient)
        muon.step(matrix_gradients, learning_rate)
        adam.step(other_gradients, learning_rate)
        for matrix in matrices:
            matrix *= 1 - learning_rate * WEIGHT_DECAY
    return flush_denormals(weights)


def _split_layers(weights: np.ndarray) -> list[np.ndarray]:
    """Return a view of each layer's weights, whose last row is the bias."""
    parts = np.split(weights, TOPOLOGY.layers[1:, FIRST_WEIGHT])
    return [part.reshape(-1, width) for part, width in zip(parts, TOPOLOGY.layers[:, WIDTH], strict=True)]


def _split_parameters(weights: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return views of the hidden layers' matrices, for Muon, and of the last layer and the biases, for Adam."""
    *hidden, last = _split_layers(weights)
    return [layer[:-1] for layer in hidden], [last, *(layer[-1] for layer in hidden)]


def _build_symmetry(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs' order and their channels' signs, and the output index of each label.

    The bits of `index` mirror y, mirror x and transpose the frame.
    """

    def transform_axes(values: np.ndarray, y_axis: int) -> np.ndarray:
        mirrored = np.flip(values, tuple(y_axis + bit for bit in range(2) if index >> bit & 1))
        return mirrored.swapaxes(y_axis, y_axis + 1) if index & 4 else mirrored

    order = transform_axes(np.arange(CELL_COUNT * CHANNEL_COUNT).reshape(GRID_SIDE, GRID_SIDE, -1), 0)
    order, signs = order.reshape(CELL_COUNT, CHANNEL_COUNT).copy(), np.ones(CHANNEL_COUNT, np.float32)
    pixels = order[:, TAP_WIDTH:].reshape(CELL_COUNT, CELL_SIDE, CELL_SIDE)
    order[:, TAP_WIDTH:] = transform_axes(pixels, 1).reshape(CELL_COUNT, -1).copy()
    signs[segmenter.ORIENTATION_COS2] = (-1) ** (index >> 2)
    signs[segmenter.ORIENTATION_SIN2] = (-1) ** (index & 3).bit_count()
    return order, signs, OUTPUT_INDICES[:, np.argsort(order[:, 0])]
