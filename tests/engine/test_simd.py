"""Each SIMD operation against NumPy."""

import numpy as np
import pytest
from numba import njit

from mlda_engine.runtime import gathers, simd
from mlda_engine.runtime.gathers import load_columns
from mlda_engine.runtime.simd import convert, extract_lane, load, make_shuffle, splat, store

reverse_half = make_shuffle([7, 5, 3, 1])


@njit
def apply_operators(values, out):
    a, b = load(values, 1, 8), load(values, 10, 8)
    for row, result in enumerate((a + b, a - b, a * b, min(a, b), max(a, b), a * 3 + 2, max(a, 0))):
        store(out, 8 * row, result)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_arithmetic_works_lane_by_lane_at_unaligned_offsets(dtype):
    values, out = np.random.default_rng(0).integers(-99, 99, 18).astype(dtype), np.zeros((7, 8), dtype)
    apply_operators(values, out)
    a, b = values[1:9], values[10:]
    assert np.array_equal(out, [a + b, a - b, a * b, np.minimum(a, b), np.maximum(a, b), a * 3 + 2, a.clip(0)])


def test_conversions_keep_signs_and_round_toward_zero():
    @njit
    def run(octets, floats, integers):
        store(integers, 0, convert(load(octets, 0, 4), np.int32))
        store(integers, 4, convert(load(octets.view(np.int8), 0, 4), np.int32))
        store(integers, 8, convert(load(floats, 0, 4), np.int32))
        store(floats, 0, abs(load(floats, 0, 4)) / splat(np.float32(2), 4))
        store(floats, 4, convert(load(octets, 0, 4), np.float32))

    floats, integers = np.float32([-1.75, 1.75, -0.5, 3, 0, 0, 0, 0]), np.zeros(12, np.int32)
    run(np.uint8([0, 127, 128, 255]), floats, integers)
    assert integers.tolist() == [0, 127, 128, 255, 0, 127, -128, -1, -1, 1, 0, 3]
    assert floats.tolist() == [0.875, 0.875, 0.25, 1.5, 0, 127, 128, 255]


def test_columns_shuffles_and_single_lanes():
    @njit
    def run(values, out):
        for i, column in enumerate(load_columns(values, 3, 8)):
            store(out, 4 * i, reverse_half(column))
        return extract_lane(load(values, 0, 8), 6)

    values, out = np.arange(67, dtype=np.int32) * 10, np.zeros((8, 4), np.int32)
    assert run(values, out) == 60
    assert np.array_equal(out, values[3:].reshape(8, 8).T[:, ::-2])


def test_gathers_read_unaligned_little_endian_words():
    @njit
    def run(octets, offsets, out):
        store(out, 0, convert(gathers.gather_bytes(octets, 3, offsets, 1, 8), np.int32))
        store(out, 8, gathers.gather_words(octets, 3, offsets, 1, 8) >> 8 & 0xFFFF)
        for i, column in enumerate(gathers.gather_columns(octets, 3, offsets, 1, 8)):
            store(out, 16 + 8 * i, column)
        store(out, 48, simd.reinterpret(load(octets, 5, 32), np.int32) << 4)
        return simd.reduce_max(convert(load(octets, 0, 16), np.float32))

    rng, out = np.random.default_rng(0), np.zeros((7, 8), np.int32)
    octets, offsets = rng.integers(0, 256, 99, np.uint8), rng.integers(0, 80, 9, np.uint32)
    assert run(octets, offsets, out) == octets[:16].max()
    words = octets[3 + offsets[1:, None] + np.arange(16)].view("<i4").T
    assert np.array_equal(out, [words[0] & 0xFF, words[0] >> 8 & 0xFFFF, *words, octets[5:37].view("<i4") << 4])


def test_a_strided_array_is_rejected():
    with pytest.raises(TypeError, match="contiguous"):
        njit(lambda values: extract_lane(load(values, 0, 4), 0))(np.arange(16)[::2])
