"""Inference for a convolutional network. Each layer gathers its inputs through a table of indices.

Padding, strides, upsampling and skip connections differ in that table alone, so one kernel runs them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.jit import f32, kernel
from mlda_engine.runtime.simd import NATIVE_LANE_COUNT, load, store

TAP_WIDTH = 16  # a tap is this many consecutive channels of one position; channel counts are multiples of it
POSITION_BLOCK_SIZE = 4  # a layer's position count is a multiple of this
LANE_COUNT = 2 * NATIVE_LANE_COUNT  # so a block of positions takes 8 registers
# The columns of `Topology.layers`: three counts, then the first index in `taps`, the weights and the activations.
POSITION_COUNT, WIDTH, TAP_COUNT, FIRST_TAP, FIRST_WEIGHT, FIRST_ACTIVATION = range(6)


class Layer(NamedTuple):
    side: int  # of its square grid of positions
    channel_count: int
    sources: dict[int, int]  # the side of its window on each earlier layer, by index; layer 0 is the input


class Topology(NamedTuple):
    """The activations are one flat array: TAP_WIDTH zeros as padding, then each layer's (positions, channels)."""

    # A row for each layer after the input. Its weights are (taps * TAP_WIDTH + 1, channels), with the bias last.
    layers: np.ndarray
    taps: np.ndarray  # for each layer, position and tap: an index into the activations
    weight_count: int
    activation_count: int


def build_topology(layers: Sequence[Layer]) -> Topology:
    starts = np.cumsum([TAP_WIDTH, *(layer.side**2 * layer.channel_count for layer in layers)]).tolist()
    rows, tables, tap_count, weight_count = [], [], 0, 0
    for (side, channel_count, sources), start in zip(layers[1:], starts[1:], strict=False):
        table = np.hstack([_build_taps(side, layers[i], starts[i], window) for i, window in sources.items()])
        rows.append((side**2, channel_count, table.shape[1], tap_count, weight_count, start))
        tables.append(table.ravel())
        tap_count += table.size
        weight_count += (table.shape[1] * TAP_WIDTH + 1) * channel_count
    return Topology(np.array(rows), np.concatenate(tables).astype(np.uint32), weight_count, starts[-1])


def _build_taps(side: int, source: Layer, source_start: int, window: int) -> np.ndarray:
    """Return (side², taps): the `window` x `window` positions of `source` that are nearest to each position."""
    centres = (np.arange(side) + 0.5) * source.side / side
    indices = np.floor(centres - window / 2 + 0.5).astype(int)[:, None] + np.arange(window)
    y, x = indices[:, None, :, None, None], indices[None, :, None, :, None]
    taps = source_start + (y * source.side + x) * source.channel_count + np.arange(0, source.channel_count, TAP_WIDTH)
    is_inside = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < source.side)
    return (taps * is_inside).reshape(side**2, -1)


@kernel
def run_layers(layers: np.ndarray, taps: np.ndarray, weights: np.ndarray, activations: np.ndarray) -> None:
    """Fill `activations` from its input layer. All layers but the last have a ReLU. See `Topology`."""
    for index in range(len(layers)):
        position_count, width, tap_count = layers[index, POSITION_COUNT], layers[index, WIDTH], layers[index, TAP_COUNT]
        floor = f32(0) if index + 1 < len(layers) else f32(-np.inf)
        for channel in range(0, width, LANE_COUNT):
            for position in range(0, position_count, POSITION_BLOCK_SIZE):
                first_tap, row = layers[index, FIRST_TAP] + position * tap_count, layers[index, FIRST_WEIGHT] + channel
                a = b = c = d = load(weights, row + tap_count * TAP_WIDTH * width, LANE_COUNT)
                for tap in range(first_tap, first_tap + tap_count):
                    i, j = taps[np.uint64(tap)], taps[np.uint64(tap + tap_count)]
                    k, m = taps[np.uint64(tap + 2 * tap_count)], taps[np.uint64(tap + 3 * tap_count)]
                    for lane in range(np.uint64(TAP_WIDTH)):
                        w = load(weights, row, LANE_COUNT)
                        a, b = a + w * activations[i + lane], b + w * activations[j + lane]
                        c, d = c + w * activations[k + lane], d + w * activations[m + lane]
                        row += width
                target = layers[index, FIRST_ACTIVATION] + position * width + channel
                store(activations, target, max(a, floor))
                store(activations, target + width, max(b, floor))
                store(activations, target + 2 * width, max(c, floor))
                store(activations, target + 3 * width, max(d, floor))
