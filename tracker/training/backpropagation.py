"""Gradients of a convolutional network, for one example at a time so that its activations stay in the cache."""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import load, splat, store
from tracker.horizon.detect.convolution import POSITION_BLOCK_SIZE, TAP_WIDTH


@kernel
def backpropagate(
    layers: np.ndarray,
    taps: np.ndarray,
    transposed_weights: np.ndarray,
    activations: np.ndarray,
    gradient: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    """Add to `weight_gradient`. `gradient` is laid out as `activations`, and is zero but for the last layer.

    `transposed_weights` has each layer's weights as (taps, channels, TAP_WIDTH), at the same first index.
    """
    for index in range(len(layers) - 1, -1, -1):
        position_count, width, tap_count, first_tap, first_weight, start = layers[index]
        table = taps[first_tap : first_tap + position_count * tap_count].reshape(position_count, tap_count)
        outputs = gradient[start : start + position_count * width]
        if index + 1 < len(layers):
            values = activations[start : start + len(outputs)]
            for i in range(len(outputs)):
                outputs[i] = outputs[i] if values[i] > 0 else f32(0)
        _add_weight_gradient(table, activations, outputs, width, weight_gradient[first_weight:])
        if index:
            _add_input_gradient(table, transposed_weights[first_weight:], outputs, width, gradient)


@inline
def _add_weight_gradient(
    table: np.ndarray, activations: np.ndarray, outputs: np.ndarray, width: int, weight_gradient: np.ndarray
) -> None:
    zero = splat(f32(0), TAP_WIDTH)
    for channel in range(0, width, TAP_WIDTH):
        for row in range(0, table.shape[1] * TAP_WIDTH, 4):
            a = b = c = d = zero
            for position in range(len(table)):
                i = table[position, np.uint64(row // TAP_WIDTH)] + np.uint64(row % TAP_WIDTH)
                g = load(outputs, position * width + channel, TAP_WIDTH)
                a, b = a + g * activations[i], b + g * activations[i + np.uint64(1)]
                c, d = c + g * activations[i + np.uint64(2)], d + g * activations[i + np.uint64(3)]
            for k, summed in enumerate((a, b, c, d)):
                _accumulate(weight_gradient, (row + k) * width + channel, summed)
        bias = zero
        for position in range(len(table)):
            bias += load(outputs, position * width + channel, TAP_WIDTH)
        _accumulate(weight_gradient, table.shape[1] * TAP_WIDTH * width + channel, bias)


@inline
def _add_input_gradient(
    table: np.ndarray, transposed_weights: np.ndarray, outputs: np.ndarray, width: int, gradient: np.ndarray
) -> None:
    for position in range(0, len(table), POSITION_BLOCK_SIZE):
        for tap in range(table.shape[1]):
            a = b = c = d = splat(f32(0), TAP_WIDTH)
            for channel in range(width):
                w, i = (
                    load(transposed_weights, (tap * width + channel) * TAP_WIDTH, TAP_WIDTH),
                    position * width + channel,
                )
                a, b = a + w * outputs[np.uint64(i)], b + w * outputs[np.uint64(i + width)]
                c, d = c + w * outputs[np.uint64(i + 2 * width)], d + w * outputs[np.uint64(i + 3 * width)]
            for k, summed in enumerate((a, b, c, d)):
                _accumulate(gradient, table[position + k, tap], summed)


@inline
def _accumulate(array: np.ndarray, index: int, values: np.ndarray) -> None:
    store(array, index, load(array, index, TAP_WIDTH) + values)
