"""Training of the multilayer perceptrons in NumPy."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from tqdm import trange

from tracker.horizon.detect.network import Network
from tracker.training.optimizers import Adam, Muon

FIXED_POINT_SCALE = 512  # features are stored as int16, which converts to float32 far faster than float16 does
MIN_STEP_COUNT, WARMUP_STEP_COUNT, MIN_BATCH_SIZE = 300, 100, 32


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: float
    batch_size: int
    learning_rate: float = 6e-3


@dataclass(frozen=True)
class Hyperparameters(Schedule):
    widths: tuple[int, int]  # of the hidden layers
    weight_decay: float = 0.0
    input_noise_sigma: float = 0.0  # in standard deviations of each input, as regularisation


def to_fixed_point(features: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(features, -50, 50) * FIXED_POINT_SCALE).astype(np.int16)


def softmax(scores: np.ndarray, axis: int) -> np.ndarray:
    exponentials = np.exp(np.maximum(scores - scores.max(axis, keepdims=True), -40))
    return exponentials / exponentials.sum(axis, keepdims=True)


def generate_batches(example_count: int, schedule: Schedule, rng: Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each step's example indices and learning rate."""
    draw_count = schedule.epochs * example_count
    batch_size = min(max(round(draw_count / MIN_STEP_COUNT), MIN_BATCH_SIZE), schedule.batch_size)
    step_count = max(MIN_STEP_COUNT, round(draw_count / batch_size))
    for step in trange(step_count, desc="fitting", leave=False, disable=None):
        fraction = min(step / WARMUP_STEP_COUNT, 1 - step / step_count)
        yield rng.integers(example_count, size=batch_size), schedule.learning_rate * fraction


class Perceptron:
    """A network in training. Its inputs (..., features) are in fixed point, and `sample` gives their statistics."""

    def __init__(self, sample: np.ndarray, output_count: int, hyperparameters: Hyperparameters, rng: Generator) -> None:
        rows = sample.reshape(-1, sample.shape[-1]).astype(np.float32)
        self._mean, self._scale = rows.mean(axis=0), 1 / (rows.std(axis=0) + 0.05 * FIXED_POINT_SCALE)
        noise = rng.standard_normal(rows.shape, np.float32) * hyperparameters.input_noise_sigma / self._scale
        self._noise = (noise - self._mean).astype(np.int16)  # drawing it afresh at each step would double the time
        shapes = list(itertools.pairwise((rows.shape[1], *hyperparameters.widths, output_count)))
        self._weights = [rng.standard_normal(shape, np.float32) / math.sqrt(shape[0]) for shape in shapes]
        self._weights[-1] *= 0.3
        self._biases = [np.zeros(width, np.float32) for _, width in shapes]
        self._muon, self._adam, self._rng = Muon(self._weights[:-1]), Adam([self._weights[-1], *self._biases]), rng
        self._activations: list[np.ndarray] = []
        self._weight_decay = hyperparameters.weight_decay

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs (..., outputs). `inputs` must have fewer rows than the sample had."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        noise = self._noise[self._rng.integers(len(self._noise) - len(rows)) :][: len(rows)]
        rows, self._activations = (rows + noise).astype(np.float32), []
        for matrix, bias in zip(self._get_matrices(), self._biases, strict=True):
            self._activations.append(np.maximum(rows, 0, out=rows) if self._activations else rows)
            rows = rows @ matrix
            rows += bias
        return rows.reshape(*inputs.shape[:-1], -1)

    def backward(self, gradient: np.ndarray, learning_rate: float) -> np.ndarray:
        """Take one step, given the loss's `gradient` at the outputs. Return that at the first layer's outputs."""
        gradient = gradient.reshape(-1, gradient.shape[-1]).astype(np.float32, copy=False)
        weight_gradients, bias_gradients = [], []
        for matrix, rows in zip(self._weights[::-1], self._activations[::-1], strict=True):
            weight_gradients.append(rows.T @ gradient)
            bias_gradients.append(np.ones(len(gradient), np.float32) @ gradient)
            if matrix is not self._weights[0]:
                gradient = gradient @ matrix.T
                gradient *= rows > 0
        weight_gradients[-1] *= self._scale[:, None]
        self._muon.step(weight_gradients[:0:-1], learning_rate)
        self._adam.step([weight_gradients[0], *bias_gradients[::-1]], learning_rate)
        for matrix in self._weights:
            matrix *= 1 - learning_rate * self._weight_decay
        return gradient

    def compute_input_gradient(self, first_layer_gradient: np.ndarray) -> np.ndarray:
        """Continue `backward` to the inputs, in their floating-point units."""
        return first_layer_gradient @ self._get_matrices()[0].T * FIXED_POINT_SCALE

    def export_network(self) -> Network:
        """Return the layers for floating-point inputs, with the standardisation folded into the first."""
        matrices, biases = self._get_matrices(), list(self._biases)
        matrices[0], biases[0] = matrices[0] * FIXED_POINT_SCALE, biases[0] - self._mean @ matrices[0]
        first, second, last = (_pack_layer(*layer) for layer in zip(matrices, biases, strict=True))
        return first, second, last

    def _get_matrices(self) -> list[np.ndarray]:
        return [self._weights[0] * self._scale[:, None], *self._weights[1:]]


def flush_denormals(weights: np.ndarray) -> np.ndarray:
    """An idle unit's weights decay to denormal numbers, on which some processors are very slow."""
    return np.where(np.abs(weights) < 1e-8, 0, weights)


def _pack_layer(matrix: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(flush_denormals(np.column_stack([matrix.T, bias])))
