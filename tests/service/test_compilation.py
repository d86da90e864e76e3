"""The helpers of a first launch. A real cold compilation takes too long for a test."""

import contextlib
import subprocess
import sys
import types

import psutil
import pytest

from tracker.service import compilation

CHECK_SIGNATURES = """
from tracker import HorizonTracker
from tracker.service import compilation
for index, stage in enumerate(compilation.STAGES):
    compilation.run_stage(index)
    assert stage.kernel.signatures and not compilation.is_missing_from_cache(stage.kernel), stage
HorizonTracker().warm_up()
assert all(len(stage.kernel.signatures) == 1 for stage in compilation.STAGES)
"""


def test_each_stage_compiles_its_kernel_for_the_types_that_the_tracker_uses():
    subprocess.run([sys.executable, "-c", CHECK_SIGNATURES], check=True)


@pytest.mark.parametrize(
    ("is_missing", "idle_count", "helper_bytes", "expected"),
    [
        (True, 2, 1, [("0", "2", "4"), ("1", "3")]),
        (True, 16, 1, [("0",), ("1",), ("2",), ("3",), ("4",)]),
        (True, 1, 1, []),
        (True, 4, 1 << 60, []),
        (False, 4, 1, []),
    ],
)
def test_helpers_follow_the_cache_cores_and_memory(is_missing, idle_count, helper_bytes, expected, monkeypatch):
    started = []

    def start_fake_helper(module, *arguments, **options):
        started.append(arguments)
        return contextlib.nullcontext(types.SimpleNamespace(wait=lambda: 0))

    monkeypatch.setattr(compilation, "start_python_module", start_fake_helper)
    monkeypatch.setattr(compilation, "is_missing_from_cache", lambda kernel: is_missing)
    monkeypatch.setattr(compilation, "HELPER_BYTES", helper_bytes)
    monkeypatch.setattr(compilation.os, "process_cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [5] * idle_count + [100] * (16 - idle_count))
    compilation.compile_in_parallel()
    assert started == expected
