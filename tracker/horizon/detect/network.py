"""Inference for a multilayer perceptron with two ReLU layers. Each example is a column, so SIMD lanes are examples."""

import math

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, load, splat, store

BATCH_WIDTH = 16  # the column count is a multiple of this
OUTPUT_BLOCK_SIZE = 4  # a layer's output count is a multiple of this
OUTPUT_COUNT = OUTPUT_BLOCK_SIZE  # of the candidate scorer and the skyline localizer
_LANE_COUNT = 2 * NATIVE_LANE_COUNT  # so a block of outputs takes 8 registers

type Network = tuple[np.ndarray, np.ndarray, np.ndarray]  # each layer is (outputs, inputs + 1): weights, then the bias


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


@kernel
def evaluate(network: Network, columns: np.ndarray, outputs: np.ndarray) -> None:
    """Fill `outputs` (outputs, n) from `columns` (inputs, n), where n is a multiple of BATCH_WIDTH."""
    first, second, last = network
    # A contiguous copy: the rows of `columns` may all fall in a few sets of the cache.
    inputs, hidden = np.empty((len(columns), _LANE_COUNT), np.float32), np.empty((len(first), _LANE_COUNT), np.float32)
    second_hidden = np.empty((len(second), _LANE_COUNT), np.float32)
    for start in range(0, columns.shape[1], _LANE_COUNT):
        for k in range(len(columns)):
            store(inputs, k * _LANE_COUNT, load(columns, k * columns.shape[1] + start, _LANE_COUNT))
        _apply_layer(first, inputs, hidden, 0, f32(0))
        _apply_layer(second, hidden, second_hidden, 0, f32(0))
        _apply_layer(last, second_hidden, outputs, start, f32(-np.inf))


@kernel
def evaluate_single(network: Network, inputs: np.ndarray) -> np.ndarray:
    """Return the outputs for one example. Here SIMD lanes are inputs."""
    for depth in range(3):
        layer = network[depth]
        outputs = np.empty(len(layer), np.float32)
        for i in range(len(layer)):
            summed = layer[i, len(inputs)]
            for k in range(len(inputs)):
                summed += layer[i, k] * inputs[k]
            outputs[i] = max(summed, f32(0)) if depth < 2 else summed
        inputs = outputs
    return inputs


@inline
def _apply_layer(layer: np.ndarray, source: np.ndarray, target: np.ndarray, target_start: int, floor: float) -> None:
    input_count, width = layer.shape[1] - 1, target.shape[1]
    for block in range(len(layer) // OUTPUT_BLOCK_SIZE):
        i = block * OUTPUT_BLOCK_SIZE
        a, b = splat(layer[i, input_count], _LANE_COUNT), splat(layer[i + 1, input_count], _LANE_COUNT)
        c, d = splat(layer[i + 2, input_count], _LANE_COUNT), splat(layer[i + 3, input_count], _LANE_COUNT)
        for k in range(input_count):
            x = load(source, k * _LANE_COUNT, _LANE_COUNT)
            a, b = a + x * layer[i, k], b + x * layer[i + 1, k]
            c, d = c + x * layer[i + 2, k], d + x * layer[i + 3, k]
        store(target, i * width + target_start, max(a, floor))
        store(target, (i + 1) * width + target_start, max(b, floor))
        store(target, (i + 2) * width + target_start, max(c, floor))
        store(target, (i + 3) * width + target_start, max(d, floor))


@inline
def compress_signed(values: np.ndarray, count: int) -> None:
    """In place, on the first `count` elements: a signed square root that is linear near 0.

    It limits the dynamic range of a network's inputs. `count` is a multiple of 8.
    """
    assert count % 8 == 0
    for index in range(0, count, 8):
        lanes = load(values, index, 8)
        store(values, index, lanes / math.sqrt(abs(lanes) + 1))
