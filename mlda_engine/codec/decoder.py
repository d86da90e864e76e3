"""The decoder: bytes to image."""

from collections.abc import Iterator

import numpy as np

from mlda_engine.codec import prediction, symbols
from mlda_engine.codec.container import Header, parse_container
from mlda_engine.codec.fitting import disable_reference_counting
from mlda_engine.codec.leaves import (
    LEAF_FIELD_COUNT,
    LEVEL_COUNT,
    NO_LINE,
    TILE_SIDE,
    UNIT,
    Leaf,
    Square,
    clip_line,
    get_child,
    load_leaf,
    render_leaves,
    store_leaf,
)
from mlda_engine.codec.streams import decode_streams
from mlda_engine.codec.symbols import read_bits, read_signed, read_symbol, read_unsigned
from mlda_engine.errors import InputError
from mlda_engine.runtime.jit import kernel

MAX_SYMBOLS_PER_PIXEL = 40


def decode(data: bytes) -> np.ndarray:
    """Return the image that `encode` reconstructed, bit for bit: uint8, BGR or grey."""
    header, words = parse_container(data)
    image = np.empty((header.height, header.width, header.channels), np.uint8)
    for leaves in _read_tiles(header, words):
        render_leaves(leaves, header.edge_ramp_width, image)
    return image[..., 0] if header.channels == 1 else image


