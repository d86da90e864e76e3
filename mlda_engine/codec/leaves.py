"""The codec's leaves: a square, a line through it, and a colour on either side."""

import math
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.jit import inline, kernel

UNIT = 16  # line coordinates are in sixteenths of a pixel, from the image's top left corner
TILE_SIDE = 256  # the side of each quadtree's root
LEVEL_COUNT = 9  # from a tile down to one pixel
FIXED_ONE = 1 << 16


class Square(NamedTuple):
    x: int
    y: int
    side: int


class Line(NamedTuple):
    """The line through two points, in 1/16 pixel, which may lie outside the square."""

    x0: int
    y0: int
    x1: int
    y1: int


class Leaf(NamedTuple):
    square: Square
    line: Line  # NO_LINE in a flat leaf
    left: int  # the colour on the left of the directed line, as 0xRRGGBB
    right: int
    curvature_sign: int  # of the contour: 1 or -1


NO_LINE = Line(0, 0, 0, 0)
LEAF_FIELD_COUNT = 10


@inline
def load_leaf(rows: np.ndarray, i: int) -> Leaf:
    square = Square(rows[i, 0], rows[i, 1], rows[i, 2])
    return Leaf(square, Line(rows[i, 3], rows[i, 4], rows[i, 5], rows[i, 6]), rows[i, 7], rows[i, 8], rows[i, 9])


@inline
def store_leaf(rows: np.ndarray, i: int, leaf: Leaf) -> None:
    rows[i, 0], rows[i, 1], rows[i, 2] = leaf.square
    rows[i, 3], rows[i, 4], rows[i, 5], rows[i, 6] = leaf.line
    rows[i, 7], rows[i, 8], rows[i, 9] = leaf.left, leaf.right, leaf.curvature_sign


@inline
def get_child(square: Square, quadrant: int) -> Square:
    half = square.side // 2
    return Square(square.x + half * (quadrant & 1), square.y + half * (quadrant >> 1), half)


@inline
def is_flat(line: Line) -> bool:
    return line.x0 == line.x1 and line.y0 == line.y1


@inline
def get_channel(colour: int, index: int) -> int:
    return (colour >> (8 * index)) & 255


@inline
def floor_sqrt(value: int) -> int:
    return int(math.sqrt(value))  # IEEE 754 rounds a square root the same way everywhere


@inline
def compute_direction(line: Line) -> tuple[int, int]:
    """Return the unit vector along `line`, in fixed point."""
    dx, dy = line.x1 - line.x0, line.y1 - line.y0
    length = max(floor_sqrt((dx * dx + dy * dy) << 8), 1)
    return dx * (FIXED_ONE << 4) // length, dy * (FIXED_ONE << 4) // length


@inline
def compute_orientation(line: Line, x: int, y: int) -> int:
    """Return a cross product that is positive if (`x`, `y`) is on the left of `line` on the screen."""
    return (line.y1 - line.y0) * (x - line.x0) - (line.x1 - line.x0) * (y - line.y0)


@inline
def _intersect_slab(start: int, step: int, low: int, high: int) -> tuple[int, int]:
    if step == 0:
        return (-FIXED_ONE * FIXED_ONE, FIXED_ONE * FIXED_ONE) if low <= start <= high else (1, 0)
    first, second = (low - start) * FIXED_ONE // step, (high - start) * FIXED_ONE // step
    return min(first, second), max(first, second)


@kernel
def clip_line(line: Line, square: Square) -> Line:
    """Return the part of `line` inside `square`, or NO_LINE if they do not intersect."""
    dx, dy = line.x1 - line.x0, line.y1 - line.y0
    x_in, x_out = _intersect_slab(line.x0, dx, square.x * UNIT, (square.x + square.side) * UNIT)
    y_in, y_out = _intersect_slab(line.y0, dy, square.y * UNIT, (square.y + square.side) * UNIT)
    enter, leave = max(x_in, y_in), min(x_out, y_out)
    if enter >= leave:
        return NO_LINE
    half = FIXED_ONE // 2
    x0, y0 = line.x0 + (enter * dx + half) // FIXED_ONE, line.y0 + (enter * dy + half) // FIXED_ONE
    return Line(x0, y0, line.x0 + (leave * dx + half) // FIXED_ONE, line.y0 + (leave * dy + half) // FIXED_ONE)


@kernel
def render_leaves(leaves: np.ndarray, edge_ramp_width: int, image: np.ndarray) -> None:
    """Draw (n, LEAF_FIELD_COUNT) `leaves` into the (height, width, channels) `image`.

    An edge is a linear ramp of `edge_ramp_width` sixteenths of a pixel.
    """
    height, width, channels = image.shape
    for i in range(len(leaves)):
        leaf = load_leaf(leaves, i)
        square, line = leaf.square, leaf.line
        rows, columns = min(square.side, height - square.y), min(square.side, width - square.x)
        if is_flat(line):
            for y in range(square.y, square.y + rows):
                for index in range(channels):
                    value = get_channel(leaf.left, index)
                    for x in range(square.x, square.x + columns):
                        image[y, x, index] = value
            continue
        along_x, along_y = compute_direction(line)
        slope_x, slope_y = along_y * 256 // edge_ramp_width, -along_x * 256 // edge_ramp_width
        for y in range(square.y, square.y + rows):
            for x in range(square.x, square.x + columns):
                ramp = slope_x * (x * UNIT + UNIT // 2 - line.x0) + slope_y * (y * UNIT + UNIT // 2 - line.y0)
                alpha = min(max(128 + (ramp + FIXED_ONE // 2) // FIXED_ONE, 0), 256)
                for index in range(channels):
                    blend = alpha * get_channel(leaf.left, index) + (256 - alpha) * get_channel(leaf.right, index)
                    image[y, x, index] = (blend + 128) >> 8
