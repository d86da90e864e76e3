"""Prediction of a square's line and colours from the coded leaves above it and to its left."""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec.leaves import (
    FIXED_ONE,
    LEAF_FIELD_COUNT,
    NO_LINE,
    UNIT,
    Leaf,
    Line,
    Square,
    clip_line,
    compute_direction,
    compute_orientation,
    floor_sqrt,
    get_channel,
    is_flat,
    load_leaf,
    store_leaf,
)
from mlda_engine.runtime.jit import inline, kernel

# A line predictor joins two contours that enter the square, extrapolates one, or extrapolates one that ends nearby.
JOINING, ENTERING, NEARBY = 0, 1, 2
MAX_PREDICTOR_COUNT = 4
NO_PREDICTOR, ONLY_NEARBY, ONE_ENTERING, TWO_JOINING, SEVERAL_ENTERING = range(5)
CONTEXT_COUNT = 5


class NeighbourBuffers(NamedTuple):
    """The causal neighbourhood: all the state that prediction keeps of the coded leaves."""

    column_leaves: np.ndarray  # (width, LEAF_FIELD_COUNT): the latest leaf in each column
    row_leaves: np.ndarray  # (height, LEAF_FIELD_COUNT): the latest leaf in each row
    predictors: np.ndarray  # (MAX_PREDICTOR_COUNT, LEAF_FIELD_COUNT + 1): best first; the last column is the type


def allocate_neighbour_buffers(width: int, height: int) -> NeighbourBuffers:
    shapes = (width, LEAF_FIELD_COUNT), (height, LEAF_FIELD_COUNT), (MAX_PREDICTOR_COUNT, LEAF_FIELD_COUNT + 1)
    return NeighbourBuffers(*(np.zeros(shape, np.int64) for shape in shapes))


@inline
def update_neighbours(column_leaves: np.ndarray, row_leaves: np.ndarray, leaf: Leaf) -> None:
    square = leaf.square
    for x in range(square.x, min(square.x + square.side, len(column_leaves))):
        store_leaf(column_leaves, x, leaf)
    for y in range(square.y, min(square.y + square.side, len(row_leaves))):
        store_leaf(row_leaves, y, leaf)


@kernel
def find_line_predictors(
    column_leaves: np.ndarray, row_leaves: np.ndarray, predictors: np.ndarray, square: Square
) -> tuple[int, int]:
    """Fill `predictors` for `square`; see NeighbourBuffers for shapes. Returns their count and the mode's context."""
    count = 0
    for axis in range(2):
        rows, offset = (column_leaves, square.x) if axis == 0 else (row_leaves, square.y)
        end = min(offset + 2 * square.side, len(rows))
        while offset < end:
            neighbour = load_leaf(rows, offset)
            offset = max(offset + 1, rows[offset, axis] + neighbour.square.side)
            if not is_flat(neighbour.line):
                count = _extrapolate_ends(neighbour, square, predictors, count)
    entering_count = 0
    while entering_count < count and predictors[entering_count, LEAF_FIELD_COUNT] == ENTERING:
        entering_count += 1
    for i in range(entering_count):
        for j in range(i + 1, entering_count):
            one, other = load_leaf(predictors, i), load_leaf(predictors, j)
            line = Line(one.line.x0, one.line.y0, other.line.x0, other.line.y0)
            are_distinct = abs(line.x1 - line.x0) + abs(line.y1 - line.y0) >= UNIT
            if are_distinct and one.left == other.right and one.right == other.left:
                return _insert_predictor(
                    predictors, count, Leaf(square, line, one.left, one.right, one.curvature_sign), JOINING
                ), TWO_JOINING
    return (
        count,
        SEVERAL_ENTERING
        if entering_count > 1
        else ONE_ENTERING
        if entering_count
        else ONLY_NEARBY
        if count
        else NO_PREDICTOR,
    )


