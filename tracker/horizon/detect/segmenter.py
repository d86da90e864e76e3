"""A small U-Net that gives each cell the probability that it lies above the horizon, from the whole frame.

The verifier sees a strip along one line, so a river or a strip of cloud can mislead it. The two are trained apart,
and their errors differ enough that the product of their odds is more reliable than either.
"""

import math
from typing import Any

import numpy as np

from mlda_engine.runtime.gathers import load_columns
from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.simd import aligned_zeros, load, reduce_sum, splat, store
from mlda_engine.types import Vector
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.convolution import FIRST_ACTIVATION, TAP_WIDTH, Layer, build_topology, run_layers
from tracker.horizon.detect.network import compute_probabilities
from tracker.horizon.preprocess import cells as cell
from tracker.horizon.preprocess.cells import CELL_COUNT, CELL_SIDE, GRID_SIDE, PRIOR_FEATURE_COUNT
from tracker.horizon.preprocess.planes import LUMA, PLANE_SIZE
from tracker.horizon.projection import SIDE, ProjectionTable

# A cell's input channels are the priors' features, these, and then the luma of its pixels relative to their mean.
WEIGHT, ORIENTATION_COS2, ORIENTATION_SIN2, COLOUR_GRADIENT, EDGE_STRENGTH = range(PRIOR_FEATURE_COUNT, TAP_WIDTH)
CHANNEL_COUNT = TAP_WIDTH + CELL_SIDE**2
LAYERS = (
    Layer(GRID_SIDE, CHANNEL_COUNT, {}),
    Layer(32, 16, {0: 1}),
    Layer(16, 32, {1: 2}),
    Layer(8, 48, {2: 2}),
    Layer(8, 32, {3: 3}),
    Layer(4, 48, {4: 2}),
    Layer(4, 32, {5: 3}),
    Layer(4, 32, {6: 3}),
    Layer(4, 32, {7: 3}),
    Layer(8, 16, {4: 3, 8: 2}),
    Layer(16, 16, {2: 1, 9: 1}),
    Layer(16, 16, {10: 1}),  # the first four channels are the logits of a position's 2 x 2 cells
)
TOPOLOGY = build_topology(LAYERS)
INPUTS = slice(TAP_WIDTH, TAP_WIDTH + CELL_COUNT * CHANNEL_COUNT)  # of the activations
_ROWS, _COLUMNS = np.divmod(np.arange(CELL_COUNT), GRID_SIDE)
_POSITIONS = _ROWS // 2 * LAYERS[-1].side + _COLUMNS // 2
LOGIT_INDICES = (
    TOPOLOGY.layers[-1, FIRST_ACTIVATION] + _POSITIONS * LAYERS[-1].channel_count + _ROWS % 2 * 2 + _COLUMNS % 2
)

AGREEMENT_WEIGHT_COUNT = 3  # of the log agreement on the sky side, of that on the ground side, and a bias
# Each side also counts this many cells of this probability, so that a sliver of sky is weak evidence for a line.
PRIOR_CELL_COUNT, PRIOR_PROBABILITY = 10.0, 0.1
MIN_CELL_DISTANCE_WPX = 2.0
MAX_GROUND_DISTANCE_WPX = 14.0  # below the edge of a cloud bank, only the nearest cells are sky
MAX_INPUT = 127 / 120


class Segmenter:
    """Buffers that each frame overwrites."""

    def __init__(self, generator: CandidateGenerator) -> None:
        self._generator = generator
        self._activations = aligned_zeros((TOPOLOGY.activation_count,), np.float32)
        self.probabilities = np.zeros(CELL_COUNT, np.float32)

    def extract_inputs(self) -> np.ndarray:
        """Return the preprocessed frame's input layer, (CELL_COUNT * CHANNEL_COUNT,), within ±MAX_INPUT."""
        generator, inputs = self._generator, self._activations[INPUTS]
        _extract_inputs(generator.working_image.planes, generator.cells, generator.features, inputs)
        return inputs

    def segment_frame(self, weights: np.ndarray) -> None:
        """Fill `probabilities` for the preprocessed frame."""
        self.extract_inputs()
        run_layers(TOPOLOGY.layers, TOPOLOGY.taps, weights, self._activations)
        self.probabilities[:] = compute_probabilities(self._activations[LOGIT_INDICES])

    def compute_log_odds(self, agreement_weights: np.ndarray, gravity: Vector) -> float:
        """Return the segmented frame's evidence for the line of `gravity`, to be added to the verifier's log odds."""
        generator, (sky_weight, ground_weight, bias) = self._generator, agreement_weights.tolist()
        sky, ground = measure_agreement(generator.projection, generator.cells, self.probabilities, gravity)
        return sky_weight * math.log(sky) + ground_weight * math.log(ground) + bias


