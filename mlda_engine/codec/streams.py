"""Range coding of the symbol streams. Each stream's probabilities adapt after every batch of symbols."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mlda_engine.codec.symbols import BITS, PALETTE_INDEX, STREAM_COUNT, TOKEN_COUNT, get_alphabet_size
from mlda_engine.errors import InputError
from mlda_engine.runtime.jit import kernel

try:
    import constriction
except ImportError as error:
    raise InputError("the codec needs constriction, which has no build for Python 3.15 or for ARM Linux") from error

Categorical, Uniform = constriction.stream.model.Categorical, constriction.stream.model.Uniform
GEOMETRIC_PRIOR = (
    512 * 3 ** np.arange(TOKEN_COUNT) // 4 ** np.arange(TOKEN_COUNT) + 4
) / 256  # prior counts of an integer's tokens
MAX_SYMBOLS_PER_BYTE = 4096  # no token has probability 1, so the file size bounds the decoding time


def compute_token_weights(stream: int, counts: np.ndarray) -> np.ndarray:
    """Return the unnormalised probabilities of the tokens of `stream`, given their `counts` so far."""
    size = get_alphabet_size(stream)
    if stream == BITS:
        return np.ones(size)
    prior = GEOMETRIC_PRIOR if size == TOKEN_COUNT else np.full(size, 0.25)
    return 256 * (counts[:size] + prior) + counts.sum() // size


def compute_symbol_bits(counts: np.ndarray) -> np.ndarray:
    """Return the code length in bits of each symbol, flattened, for (STREAM_COUNT, TOKEN_COUNT) `counts`."""
    bits = np.full((STREAM_COUNT, TOKEN_COUNT), 32.0)
    for stream in range(STREAM_COUNT):
        token_weights = compute_token_weights(stream, counts[stream])
        bits[stream, : len(token_weights)] = np.log2(token_weights.sum() / token_weights)
    return bits.ravel()


def split_streams(symbol_buffers: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the (STREAM_COUNT, TOKEN_COUNT) counts of the symbols in `symbol_buffers`, and each stream's tokens."""
    counts = np.sum(
        [np.bincount(symbol_buffer, minlength=STREAM_COUNT * TOKEN_COUNT) for symbol_buffer in symbol_buffers], axis=0
    ).reshape(STREAM_COUNT, TOKEN_COUNT)
    endpoints = np.cumsum(counts.sum(axis=1))
    tokens, cursors = np.empty(endpoints[-1], np.uint8), np.r_[0, endpoints[:-1]]
    for symbol_buffer in symbol_buffers:
        _distribute_symbols(symbol_buffer, cursors, tokens)
    return counts, np.split(tokens, endpoints[:-1])


@kernel
def _distribute_symbols(symbol_buffer: np.ndarray, cursors: np.ndarray, tokens: np.ndarray) -> None:
    """Copy each symbol's token to `tokens` at its stream's offset in `cursors` (STREAM_COUNT,), which advances."""
    for symbol in symbol_buffer:
        tokens[cursors[symbol // TOKEN_COUNT]] = symbol % TOKEN_COUNT
        cursors[symbol // TOKEN_COUNT] += 1


def encode_streams(streams: list[np.ndarray]) -> bytes:
    encoder = constriction.stream.queue.RangeEncoder()
    lengths = np.array([len(tokens) for tokens in streams])
    bit_lengths = np.array([int(length).bit_length() for length in lengths], np.uint8)
    _encode_stream(encoder, PALETTE_INDEX, bit_lengths)
    for length, bit_length in zip(lengths.tolist(), bit_lengths.tolist(), strict=True):
        for bit in range(bit_length - 1):
            encoder.encode(length >> bit & 1, Uniform(2))
    for stream, tokens in enumerate(streams):
        _encode_stream(encoder, stream, tokens)
    return encoder.get_compressed().astype("<u4").tobytes()


def decode_streams(data: bytes, max_symbol_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated tokens of all streams, and the (STREAM_COUNT, 2) start and end offsets of each."""
    decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(data, "<u4").astype(np.uint32))
    try:
        bit_lengths = np.zeros(STREAM_COUNT, np.uint8)
        _decode_stream(decoder, PALETTE_INDEX, bit_lengths)
        lengths = [_decode_length(decoder, bit_length) for bit_length in bit_lengths.tolist()]
        if sum(lengths) > min(max_symbol_count, MAX_SYMBOLS_PER_BYTE * len(data)):
            raise InputError("the file is damaged: it declares more symbols than it can hold")
        endpoints = np.cumsum(lengths)
        cursors = np.column_stack([endpoints - lengths, endpoints])
        tokens = np.zeros(endpoints[-1], np.uint8)
        for stream, (start, end) in enumerate(cursors):
            _decode_stream(decoder, stream, tokens[start:end])
    except AssertionError as error:  # how constriction reports words that no encoder writes
        raise InputError("the file is damaged: its symbols cannot be decoded") from error
    return tokens, cursors


def _decode_length(decoder: Any, bit_length: int) -> int:
    if bit_length < 2:
        return bit_length
    bits = decoder.decode(Uniform(2), bit_length - 1).tolist()
    return sum(bit << index for index, bit in enumerate([*bits, 1]))


def _encode_stream(encoder: Any, stream: int, tokens: np.ndarray) -> None:
    for batch, model in _iterate_batches(stream, tokens):
        encoder.encode(batch.astype(np.int32), model)


def _decode_stream(decoder: Any, stream: int, tokens: np.ndarray) -> None:
    for batch, model in _iterate_batches(stream, tokens):
        batch[:] = decoder.decode(model, len(batch))


def _iterate_batches(stream: int, tokens: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield views of growing size, each with the model adapted to the preceding ones. The decoder fills each."""
    counts, offset = np.zeros(TOKEN_COUNT, np.int64), 0
    while offset < len(tokens):
        batch = tokens[offset : offset + min(2 + offset // 2, 1 << 20)]
        yield batch, Categorical(compute_token_weights(stream, counts), perfect=False)
        counts += np.bincount(batch, minlength=TOKEN_COUNT)
        offset += len(batch)
