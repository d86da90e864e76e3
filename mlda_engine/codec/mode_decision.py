"""Rate-distortion mode decision for one square: flat, an explicit line, or a predicted line."""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec import fitting, line_decision, prediction, symbols
from mlda_engine.codec.colour_decision import Region, choose_colour, write_colour
from mlda_engine.codec.estimates import GRID_SIDE, match_line_templates
from mlda_engine.codec.fitting import CoverageMoments, Endpoints, SquareMoments
from mlda_engine.codec.leaves import NO_LINE, Leaf, Square, is_flat
from mlda_engine.codec.symbols import EXPLICIT_LINE, FLAT, PREDICTED_LINE, get_symbol_cost, write_symbol
from mlda_engine.codec.workspace import Workspace, get_node_index
from mlda_engine.runtime.jit import inline, kernel

SMALL_SQUARE_LINE_COUNT = 16  # the dictionary of 8 vertices


class LeafCandidate(NamedTuple):
    leaf: Leaf
    cost: float
    symbol_count: int


class SquareState(NamedTuple):
    square: Square
    moments: SquareMoments
    stream: int  # of the mode symbol
    predictor_count: int
    border: tuple[int, int]


@inline
def choose_leaf(workspace: Workspace, square: Square, best_symbols: np.ndarray) -> tuple[LeafCandidate, int]:
    """Return the best leaf found and the stream of its mode symbol. Its symbols are left in `best_symbols`."""
    column_leaves, row_leaves, predictors = workspace.neighbours
    predictor_count = context = 0
    if square.side > 1:
        predictor_count, context = prediction.find_line_predictors(column_leaves, row_leaves, predictors, square)
    state = SquareState(
        square=square,
        moments=fitting.compute_square_moments(workspace.table, square),
        stream=symbols.get_node_stream(context, square.side),
        predictor_count=predictor_count,
        border=prediction.get_border_colours(column_leaves, row_leaves, square),
    )
    best = _code_flat_leaf(workspace, state, best_symbols)
    if square.side == 1:
        return best, state.stream
    min_rate_cost = np.inf
    for mode in range(EXPLICIT_LINE, PREDICTED_LINE + predictor_count):
        min_rate_cost = min(min_rate_cost, _estimate_rate_cost(workspace, state, mode))
    min_flat_error = 1.0 if predictor_count else max(workspace.rules.min_error_ratio * min_rate_cost, 1.0)
    max_cost = min(best.cost, workspace.split_estimates[get_node_index(square)])
    if min_rate_cost < max_cost and fitting.compute_flat_error(state.moments) >= min_flat_error:
        best = _choose_wedgelet(workspace, state, best, best_symbols, min_rate_cost)
    return best, state.stream


@inline
def _estimate_rate_cost(workspace: Workspace, state: SquareState, mode: int) -> float:
    """Return an optimistic rate cost of a wedgelet in `mode`."""
    bits = workspace.rules.min_wedgelet_bits
    if mode == EXPLICIT_LINE:
        bits += 2 * prediction.compute_vertex_bits(workspace.quantiser_scale, state.square.side)
    return get_symbol_cost(workspace.rate_costs, state.stream, mode) + bits * workspace.bit_weight


@kernel
def _choose_wedgelet(
    workspace: Workspace, state: SquareState, best: LeafCandidate, best_symbols: np.ndarray, min_rate_cost: float
) -> LeafCandidate:
    """Return the best of `best` and of the wedgelets whose estimated cost is below its cost and the split's."""
    square, node, rules = state.square, get_node_index(state.square), workspace.rules
    fit, split_estimate = workspace.fits[node], workspace.split_estimates[node]
    flat_error = fitting.compute_flat_error(state.moments)
    if fit[4] == 0:
        lines = workspace.initial_lines[:SMALL_SQUARE_LINE_COUNT]
        if square.side >= GRID_SIDE:
            index, reduction = match_line_templates(workspace, square, state.moments)
            if flat_error - rules.max_template_gain * reduction + min_rate_cost > split_estimate:
                return best
            lines = workspace.initial_lines
            if square.side <= rules.max_template_side:
                lines = lines[index : index + 1]
        line, reduction = fitting.fit_line(workspace.planes, workspace.table, square, lines, workspace.edge_ramp_width)
        fit[0], fit[1], fit[2], fit[3] = line
        fit[4] = 1 + reduction
    target = np.float64(fit[0]), np.float64(fit[1]), np.float64(fit[2]), np.float64(fit[3])
    min_error = flat_error - (fit[4] - 1.0)
    for mode in range(PREDICTED_LINE + state.predictor_count - 1, EXPLICIT_LINE - 1, -1):
        if min_error + _estimate_rate_cost(workspace, state, mode) < min(best.cost, split_estimate):
            candidate = _code_wedgelet(workspace, state, mode, target)
            if candidate.cost < best.cost:
                best = candidate
                for offset in range(candidate.symbol_count):
                    best_symbols[offset] = workspace.candidate_symbols[offset]
    return best


@inline
def _code_flat_leaf(workspace: Workspace, state: SquareState, buffer: np.ndarray) -> LeafCandidate:
    square, moments = state.square, state.moments
    predicted = symbols.predict_colours(FLAT, workspace.neighbours.predictors, 0, state.border)[0]
    colour = choose_colour(
        workspace, predicted, Region(square.side, moments.area, fitting.compute_mean_colour(moments))
    )
    offset, cost = 0, colour.rate_cost
    if square.side > 1:
        offset = write_symbol(buffer, 0, state.stream, FLAT)
        cost += get_symbol_cost(workspace.rate_costs, state.stream, FLAT)
    offset = write_colour(buffer, offset, colour, predicted, workspace.channels)
    no_coverage = CoverageMoments(0.0, 0.0, (0.0, 0.0, 0.0))
    cost += fitting.compute_squared_error(moments, no_coverage, colour.value, colour.value)
    return LeafCandidate(leaf=Leaf(square, NO_LINE, colour.value, colour.value, 1), cost=cost, symbol_count=offset)


@inline
def _code_wedgelet(workspace: Workspace, state: SquareState, mode: int, target: Endpoints) -> LeafCandidate:
    """Code the line `target` in `mode`, and its two colours, into `candidate_symbols`."""
    square, moments, buffer = state.square, state.moments, workspace.candidate_symbols
    offset = write_symbol(buffer, 0, state.stream, mode)
    if mode == EXPLICIT_LINE:
        coded = line_decision.code_explicit_line(workspace, offset, square, target)
    else:
        coded = line_decision.code_predicted_line(workspace, offset, square, moments, mode - PREDICTED_LINE, target)
    line, curvature_sign, offset = coded
    if is_flat(line):
        return LeafCandidate(leaf=Leaf(square, line, 0, 0, 1), cost=np.inf, symbol_count=0)
    coverage = line_decision.measure_coverage(workspace, square, line)
    predictions = symbols.predict_colours(mode, workspace.neighbours.predictors, state.predictor_count, state.border)
    fitted_colours = fitting.fit_side_colours(moments, coverage)
    areas = coverage.squared, moments.area - 2 * coverage.area + coverage.squared
    left = right = 0
    for index in range(2):
        colour = choose_colour(workspace, predictions[index], Region(square.side, areas[index], fitted_colours[index]))
        offset = write_colour(buffer, offset, colour, predictions[index], workspace.channels)
        left, right = right, colour.value
    cost = fitting.compute_squared_error(moments, coverage, left, right)
    for index in range(offset):
        cost += workspace.rate_costs[buffer[index]]
    return LeafCandidate(leaf=Leaf(square, line, left, right, curvature_sign), cost=cost, symbol_count=offset)
