"""The dispatchers compile less than Numba's own, with the same results."""

import gc
import sys
import weakref

import numba
import numpy as np
from numba.core.runtime import _nrt_python, rtsys

from mlda_engine.runtime.dispatchers import HelperDispatcher, KernelDispatcher
from mlda_engine.runtime.simd import load, reduce_sum


def compile_kernel(function):
    return KernelDispatcher(function, nopython=True)


def compile_helper(function):
    return HelperDispatcher(function, nopython=True, forceinline=True)


def test_a_helper_is_specialised_only_for_literals_that_it_needs():
    scale = compile_helper(lambda value, factor: value * factor)
    sum_lanes = compile_helper(lambda values, count: reduce_sum(load(values, 0, count)))
    combine = compile_kernel(lambda values: scale(sum_lanes(values, 2), 10) + scale(sum_lanes(values, 4), 100))
    assert combine(np.array([1.0, 2.0, 3.0, 4.0])) == 1030
    assert (len(scale.signatures), len(sum_lanes.signatures)) == (1, 2)


def test_a_kernel_can_be_called_from_python_and_from_kernels_of_either_kind():
    fill = compile_kernel(lambda count: np.full(count, max(count, 3)))
    ours, theirs = compile_kernel(lambda: fill(2)), numba.njit(lambda: fill(4))
    assert (ours().tolist(), fill(1).tolist(), theirs().tolist()) == ([3, 3], [3], [4, 4, 4, 4])
    assert numba.cfunc("int64(int64)")(lambda value: max(value, 3)).ctypes(1) == 3  # Numba is restored
    assert gc.isenabled()


def test_a_returned_view_keeps_its_argument_alive():
    values = np.arange(4.0)
    reference, (_, view) = weakref.ref(values), compile_kernel(lambda values: (0, values[1:]))(values)
    del values
    assert reference() is not None and view.tolist() == [1, 2, 3]


def test_borrowed_and_allocated_arrays_are_all_released():
    @compile_helper
    def sum_row(rows, index):
        return rows[index][0] + rows[index, 1:][0]

    @compile_helper
    def sum_selection(rows, indices):
        return sum_row(rows[indices], 0)

    @compile_helper
    def get_pair(rows):
        return rows[:2], np.ones((2, 2))

    combine = compile_kernel(lambda rows, indices: sum_selection(rows, indices) + sum_row(get_pair(rows)[1], 1))
    arguments = np.arange(6.0).reshape(3, 2), np.array([2])
    assert combine(*arguments) == 11
    reference_count = sys.getrefcount(arguments[0])
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    combine(*arguments)
    after = rtsys.get_allocation_stats()
    _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free > 0
    assert sys.getrefcount(arguments[0]) == reference_count
