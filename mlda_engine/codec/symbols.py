"""The symbols that describe a tree, and the stream that each belongs to. A stream is one context of the range coder."""

from typing import NamedTuple

import numpy as np

from mlda_engine.codec.leaves import get_channel, load_leaf
from mlda_engine.codec.prediction import CONTEXT_COUNT, average_colours, select_second_colour
from mlda_engine.runtime.jit import inline, kernel

# A square's mode. PREDICTED_LINE + i uses line predictor i.
FLAT, SPLIT, EXPLICIT_LINE, PREDICTED_LINE = range(4)
# A colour's source.
FIRST_PREDICTION, SECOND_PREDICTION, FROM_PALETTE, RESIDUAL = range(4)

SIZE_CLASS_COUNT = 5
BITS = 0
PALETTE_INDEX = 1
COLOUR_SOURCE = 2  # + one of the next four
FLAT_EQUAL_BORDERS, FLAT_UNEQUAL_BORDERS, PREDICTED_LINE_SIDE, EXPLICIT_LINE_SIDE = range(4)
COLOUR_RESIDUAL = 6  # + 0 for all channels, 1 for blue, 2 for red; + 3 where the predictions differ widely
LINE_SHIFT = 12  # + 2 x the predictor type, + 1 for the end point
NODE = 18  # + SIZE_CLASS_COUNT x context + size class
STREAM_COUNT = NODE + CONTEXT_COUNT * SIZE_CLASS_COUNT

DIRECT_TOKEN_COUNT = 16  # a smaller integer is its own token; a larger one is an exponent token, then raw bits
TOKEN_COUNT = 32


def get_alphabet_size(stream: int) -> int:
    """Return the number of tokens in the alphabet of `stream`."""
    if stream >= NODE:
        return (3, 7, 7, 7, 7)[(stream - NODE) // SIZE_CLASS_COUNT]
    return 2 if stream == BITS else 4 if COLOUR_SOURCE <= stream < COLOUR_RESIDUAL else TOKEN_COUNT


@inline
def get_node_stream(context: int, side: int) -> int:
    return NODE + SIZE_CLASS_COUNT * context + (side > 2) + (side > 4) + (side > 8) + (side > 16)


class ColourPrediction(NamedTuple):
    """The predictions against which a colour is coded."""

    first: int
    second: int
    base: int  # of a residual
    stream: int


@inline
def get_residual_stream(predicted: ColourPrediction) -> int:
    return COLOUR_RESIDUAL + 3 * (abs(get_channel(predicted.first, 1) - get_channel(predicted.second, 1)) > 12)


@inline
def predict_colours(
    mode: int, predictors: np.ndarray, predictor_count: int, border: tuple[int, int]
) -> tuple[ColourPrediction, ColourPrediction]:
    """Return the predictions of a leaf's left and right colours. A flat leaf uses only the left."""
    if mode == FLAT:
        stream = COLOUR_SOURCE + (FLAT_EQUAL_BORDERS if border[0] == border[1] else FLAT_UNEQUAL_BORDERS)
        predicted = ColourPrediction(border[0], border[1], average_colours(border[0], border[1]), stream)
        return predicted, predicted
    predictor = load_leaf(predictors, max(mode - PREDICTED_LINE, 0))
    left, right = (predictor.left, predictor.right) if predictor_count else border
    if mode == EXPLICIT_LINE:
        predicted = ColourPrediction(left, right, average_colours(left, right), COLOUR_SOURCE + EXPLICIT_LINE_SIDE)
        return predicted, predicted
    other, stream = select_second_colour(left, right, border), COLOUR_SOURCE + PREDICTED_LINE_SIDE
    return ColourPrediction(left, other, left, stream), ColourPrediction(right, other, right, stream)


@inline
def write_symbol(symbol_buffer: np.ndarray, offset: int, stream: int, token: int) -> int:
    """Write one symbol at `offset` in the buffer that interleaves all streams. Returns the next offset."""
    symbol_buffer[offset] = stream * TOKEN_COUNT + token
    return offset + 1


@inline
def write_bits(symbol_buffer: np.ndarray, offset: int, value: int, count: int) -> int:
    for bit in range(count):
        offset = write_symbol(symbol_buffer, offset, BITS, value >> bit & 1)
    return offset


@inline
def _tokenise(value: int) -> tuple[int, int]:
    """Return the token of the unsigned `value`, and the number of raw bits that follow it."""
    if value < DIRECT_TOKEN_COUNT:
        return value, 0
    exponent = 4
    while value >> (exponent + 1):
        exponent += 1
    return DIRECT_TOKEN_COUNT + exponent - 4, exponent


@inline
def _to_unsigned(value: int) -> int:
    return 2 * abs(value) - (value > 0)


@inline
def write_unsigned(symbol_buffer: np.ndarray, offset: int, stream: int, value: int) -> int:
    token, bit_count = _tokenise(value)
    return write_bits(symbol_buffer, write_symbol(symbol_buffer, offset, stream, token), value, bit_count)


@inline
def write_signed(symbol_buffer: np.ndarray, offset: int, stream: int, value: int) -> int:
    return write_unsigned(symbol_buffer, offset, stream, _to_unsigned(value))


@inline
def get_symbol_cost(rate_costs: np.ndarray, stream: int, token: int) -> float:
    return rate_costs[stream * TOKEN_COUNT + token]


@inline
def get_unsigned_cost(rate_costs: np.ndarray, stream: int, value: int) -> float:
    token, bit_count = _tokenise(value)
    return get_symbol_cost(rate_costs, stream, token) + bit_count * get_symbol_cost(rate_costs, BITS, 0)


@inline
def get_signed_cost(rate_costs: np.ndarray, stream: int, value: int) -> float:
    return get_unsigned_cost(rate_costs, stream, _to_unsigned(value))


@inline
def read_symbol(tokens: np.ndarray, cursors: np.ndarray, stream: int) -> int:
    """Return the next token of `stream`. Past its end this returns 0, and the cursor still advances.

    `cursors` is (STREAM_COUNT, 2): the next and end offsets in `tokens`.
    """
    offset = cursors[stream, 0]
    cursors[stream, 0] = offset + 1
    return np.int64(tokens[offset]) if offset < cursors[stream, 1] else 0  # type: ignore[return-value]


@kernel
def read_bits(tokens: np.ndarray, cursors: np.ndarray, count: int) -> int:
    """Read an integer of `count` raw bits, least significant first."""
    value = 0
    for bit in range(count):
        value |= read_symbol(tokens, cursors, BITS) << bit
    return value


@inline
def read_unsigned(tokens: np.ndarray, cursors: np.ndarray, stream: int) -> int:
    token = read_symbol(tokens, cursors, stream)
    if token < DIRECT_TOKEN_COUNT:
        return token
    exponent = min(
        token - DIRECT_TOKEN_COUNT + 4, 14
    )  # no valid integer is larger, and this keeps all products inside 64 bits
    return (1 << exponent) | read_bits(tokens, cursors, exponent)


@inline
def read_signed(tokens: np.ndarray, cursors: np.ndarray, stream: int) -> int:
    value = read_unsigned(tokens, cursors, stream)
    return (value + 1) // 2 if value & 1 else -(value // 2)
