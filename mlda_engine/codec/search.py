"""The encoder's search of one tile: each square's best leaf against its four children, in coding order.

A leaf's rate depends on the preceding leaves, so this pruning is greedy, whereas `Wedgelets.prune` is optimal.
"""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec.estimates import estimate_split_costs
from mlda_engine.codec.fitting import disable_reference_counting
from mlda_engine.codec.leaves import LEAF_FIELD_COUNT, LEVEL_COUNT, TILE_SIDE, Square, get_child, load_leaf, store_leaf
from mlda_engine.codec.mode_decision import choose_leaf
from mlda_engine.codec.prediction import update_neighbours
from mlda_engine.codec.symbols import SPLIT, get_symbol_cost, write_symbol
from mlda_engine.codec.workspace import MAX_LEAF_SYMBOL_COUNT, Workspace
from mlda_engine.runtime.jit import kernel

SYMBOL_START, FIRST_LEAF, LEAF_SYMBOL_COUNT, NEXT_CHILD = range(4)


class SearchBuffers(NamedTuple):
    """The output of `search_tile`, and its stack, which has a row for each open square from the root down."""

    symbols: np.ndarray
    leaves: np.ndarray
    open_leaves: np.ndarray  # each square's best leaf
    open_symbols: np.ndarray  # that leaf's symbols
    leaf_costs: np.ndarray
    split_costs: np.ndarray  # of the split symbol and the children so far
    states: np.ndarray  # columns SYMBOL_START to NEXT_CHILD


def allocate_search_buffers() -> SearchBuffers:
    return SearchBuffers(
        symbols=np.empty(TILE_SIDE**2 * MAX_LEAF_SYMBOL_COUNT, np.uint16),
        leaves=np.empty((TILE_SIDE**2, LEAF_FIELD_COUNT), np.int64),
        open_leaves=np.empty((LEVEL_COUNT, LEAF_FIELD_COUNT), np.int64),
        open_symbols=np.empty((LEVEL_COUNT, MAX_LEAF_SYMBOL_COUNT), np.uint16),
        leaf_costs=np.empty(LEVEL_COUNT),
        split_costs=np.empty(LEVEL_COUNT),
        states=np.empty((LEVEL_COUNT, 4), np.int64),
    )


@disable_reference_counting
@kernel
def search_tile(workspace: Workspace, tile: Square, buffers: SearchBuffers) -> tuple[int, int]:
    """Fill `buffers.symbols` and `buffers.leaves`, and return the symbol and leaf counts."""
    column_leaves, row_leaves, _ = workspace.neighbours
    symbols, leaves, open_leaves, open_symbols, leaf_costs, split_costs, states = buffers
    estimate_split_costs(workspace)
    min_child_cost = workspace.rules.min_child_bits * workspace.bit_weight
    depth, square, offset, leaf_count = 0, tile, 0, 0
    while depth >= 0:
        candidate, stream = choose_leaf(workspace, square, open_symbols[depth])
        store_leaf(open_leaves, depth, candidate.leaf)
        states[depth, SYMBOL_START], states[depth, FIRST_LEAF] = offset, leaf_count
        states[depth, LEAF_SYMBOL_COUNT], states[depth, NEXT_CHILD] = candidate.symbol_count, 0
        leaf_costs[depth] = candidate.cost
        split_costs[depth] = get_symbol_cost(workspace.rate_costs, stream, SPLIT) if square.side > 1 else np.inf
        offset = write_symbol(symbols, offset, stream, SPLIT)
        while depth >= 0:
            leaf, quadrant = load_leaf(open_leaves, depth), states[depth, NEXT_CHILD]
            remaining_cost = (4 - quadrant) * min_child_cost
            if split_costs[depth] + remaining_cost >= leaf_costs[depth]:
                offset, leaf_count = states[depth, SYMBOL_START], states[depth, FIRST_LEAF]
                for index in range(states[depth, LEAF_SYMBOL_COUNT]):
                    symbols[offset + index] = open_symbols[depth, index]
                store_leaf(leaves, leaf_count, leaf)
                update_neighbours(column_leaves, row_leaves, leaf)
                offset, leaf_count = offset + states[depth, LEAF_SYMBOL_COUNT], leaf_count + 1
                cost = leaf_costs[depth]
            elif quadrant < 4:
                square, states[depth, NEXT_CHILD] = get_child(leaf.square, quadrant), quadrant + 1
                if square.x < len(column_leaves) and square.y < len(row_leaves):
                    depth += 1
                    break
                continue
            else:
                cost = split_costs[depth]
            depth -= 1
            if depth >= 0:
                split_costs[depth] += cost
    return offset, leaf_count
