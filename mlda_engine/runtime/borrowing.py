"""Overrides of Numba that omit reference counts where a caller holds every array, which saves run and compile time."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callwrapper import PyCallWrapper
from numba.core.datamodel import default_manager
from numba.core.ir import Assign, Expr
from numba.core.lowering import Lower
from numba.core.runtime.context import NRTContext

from mlda_engine.runtime.simd import SimdVector

_build_entry, _lower_body = PyCallWrapper.build_wrapper, Lower.lower_function_body
_count_reference, _delete_variable = NRTContext._call_incref_decref, Lower.delvar


def get_borrowing_overrides() -> list[tuple[Any, str, Any]]:
    """(owner, attribute, value) of each."""
    return [
        (PyCallWrapper, "build_wrapper", _build_borrowing_entry),
        (Lower, "lower_function_body", _lower_borrowing_body),
        (NRTContext, "_call_incref_decref", _count_owned_reference),
        (NRTContext, "get_meminfos", _get_owners),
        (Lower, "delvar", _delete_owned_variable),
    ]


def _build_borrowing_entry(entry: Any, api: Any, builder: Any, *args: Any) -> None:
    """The arguments are unboxed with no owner."""
    if _keeps_no_argument(entry.fndesc):
        signature = ir.FunctionType(ir.IntType(32), [api.pyobj, api.voidptr])
        adaptor = cgutils.get_or_insert_function(api.module, signature, "numba_adapt_ndarray")
        api.nrt_adapt_ndarray_from_python = lambda *operands: builder.call(adaptor, operands)
        builder.is_borrowing = True
    _build_entry(entry, api, builder, *args)


def _lower_borrowing_body(lower: Any) -> Any:
    """A function borrows if it has no arrays but its arguments and views of them."""
    assignments = (assignment for block in lower.blocks.values() for assignment in block.find_insts(Assign))
    lower.builder.is_borrowing = _keeps_no_argument(lower.fndesc) and not any(
        _may_allocate(lower, assignment) for assignment in assignments
    )
    return _lower_body(lower)


def _count_owned_reference(runtime: Any, builder: Any, value_type: Any, *args: Any) -> None:
    if _holds_memory(value_type) and not getattr(builder, "is_borrowing", False):
        _count_reference(runtime, builder, value_type, *args)


def _get_owners(runtime: Any, builder: Any, value_type: Any, value: Any) -> list[tuple[Any, Any]]:
    """Numba's version extracts every member of every tuple and array, whether or not it could hold memory."""
    model = default_manager[value_type]
    owners = [(value_type, model.get_nrt_meminfo(builder, value))] if model.has_nrt_meminfo() else []
    for member_type, get_member in model.traverse(builder):
        if _holds_memory(member_type):
            owners += _get_owners(runtime, builder, member_type, get_member(value))
    return owners


def _delete_owned_variable(lower: Any, name: str) -> None:
    if _holds_memory(lower.typeof(name)) and not lower.builder.is_borrowing:
        _delete_variable(lower, name)


def _may_allocate(lower: Any, assignment: Any) -> bool:
    value = assignment.value
    if not (isinstance(value, Expr) and _holds_memory(lower.typeof(assignment.target.name))):
        return False
    if value.op in ("getitem", "static_getitem"):  # an array in the index would give a copy
        return sum(_holds_memory(lower.typeof(operand.name)) for operand in value.list_vars()) > 1
    return value.op not in ("getattr", "build_tuple", "exhaust_iter", "phi")


def _keeps_no_argument(descriptor: Any) -> bool:
    return not _holds_memory(descriptor.restype) and all(map(_is_plain, descriptor.argtypes))


@functools.cache
def _holds_memory(value_type: Any) -> bool:
    return default_manager[value_type].contains_nrt_meminfo()


def _is_plain(value_type: Any) -> bool:
    """Arrays, numbers and tuples of them: not a list, which could keep a view, or own its unboxed copy."""
    if isinstance(value_type, types.BaseTuple):
        return all(map(_is_plain, value_type.types))  # type: ignore[attr-defined]
    return isinstance(value_type, types.Array | types.Number | types.Boolean | SimdVector)