def decode_outline(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the leaves' squares (n, 3) and lines (m, 4), in pixels."""
    leaves = np.concatenate(
        [_clip_leaf_lines(leaves)[:, :7].astype(np.int32) for leaves in _read_tiles(*parse_container(data))]
    )
    lines = leaves[:, 3:]
    return leaves[:, :3], lines[lines.any(axis=1)] / UNIT - 0.5


def _read_tiles(header: Header, words: bytes) -> Iterator[np.ndarray]:
    """Yield each tile's leaves, in a buffer that the next tile overwrites."""
    tokens, cursors = decode_streams(words, MAX_SYMBOLS_PER_PIXEL * header.width * header.height)
    neighbours = prediction.allocate_neighbour_buffers(header.width, header.height)
    stack, leaves = (
        np.empty((3 * LEVEL_COUNT + 1, 3), np.int64),
        np.empty((TILE_SIDE * TILE_SIDE, LEAF_FIELD_COUNT), np.int64),
    )
    parameters = header.quantiser_scale, header.channels
    for y in range(0, header.height, TILE_SIDE):
        for x in range(0, header.width, TILE_SIDE):
            tile = Square(x, y, TILE_SIDE)
            leaf_count = _read_tile(tokens, cursors, *neighbours, header.palette, parameters, tile, stack, leaves)
            if leaf_count < 0 or (cursors[:, 0] > cursors[:, 1]).any():
                raise InputError("the file is damaged: its symbols describe no image")
            yield leaves[:leaf_count]
    if (cursors[:, 0] < cursors[:, 1]).any():
        raise InputError("the file is damaged: it has symbols left over")


@kernel
def _clip_leaf_lines(leaves: np.ndarray) -> np.ndarray:
    """Clip the line of each of the (n, LEAF_FIELD_COUNT) `leaves` to its square, in place."""
    for i in range(len(leaves)):
        leaf = load_leaf(leaves, i)
        store_leaf(
            leaves, i, Leaf(leaf.square, clip_line(leaf.line, leaf.square), leaf.left, leaf.right, leaf.curvature_sign)
        )
    return leaves


@disable_reference_counting
@kernel
def _read_tile(
    tokens: np.ndarray,
    cursors: np.ndarray,
    column_leaves: np.ndarray,
    row_leaves: np.ndarray,
    predictors: np.ndarray,
    palette: np.ndarray,
    parameters: tuple[int, int],
    tile: Square,
    stack: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """Read one quadtree, depth first, into `leaves`. Returns the leaf count, or -1 for an invalid symbol.

    `parameters` is (quantiser_scale, channels). `stack` (3 LEVEL_COUNT + 1, 3) holds the unread squares, and `leaves`
    is (TILE_SIDE^2, LEAF_FIELD_COUNT).
    """
    stack[0, 0], stack[0, 1], stack[0, 2] = tile
    stack_size, leaf_count, quantiser_scale = 1, 0, parameters[0]
    while stack_size:
        stack_size -= 1
        square = Square(stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2])
        if square.x >= len(column_leaves) or square.y >= len(row_leaves):
            continue
        mode, predictor_count = symbols.FLAT, 0
        if square.side > 1:
            predictor_count, context = prediction.find_line_predictors(column_leaves, row_leaves, predictors, square)
            mode = read_symbol(tokens, cursors, symbols.get_node_stream(context, square.side))
        if mode == symbols.SPLIT:
            for quadrant in range(3, -1, -1):
                stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2] = get_child(square, quadrant)
                stack_size += 1
            continue
        if mode >= symbols.PREDICTED_LINE + predictor_count:
            return -1

        border = prediction.get_border_colours(column_leaves, row_leaves, square)
        line, curvature_sign = NO_LINE, 1
        if mode == symbols.EXPLICIT_LINE:
            bits = prediction.compute_vertex_bits(quantiser_scale, square.side)
            first = read_bits(tokens, cursors, bits)
            line = prediction.join_vertices(square, first, read_bits(tokens, cursors, bits), bits)
        elif mode >= symbols.PREDICTED_LINE:
            predictor = load_leaf(predictors, mode - symbols.PREDICTED_LINE)
            stream = symbols.LINE_SHIFT + 2 * predictors[mode - symbols.PREDICTED_LINE, LEAF_FIELD_COUNT]
            step = prediction.compute_line_step(quantiser_scale, square.side, predictor.left, predictor.right)
            start_shift = read_signed(tokens, cursors, stream)
            line, curvature_sign = prediction.shift_line(
                predictor, step * start_shift, step * read_signed(tokens, cursors, stream + 1)
            )
        left_prediction, right_prediction = symbols.predict_colours(mode, predictors, predictor_count, border)
        left = right = _read_colour(tokens, cursors, palette, parameters, square.side, left_prediction)
        if mode != symbols.FLAT:
            right = _read_colour(tokens, cursors, palette, parameters, square.side, right_prediction)
        if min(left, right) < 0:
            return -1
        leaf = Leaf(square, line, left, right, curvature_sign)
        prediction.update_neighbours(column_leaves, row_leaves, leaf)
        store_leaf(leaves, leaf_count, leaf)
        leaf_count += 1
    return leaf_count


@kernel
def _read_colour(
    tokens: np.ndarray,
    cursors: np.ndarray,
    palette: np.ndarray,
    parameters: tuple[int, int],
    side: int,
    predicted: symbols.ColourPrediction,
) -> int:
    """Read one 0xRRGGBB colour of a square of `side` pixels. Returns -1 for an invalid palette index."""
    quantiser_scale, channels = parameters
    source = read_symbol(tokens, cursors, predicted.stream)
    if source == symbols.FROM_PALETTE:
        index = read_unsigned(tokens, cursors, symbols.PALETTE_INDEX)
        return palette[index] if index < len(palette) else -1
    if source != symbols.RESIDUAL:
        return predicted.first if source == symbols.FIRST_PREDICTION else predicted.second
    stream, step = symbols.get_residual_stream(predicted), prediction.compute_colour_step(quantiser_scale, side)
    common_residual, blue_residual, red_residual = read_signed(tokens, cursors, stream), 0, 0
    if channels == 3:
        blue_residual = read_signed(tokens, cursors, stream + 1)
        red_residual = read_signed(tokens, cursors, stream + 2)
    return prediction.add_colour_residual(
        predicted.base, step * common_residual, step * blue_residual, step * red_residual
    )
