"""Numba dispatchers that compile less, which shortens the first launch.

Numba optimises every helper and every overload (`min`, `np.empty`, ...) and generates its machine code, once for each
literal argument, and then repeats both in each caller. Only a function that Python calls needs either.
This module relies on Numba's internals, which is why its minor version is pinned.
"""

import contextlib
import gc
import opcode
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NopythonRewrites
from numba.core.types.functions import BaseFunction
from numba.core.untyped_passes import InlineClosureLikes, WithLifting

from mlda_engine.runtime.borrowing import get_borrowing_overrides

PYTHON_ENTRY_PREFIX = "_ZN7cpython"
EXECUTABLE_PREFIXES = PYTHON_ENTRY_PREFIX, ".numba.unresolved$"  # the latter holds a recursive function's address
CONSTRUCT_OPCODES = {opcode.opmap[name] for name in ("MAKE_FUNCTION", "BUILD_LIST", "WITH_EXCEPT_START")}

_get_call_type = BaseFunction.get_call_type
_call_types: dict[tuple[Any, ...], Any] = {}


class HelperDispatcher(CPUDispatcher):
    """A function that only compiled code calls."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, targetoptions=options | {"no_cpython_wrapper": True})

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """One version serves all integer literals, unless the function needs their values as constants."""
        with contextlib.suppress(TypingError):
            return super().get_call_template(tuple(map(types.unliteral, args)), kws)
        return super().get_call_template(args, kws)


class KernelDispatcher(CPUDispatcher):
    """A function that Python calls. Another kernel calls it as a helper."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._helper = HelperDispatcher(function, **options)
        super().__init__(function, targetoptions=options | {"nogil": True})

    @property
    def _numba_type_(self) -> Any:
        return self._helper._numba_type_

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, _pause_garbage_collection(), _override_numba_internals(self.targetctx):
            return super().compile(sig)


class _DeferredLibrary(JITCodeLibrary):
    """Without an entry from Python it remains LLVM IR, which is optimised and compiled as part of its callers."""

    _is_helper = False

    @property
    def codegen(self) -> Any:
        """A helper has no address at which to store its Python environment."""
        return SimpleNamespace(set_env=lambda *_: None) if self._is_helper else self._codegen

    def finalize(self) -> None:
        symbols = *self._final_module.functions, *self._final_module.global_variables
        self._is_helper = not any(symbol.name.startswith(EXECUTABLE_PREFIXES) for symbol in symbols)
        super().finalize()

    def _optimize_functions(self, ll_module: Any) -> None:
        """Only what reference count pruning needs. The module's pipeline repeats the rest of Numba's passes."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if function.name.startswith(PYTHON_ENTRY_PREFIX):  # long, and it only unpacks the arguments
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.add_refprune_pass()
        manager.run(ll_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        if not self._is_helper:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_helper:
            self._finalized = True
        else:
            super()._finalize_final_module()


def _get_cached_call_type(function: Any, context: Any, args: Any, kws: Any) -> Any:
    """Numba tries every template again at each use of an operator, in each pass of inference and in lowering."""
    key = function, id(function), tuple(args), tuple(dict(kws).items())  # each instance records its implementations
    if key not in _call_types:
        _call_types[key] = _get_call_type(function, context, args, kws)
    return _call_types[key]


def _run_only_if(compiler_pass: Any, is_needed: Callable[[Any], bool]) -> tuple[Any, str, Any]:
    """An override that skips a pass, which would analyse the whole function even with nothing to change."""
    run_pass = compiler_pass.run_pass
    return compiler_pass, "run_pass", lambda self, state: is_needed(state) and run_pass(self, state)


def _has_python_constructs(state: Any) -> bool:
    """Closures, lists, comprehensions or `with` blocks."""
    return not CONSTRUCT_OPCODES.isdisjoint(state.func_id.code.co_code[::2])


def _has_array_arithmetic(state: Any) -> bool:
    operators = (call for node, call in state.calltypes.items() if getattr(node, "op", None) in ("binop", "unary"))
    return any(isinstance(call.return_type, types.Array) for call in operators)


@contextlib.contextmanager
def _override_numba_internals(target_context: Any) -> Iterator[None]:
    """Only for the duration of our own compilation, so that a program's other Numba code compiles as usual."""
    target_context.refresh()  # compiles Numba's runtime library, which needs machine code
    overrides = [
        (target_context.codegen(), "_library_class", _DeferredLibrary),
        (BaseFunction, "get_call_type", _get_cached_call_type),
        (config, "OPT", config._OptLevel(2)),  # level 3 compiles for a tenth longer, and runs no faster
        *get_borrowing_overrides(),
        (type(target_context), "create_cfunc_wrapper", lambda *_, **__: None),  # an entry from C, for each overload
        (llvm.ffi.lib._lock, "_cblist", []),  # callbacks that send two timing events for each call into LLVM
        _run_only_if(WithLifting, _has_python_constructs),
        _run_only_if(InlineClosureLikes, _has_python_constructs),
        _run_only_if(NopythonRewrites, lambda state: _has_python_constructs(state) or _has_array_arithmetic(state)),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, value in overrides:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler allocates millions of objects, and each collection would traverse them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(1)  # one traversal, where the automatic collections would make one for each generation
            gc.enable()
