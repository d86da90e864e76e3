"""The parameters and buffers of the encoder's search of one tile."""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec.leaves import TILE_SIDE, Square
from mlda_engine.codec.prediction import NeighbourBuffers
from mlda_engine.runtime.jit import inline

MAX_LEAF_SYMBOL_COUNT = 128
NODE_COUNT = TILE_SIDE * TILE_SIDE // 3  # the squares of a tile that are larger than one pixel


class PruningRules(NamedTuple):
    """The assumptions under which the search skips a candidate without coding it."""

    flat_leaf_bits: float  # the typical cost of a flat leaf, in `split_estimates`
    min_child_bits: float  # the minimum cost of each child that is not yet searched
    min_wedgelet_bits: float  # the minimum rate of a wedgelet's colours and shifts
    min_error_ratio: float  # of a square's flat error to the rate cost of an explicit line, if it has no predictor
    max_template_gain: float  # of a fitted line's error reduction over that of the best line template
    max_template_side: int  # up to this side, only the best template's line is refined


class Workspace(NamedTuple):
    """Every cost is in squared error summed over three channels, so a rate cost is `bit_weight` x bits."""

    quantiser_scale: int
    channels: int
    edge_ramp_width: int  # in 1/16 pixel
    bit_weight: float  # the Lagrange multiplier: squared error per bit
    rules: PruningRules
    rate_costs: np.ndarray  # (STREAM_COUNT * TOKEN_COUNT,): of each symbol
    palette: np.ndarray  # (n,) 0xRRGGBB
    neighbours: NeighbourBuffers
    planes: np.ndarray  # (3, h, w + LANE_COUNT): the tile's pixels
    table: np.ndarray  # (h + 1, w + 1, 4): the summed-area table of `planes`
    split_estimates: np.ndarray  # (NODE_COUNT,): the estimated cost of each square's four children
    fits: np.ndarray  # (NODE_COUNT, 5): each square's best line and 1 + its error reduction, or 0; kept across passes
    initial_lines: np.ndarray  # (n, 4) in a unit square
    line_templates: np.ndarray  # (cells, n): see `build_line_templates`
    projections: np.ndarray  # (3, n) scratch buffer of `match_line_templates`
    candidate_symbols: np.ndarray  # (MAX_LEAF_SYMBOL_COUNT,) scratch buffer


@inline
def get_node_index(square: Square) -> int:
    """Return the index of `square` among its tile's nodes, which are ordered by level and then row by row."""
    column_count = TILE_SIDE // square.side
    row, column = square.y % TILE_SIDE * column_count // TILE_SIDE, square.x % TILE_SIDE * column_count // TILE_SIDE
    return column_count * column_count // 3 + row * column_count + column