@kernel
def measure_agreement(
    projection: ProjectionTable, cells: np.ndarray, probabilities: np.ndarray, gravity: Vector
) -> tuple[float, float]:
    """Return the mean probability of sky on the line's sky side, and that of ground just below it."""
    sky_count = ground_count = PRIOR_CELL_COUNT
    sky = ground = PRIOR_CELL_COUNT * PRIOR_PROBABILITY
    for i in range(CELL_COUNT):
        distance_wpx, weight = cell.compute_cell_distance(projection, i, gravity), cells[cell.WEIGHT, i]
        if distance_wpx < -MIN_CELL_DISTANCE_WPX:
            sky, sky_count = sky + weight * probabilities[i], sky_count + weight
        elif MIN_CELL_DISTANCE_WPX < distance_wpx < MAX_GROUND_DISTANCE_WPX:
            ground, ground_count = ground + weight * (1 - probabilities[i]), ground_count + weight
    return sky / sky_count, ground / ground_count


@kernel
def _extract_inputs(planes: np.ndarray, cells: np.ndarray, features: np.ndarray, inputs: np.ndarray) -> None:
    """Fill `inputs` (CELL_COUNT * CHANNEL_COUNT,). A masked cell is zero, as the padding is."""
    tile = np.empty((TAP_WIDTH, TAP_WIDTH), np.float32)  # channels by cells, to be transposed
    for first in range(0, CELL_COUNT, TAP_WIDTH):
        weight, gradient = _load_row(cells, cell.WEIGHT, first), _load_row(cells, cell.GRADIENT, first)
        for k in range(PRIOR_FEATURE_COUNT):
            value, is_chromaticity = (
                _load_row(features, k, first),
                cell.RELATIVE_LUMA < k < cell.RELATIVE_HIGH_FREQUENCY,
            )
            store(tile, k * TAP_WIDTH, value * 2 / math.sqrt(abs(value) * 6 + 1) if is_chromaticity else value)
        colour = _load_row(cells, cell.COLOUR_GRADIENT, first)
        store(tile, WEIGHT * TAP_WIDTH, weight)
        store(tile, ORIENTATION_COS2 * TAP_WIDTH, _load_row(cells, cell.ORIENTATION_COS2, first) / (gradient + 0.5))
        store(tile, ORIENTATION_SIN2 * TAP_WIDTH, _load_row(cells, cell.ORIENTATION_SIN2, first) / (gradient + 0.5))
        store(tile, COLOUR_GRADIENT * TAP_WIDTH, (colour - gradient * 0.5) / (colour + gradient * 0.5 + 1))
        store(tile, EDGE_STRENGTH * TAP_WIDTH, _load_row(cells, cell.EDGE_STRENGTH, first) / 30)
        for k, channels in enumerate(load_columns(tile, 0, TAP_WIDTH)):
            store(inputs, (first + k) * CHANNEL_COUNT, channels)
    for i in range(CELL_COUNT):
        start, cell_weight = i * CHANNEL_COUNT, cells[cell.WEIGHT, i]
        store(inputs, start, min(max(load(inputs, start, TAP_WIDTH), -MAX_INPUT), MAX_INPUT) * f32(cell_weight > 0))
        corner, sums = LUMA * PLANE_SIZE + (i // GRID_SIDE * SIDE + i % GRID_SIDE) * CELL_SIDE, splat(f32(0), CELL_SIDE)
        for row in range(CELL_SIDE):
            sums += load(planes, corner + row * SIDE, CELL_SIDE)
        mean = max(reduce_sum(sums) * f32(1 / CELL_SIDE**2), f32(0))
        for row in range(CELL_SIDE):
            contrast = load(planes, corner + row * SIDE, CELL_SIDE) - mean
            compressed = contrast * cell_weight / (abs(contrast) + (f32(0.04) * mean + f32(2)))
            store(inputs, start + TAP_WIDTH + row * CELL_SIDE, compressed)


@inline
def _load_row(rows: np.ndarray, row: int, first_cell: int) -> Any:
    return load(rows, row * CELL_COUNT + first_cell, TAP_WIDTH)