@kernel
def _extrapolate_ends(neighbour: Leaf, square: Square, predictors: np.ndarray, count: int) -> int:
    """Add a predictor for each end of the line of `neighbour` that points into `square`. Returns the new count."""
    inside = clip_line(neighbour.line, neighbour.square)
    if is_flat(inside):
        return count
    along_x, along_y = compute_direction(neighbour.line)
    half = square.side * UNIT // 2
    for sign in (1, -1):
        x, y = (inside.x1, inside.y1) if sign > 0 else (inside.x0, inside.y0)
        dx, dy = sign * along_x, sign * along_y
        to_x, to_y = square.x * UNIT + half - x, square.y * UNIT + half - y
        gap = max(abs(to_x), abs(to_y)) - half
        forward_distance, lateral_distance = (
            (to_x * dx + to_y * dy) // FIXED_ONE,
            abs(to_x * dy - to_y * dx) // FIXED_ONE,
        )
        touches = gap <= UNIT // 4
        if touches or (gap <= 2 * half and forward_distance > 0 and lateral_distance <= 3 * half // 2):
            length = max(forward_distance, 0) + half
            line = Line(
                x, y, x + (dx * length + FIXED_ONE // 2) // FIXED_ONE, y + (dy * length + FIXED_ONE // 2) // FIXED_ONE
            )
            left, right = (neighbour.left, neighbour.right) if sign > 0 else (neighbour.right, neighbour.left)
            predictor = Leaf(square, line, left, right, sign * neighbour.curvature_sign)
            count = _insert_predictor(predictors, count, predictor, ENTERING if touches else NEARBY)
    return count


@kernel
def _insert_predictor(predictors: np.ndarray, count: int, predictor: Leaf, predictor_type: int) -> int:
    """Insert `predictor` in order of type, keeping at most MAX_PREDICTOR_COUNT. Returns the new count."""
    offset = count
    while offset > 0 and predictors[offset - 1, LEAF_FIELD_COUNT] > predictor_type:
        if offset < MAX_PREDICTOR_COUNT:
            for field in range(LEAF_FIELD_COUNT + 1):
                predictors[offset, field] = predictors[offset - 1, field]
        offset -= 1
    if offset < MAX_PREDICTOR_COUNT:
        store_leaf(predictors, offset, predictor)
        predictors[offset, LEAF_FIELD_COUNT] = predictor_type
    return min(count + 1, MAX_PREDICTOR_COUNT)


@inline
def _get_colour_at(leaf: Leaf, x: int, y: int) -> int:
    return leaf.left if compute_orientation(leaf.line, x, y) >= 0 else leaf.right


@kernel
def get_border_colours(column_leaves: np.ndarray, row_leaves: np.ndarray, square: Square) -> tuple[int, int]:
    """Return the colours just outside the midpoints of the left and top sides of `square`."""
    x, y = (
        min(square.x + square.side // 2, len(column_leaves) - 1),
        min(square.y + square.side // 2, len(row_leaves) - 1),
    )
    left_colour = _get_colour_at(load_leaf(row_leaves, y), square.x * UNIT, y * UNIT + UNIT // 2)
    top_colour = _get_colour_at(load_leaf(column_leaves, x), x * UNIT + UNIT // 2, square.y * UNIT)
    return left_colour if square.x else top_colour, top_colour if square.y else left_colour


@inline
def select_second_colour(first: int, other_side: int, border: tuple[int, int]) -> int:
    """Return a `border` colour that differs from the line predictor's two colours, if there is one."""
    return border[1] if border[0] in (first, other_side) else border[0]


@inline
def compute_line_step(quantiser_scale: int, side: int, left: int, right: int) -> int:
    """Return the step of a line's position in 1/16 pixel, such that length x contrast^2 x step^2 is constant."""
    contrast = 64
    for index in range(3):
        contrast += (get_channel(left, index) - get_channel(right, index)) ** 2
    return min(max(floor_sqrt(6000 * quantiser_scale // (side * contrast)), 1), side * UNIT // 2)


@inline
def compute_colour_step(quantiser_scale: int, side: int) -> int:
    return min(max(floor_sqrt(4 * quantiser_scale // (side * side)), 1), 64)


@kernel
def shift_line(predictor: Leaf, start_shift: int, end_shift: int) -> tuple[Line, int]:
    """Return the line of `predictor` with its endpoints shifted along its normal, and the new curvature sign.

    The shifts are in 1/16 pixel, positive in the direction of curvature.
    """
    line = predictor.line
    along_x, along_y = compute_direction(line)
    normal_x, normal_y, half = -along_y * predictor.curvature_sign, along_x * predictor.curvature_sign, FIXED_ONE // 2
    x0, y0 = (
        line.x0 + (start_shift * normal_x + half) // FIXED_ONE,
        line.y0 + (start_shift * normal_y + half) // FIXED_ONE,
    )
    x1, y1 = line.x1 + (end_shift * normal_x + half) // FIXED_ONE, line.y1 + (end_shift * normal_y + half) // FIXED_ONE
    return Line(x0, y0, x1, y1), predictor.curvature_sign if end_shift >= start_shift else -predictor.curvature_sign


@inline
def compute_vertex_bits(quantiser_scale: int, side: int) -> int:
    """Return the bits of a vertex index: an explicit line joins two of 2^bits evenly spaced perimeter vertices."""
    step, bits = compute_line_step(quantiser_scale, side, 0, 0x606060), 3
    while 4 * side * UNIT >> (bits + 1) >= step:
        bits += 1
    return bits


@inline
def _get_vertex(square: Square, index: int, bits: int) -> tuple[int, int]:
    size = square.side * UNIT
    perimeter_position = index * 4 * size >> bits  # clockwise from the top left corner
    x = min(perimeter_position, size) - min(max(perimeter_position - 2 * size, 0), size)
    y = min(max(perimeter_position - size, 0), size) - max(perimeter_position - 3 * size, 0)
    return square.x * UNIT + x, square.y * UNIT + y


@kernel
def join_vertices(square: Square, first: int, second: int, bits: int) -> Line:
    """Return the line between the perimeter vertices with indices `first` and `second`, of 2^`bits`."""
    (x0, y0), (x1, y1) = _get_vertex(square, first, bits), _get_vertex(square, second, bits)
    return NO_LINE if first == second else Line(x0, y0, x1, y1)


@inline
def average_colours(one: int, other: int) -> int:
    return (one & other) + (((one ^ other) & 0xFEFEFE) >> 1)


@inline
def add_colour_residual(base: int, common_residual: int, blue_residual: int, red_residual: int) -> int:
    """Return `base` plus a residual common to all channels and further residuals in blue and red, clamped."""
    colour = 0
    for index, residual in enumerate(
        (common_residual + blue_residual, common_residual, common_residual + red_residual)
    ):
        colour |= min(max(get_channel(base, index) + residual, 0), 255) << (8 * index)
    return colour
