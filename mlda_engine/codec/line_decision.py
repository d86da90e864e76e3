"""Quantisation of a fitted line: as two perimeter vertices, or as shifts from a line predictor."""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.codec import fitting, prediction, symbols
from mlda_engine.codec.fitting import CoverageMoments, Endpoints, SquareMoments, round_half_up, to_tile_endpoints
from mlda_engine.codec.leaves import LEAF_FIELD_COUNT, TILE_SIDE, UNIT, Line, Square, clip_line, load_leaf
from mlda_engine.codec.symbols import get_signed_cost, write_bits, write_signed
from mlda_engine.codec.workspace import Workspace
from mlda_engine.runtime.jit import inline

RECOLOURING_BITS = 6  # the assumed rate of replacing a predictor's colours
DESCENT_MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, -1), (-1, 1))  # of the start and end shifts, in steps


class CodedLine(NamedTuple):
    line: Line
    curvature_sign: int
    offset: int  # in `candidate_symbols`, after the line's symbols


@inline
def code_explicit_line(workspace: Workspace, offset: int, square: Square, target: Endpoints) -> CodedLine:
    """Write the perimeter vertices nearest to the line `target` at `offset` in `candidate_symbols`."""
    x, y = UNIT * (square.x - square.x % TILE_SIDE), UNIT * (square.y - square.y % TILE_SIDE)
    x0, y0, x1, y1 = round(UNIT * target[0]), round(UNIT * target[1]), round(UNIT * target[2]), round(UNIT * target[3])
    endpoints = to_tile_endpoints(clip_line(Line(x + x0, y + y0, x + x1, y + y1), square), square)
    bits = prediction.compute_vertex_bits(workspace.quantiser_scale, square.side)
    first = _find_nearest_vertex(square, endpoints[0], endpoints[1], bits)
    second = _find_nearest_vertex(square, endpoints[2], endpoints[3], bits)
    offset = write_bits(workspace.candidate_symbols, offset, first | second << bits, 2 * bits)
    return CodedLine(prediction.join_vertices(square, first, second, bits), 1, offset)


@inline
def code_predicted_line(
    workspace: Workspace, offset: int, square: Square, moments: SquareMoments, index: int, target: Endpoints
) -> CodedLine:
    """Write the best shifts of predictor `index` at `offset` in `candidate_symbols`.

    The search tries zero, the shifts nearest to the line `target`, its end shift alone, and then DESCENT_MOVES.
    """
    predictors, rate_costs = workspace.neighbours.predictors, workspace.rate_costs
    predictor, stream = load_leaf(predictors, index), symbols.LINE_SHIFT + 2 * predictors[index, LEAF_FIELD_COUNT]
    step = prediction.compute_line_step(workspace.quantiser_scale, square.side, predictor.left, predictor.right)
    exact = _compute_endpoint_shifts(to_tile_endpoints(predictor.line, square), predictor.curvature_sign, target)
    if not abs(exact[0]) + abs(exact[1]) < 2 * square.side:
        exact = 0.0, 0.0
    nearest = round_half_up(exact[0] * UNIT / step), round_half_up(exact[1] * UNIT / step)
    recoloured_cost = fitting.compute_flat_error(moments) + RECOLOURING_BITS * workspace.bit_weight
    best, min_cost = (0, 0), np.inf
    for move in range(3 + len(DESCENT_MOVES)):
        if move < 3:
            start, end = ((0, 0), nearest, (0, nearest[1]))[move]
        else:
            start, end = best[0] + DESCENT_MOVES[move - 3][0], best[1] + DESCENT_MOVES[move - 3][1]
        cost = get_signed_cost(rate_costs, stream, start) + get_signed_cost(rate_costs, stream + 1, end)
        if cost < min_cost and (move == 0 or (start, end) != best):
            line = prediction.shift_line(predictor, step * start, step * end)[0]
            coverage = measure_coverage(workspace, square, line)
            error = fitting.compute_squared_error(moments, coverage, predictor.left, predictor.right)
            cost += min(error, recoloured_cost - fitting.fit_colour_contrast(moments, coverage)[1])
            if cost < min_cost:
                best, min_cost = (start, end), cost
    offset = write_signed(workspace.candidate_symbols, offset, stream, best[0])
    offset = write_signed(workspace.candidate_symbols, offset, stream + 1, best[1])
    line, curvature_sign = prediction.shift_line(predictor, step * best[0], step * best[1])
    return CodedLine(line, curvature_sign, offset)


@inline
def measure_coverage(workspace: Workspace, square: Square, line: Line) -> CoverageMoments:
    endpoints, ramp_width = to_tile_endpoints(line, square), workspace.edge_ramp_width
    return fitting.compute_coverage_moments(workspace.planes, workspace.table, square, endpoints, ramp_width)


@inline
def _compute_endpoint_shifts(predictor: Endpoints, curvature_sign: int, target: Endpoints) -> tuple[float, float]:
    """Return the normal offsets in pixels from the ends of `predictor` to `target`; NaN if nearly perpendicular."""
    dx, dy = predictor[2] - predictor[0], predictor[3] - predictor[1]
    target_dx, target_dy = target[2] - target[0], target[3] - target[1]
    alignment = curvature_sign * (dx * target_dx + dy * target_dy) / math.hypot(dx, dy)
    if abs(alignment) < 0.3 * math.hypot(target_dx, target_dy):
        return np.nan, np.nan
    start_shift = target_dy * (predictor[0] - target[0]) - target_dx * (predictor[1] - target[1])
    end_shift = target_dy * (predictor[2] - target[0]) - target_dx * (predictor[3] - target[1])
    return start_shift / alignment, end_shift / alignment


@inline
def _find_nearest_vertex(square: Square, x: float, y: float, bits: int) -> int:
    """Return the index of the perimeter vertex nearest to (`x`, `y`), in pixels from the tile's corner."""
    x, y = (x - square.x % TILE_SIDE) / square.side, (y - square.y % TILE_SIDE) / square.side
    perimeter_position = x + y if x >= y else 4 - x - y
    return round_half_up(perimeter_position / 4 * (1 << bits)) % (1 << bits)
