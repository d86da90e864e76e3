"""Loads of SIMD vectors whose lanes are not adjacent in memory. Offsets are as in `simd`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mlda_engine.runtime.simd import INDEX_TYPE, SimdVector, get_pointer, intrinsic, shuffle_vectors


@intrinsic(prefer_literal=True)
def load_columns(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """The columns of the `count` x `count` block at `offset`, as a tuple. `count` is 4, 8 or 16."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    size = count.literal_value

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, columns = get_pointer(context, builder, array, SimdVector(array.dtype, 4), args), []
        for group in range(size // 4):
            pieces = [
                builder.load(builder.gep(first, [INDEX_TYPE(i * size // 4 + group)]), align=1) for i in range(size)
            ]
            columns += cgutils.unpack_tuple(builder, _transpose_rows(builder, pieces))
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(SimdVector(array.dtype, size), size)(array, types.intp, count), codegen


def _make_gather(dtype: Any, assemble: Callable[[Any, list[Any]], Any], get_type: Callable[[int], Any]) -> Any:
    """A function for kernels that reads a `dtype` at `start` + offsets[`first` + i], for each of `count` lanes.

    It uses separate loads, since AVX2's gather instructions are no faster and NEON has none.
    """

    @intrinsic(prefer_literal=True)
    def gather(_: Any, array: Any, start: Any, offsets: Any, first: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            source = get_pointer(context, builder, array, array.dtype, args)
            table, values = get_pointer(context, builder, offsets, offsets.dtype, args[2:]), []
            for lane in map(INDEX_TYPE, range(count.literal_value)):
                offset = context.cast(builder, builder.load(builder.gep(table, [lane])), offsets.dtype, types.intp)
                address = builder.bitcast(builder.gep(source, [offset]), context.get_value_type(dtype).as_pointer())
                values.append(builder.load(address, align=1))
            return assemble(builder, values)

        return get_type(count.literal_value)(array, types.intp, offsets, types.intp, count), codegen

    return gather


def _build_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, INDEX_TYPE(lane))
    return vector


def _transpose_rows(builder: Any, rows: list[Any]) -> Any:
    """The four columns of rows of four lanes, as an array. Its shuffles stay within 128 bits, where they are fast."""
    a, b, c, d = (_concatenate_vectors(builder, rows[i::4]) for i in range(4))
    columns = []
    for half in (0, 2):
        pattern = (0, half), (1, half), (0, half + 1), (1, half + 1)
        pairs = _unpack_vectors(builder, a, b, pattern), _unpack_vectors(builder, c, d, pattern)
        columns += [_unpack_vectors(builder, *pairs, ((0, i), (0, i + 1), (1, i), (1, i + 1))) for i in (0, 2)]
    return cgutils.pack_array(builder, columns)


def _concatenate_vectors(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        order = range(2 * vectors[0].type.count)
        vectors = [shuffle_vectors(builder, a, b, order) for a, b in itertools.batched(vectors, 2, strict=True)]
    return vectors[0]


def _unpack_vectors(builder: Any, a: Any, b: Any, pattern: Sequence[tuple[int, int]]) -> Any:
    """In each group of four lanes, select these (0 for `a` or 1 for `b`, lane in the group)."""
    size = a.type.count
    return shuffle_vectors(
        builder, a, b, [i + operand * size + lane for i in range(0, size, 4) for operand, lane in pattern]
    )


gather_bytes = _make_gather(types.uint8, _build_vector, lambda count: SimdVector(types.uint8, count))
gather_words = _make_gather(types.int32, _build_vector, lambda count: SimdVector(types.int32, count))
# Four consecutive words for each lane, as a tuple of four vectors.
gather_columns = _make_gather(
    SimdVector(types.int32, 4), _transpose_rows, lambda count: types.UniTuple(SimdVector(types.int32, count), 4)
)
