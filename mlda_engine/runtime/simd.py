"""Short vectors for kernels. LLVM lowers them to whatever the CPU has: NEON, SSE or AVX.

Numba vectorises long loops by itself. These are for sums that are a few numbers wide, where it does not.
`+ - * / & << >>`, `abs`, `math.sqrt`, `min` and `max` work lane by lane, and a scalar on the right is broadcast to
every lane. Offsets count elements of a C-contiguous array from its start, and are not checked. Words are little-endian.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore
NATIVE_LANE_COUNT = 8 if "+avx2" in _CPU_FEATURES.split(",") else 4  # 32-bit lanes in one register
INDEX_TYPE = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # its own annotations would show callers the typing context


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class SimdVector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"SimdVector({dtype} x {count})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdVector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """`count` elements from `offset` on. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = SimdVector(array.dtype, count.literal_value)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(get_pointer(context, builder, array, vector, args), align=1)

    return vector(array, types.intp, count), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], get_pointer(context, builder, array, vector, args), align=1)

    return (types.void(array, types.intp, vector), codegen) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring this element's cache line in from memory. Any offset is safe."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = get_pointer(context, builder, array, array.dtype, args)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, INDEX_TYPE, INDEX_TYPE, INDEX_TYPE])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(
            function, [address, INDEX_TYPE(0), INDEX_TYPE(3), INDEX_TYPE(1)]
        )  # read access, high locality, data cache

    return types.void(array, types.intp), codegen


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Integers to floats or integers of another width, or floats to signed integers (toward zero)."""
    result = SimdVector(dtype.dtype, vector.count)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if result == vector:
            return args[0]
        if isinstance(vector.dtype, types.Float):
            cast = builder.fptosi
        elif isinstance(result.dtype, types.Float):
            cast = builder.sitofp if vector.dtype.signed else builder.uitofp
        elif result.dtype.bitwidth < vector.dtype.bitwidth:
            cast = builder.trunc
        else:
            cast = builder.sext if vector.dtype.signed else builder.zext
        return cast(args[0], context.get_value_type(result))

    return result(vector, dtype), codegen


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    result = SimdVector(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), codegen


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Any:
    """`value` in each of `count` lanes. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def codegen(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], count.literal_value)

    return SimdVector(types.unliteral(value), count.literal_value)(value, count), codegen


@intrinsic
def extract_lane(_: Any, vector: Any, index: Any) -> Any:
    def codegen(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.int32), codegen


def _make_reduction(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """A function for kernels that combines a power of two of float lanes."""

    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def codegen(_context: Any, builder: Any, _: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                value = operation(
                    builder, *(shuffle_vectors(builder, value, value, range(i, i + half)) for i in (0, half))
                )
            return builder.extract_element(value, INDEX_TYPE(0))

        return vector.dtype(vector), codegen

    return reduce


def make_shuffle(order: Sequence[int]) -> Callable[[Any], Any]:
    """A function for kernels that selects these lanes, in this order."""

    @intrinsic
    def shuffle(_: Any, vector: Any) -> Any:
        def codegen(_context: Any, builder: Any, _: Any, args: Any) -> Any:
            return shuffle_vectors(builder, args[0], args[0], order)

        return SimdVector(vector.dtype, len(order))(vector), codegen

    return shuffle


def get_pointer(context: Any, builder: Any, array: Any, pointee: Any, args: Any) -> Any:
    if array.layout != "C":
        raise TypeError(f"SIMD access requires a C-contiguous array, not layout {array.layout!r}")
    data = context.data_model_manager[array].get(builder, args[0], "data")
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(pointee).as_pointer())


def shuffle_vectors(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INDEX_TYPE, len(order)), list(order)))


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, INDEX_TYPE(0))
    return shuffle_vectors(builder, first, first, [0] * count)


def _define_operator(function: Any, integer_operation: Any, float_operation: Any) -> None:
    @type_callable(function)
    def _(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, SimdVector) and (b == a or isinstance(b, types.Number)) else None

    @lower_builtin(function, SimdVector, SimdVector)
    @lower_builtin(function, SimdVector, types.Number)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector, other), (a, b) = signature.args, args
        if other != vector:
            b = _broadcast(builder, context.cast(builder, b, other, vector.dtype), vector.count)
        return (float_operation if isinstance(vector.dtype, types.Float) else integer_operation)(builder, a, b)


def _make_select(compare: Any, relation: str) -> Any:
    return lambda builder, a, b: builder.select(compare(builder, relation, a, b), a, b)


_Builder = ir.IRBuilder
reduce_sum, reduce_max = _make_reduction(_Builder.fadd), _make_reduction(_make_select(_Builder.fcmp_ordered, ">"))
for _functions, _integer_operation, _float_operation in (
    ((operator.add, operator.iadd), _Builder.add, _Builder.fadd),
    ((operator.sub, operator.isub), _Builder.sub, _Builder.fsub),
    ((operator.mul, operator.imul), _Builder.mul, _Builder.fmul),
    ((operator.and_,), _Builder.and_, None),
    ((operator.lshift,), _Builder.shl, None),
    ((operator.rshift,), _Builder.ashr, None),
    ((operator.truediv,), None, _Builder.fdiv),
    ((min,), _make_select(_Builder.icmp_signed, "<"), _make_select(_Builder.fcmp_ordered, "<")),
    ((max,), _make_select(_Builder.icmp_signed, ">"), _make_select(_Builder.fcmp_ordered, ">")),
):
    for _function in _functions:
        _define_operator(_function, _integer_operation, _float_operation)


def _define_float_function(function: Any, llvm_name: str) -> None:
    @type_callable(function)
    def _(_: Any) -> Any:
        return lambda a: a if isinstance(a, SimdVector) and isinstance(a.dtype, types.Float) else None

    @lower_builtin(function, SimdVector)
    def _(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = args[0].type
        name = f"llvm.{llvm_name}.v{vector.count}{vector.element.intrinsic_name}"
        declaration = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
        return builder.call(declaration, args, fastmath=("arcp", "reassoc", "contract", "nsz"))


_define_float_function(abs, "fabs")
_define_float_function(math.sqrt, "sqrt")
