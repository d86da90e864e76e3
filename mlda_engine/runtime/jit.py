"""The `kernel` decorator: Numba with a disk cache that is never stale and never fatal."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

from mlda_engine.runtime.dispatchers import HelperDispatcher, KernelDispatcher

# Lets sums be reordered, which vectorises them. Unlike `fastmath=True`, it keeps NaN and infinity meaningful.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS = {"nopython": True, "error_model": "numpy", "fastmath": FAST_MATH, "no_cfunc_wrapper": True}

# Parsing each module with `ast` would slow every launch. Ruff bans relative imports, which this does not match.
_IMPORT_PATTERN = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)

f32: Any = np.float32  # Python's literals are float64, and would widen a float32 loop


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call. The cache key covers every module of the project that the kernel's module imports."""
    dispatcher: Any = KernelDispatcher(function, **_OPTIONS)
    with contextlib.suppress(RuntimeError, OSError):  # no writable directory: compile at each launch
        dispatcher._cache = _open_cache(function)
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that only kernels call. It has no Python entry and no cache of its own, so it compiles sooner."""
    return cast(Function, HelperDispatcher(function, forceinline=True, **_OPTIONS))


def get_python_function[Function: Callable[..., Any]](function: Function) -> Function:
    """An `inline` helper as plain Python."""
    return cast(Function, cast(Any, function).py_func)


def is_missing_from_cache(function: Callable[..., Any]) -> bool:
    """Whether a `kernel` has a writable disk cache that holds no version of it."""
    cache = cast(Any, function)._cache
    return isinstance(cache, _FaultTolerantCache) and cache.is_empty()


def get_cache_directory() -> Path:
    configured = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    return Path(configured or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mav-horizon")


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Corrupt machine code would crash or give wrong results. zlib's checksum rejects it."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, zlib.compress(self._dump((key, data)), 1))

    def load(self, key: Any) -> Any:
        compressed = super().load(key)
        saved_key, data = pickle.loads(zlib.decompress(compressed)) if compressed else (None, None)
        return data if saved_key == key else None  # the index is written first, and may point to another key's file


class _FaultTolerantCache(FunctionCache):
    """A power cut can leave a cache file empty, and a disk can be full. Neither may stop a launch."""

    def __init__(self, function: Callable[..., Any], digest: str) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(self.cache_path, self._impl.filename_base, digest)

    def is_empty(self) -> bool:
        try:
            return not self._cache_file._load_index()
        except Exception:
            return True

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


def _open_cache(function: Callable[..., Any]) -> FunctionCache:
    """Numba notices edits to a kernel's own file only, so the directory is named after all the source it may use."""
    configured = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    digest = _compute_source_digest(function.__module__)
    numba.config.CACHE_DIR = str(get_cache_directory() / digest)  # type: ignore[attr-defined]
    try:
        return _FaultTolerantCache(function, digest)
    finally:
        numba.config.CACHE_DIR = configured  # type: ignore[attr-defined]


@functools.cache
def _compute_source_digest(module_name: str) -> str:
    """Hash the module and all that it imports, directly or not, from its own package and from the engine."""
    packages = {name.partition(".")[0] for name in (module_name, __name__)}
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and name.partition(".")[0] in packages and (path := _find_source(name)):
            sources[name], imported_names = _read_module(path)
            pending += imported_names
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]


def _find_source(module_name: str) -> str | None:
    """A kernel is defined after its module's imports have run, so each of them is in `sys.modules`."""
    return getattr(sys.modules.get(module_name), "__file__", None)


@functools.cache
def _read_module(path: str) -> tuple[bytes, list[str]]:
    """Return the source, and each dotted name in its top-level imports that could be a module."""
    source, names = Path(path).read_bytes(), []
    for parent, members in _IMPORT_PATTERN.findall(source.decode()):
        names += [parent, *(f"{parent}.{member}".lstrip(".") for member in re.findall(r"[\w.]+", members))]
    return source, names
