"""The disk cache, on a small package of its own: the tracker's kernels take too long to compile again."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {
    "product/constants.py": "FACTOR = 2",
    "product/unrelated.py": "VALUE = 1",
    "product/geometry/scaling.py": """
from mlda_engine.runtime.jit import inline
from product import (
    constants,
)
@inline
def scale(x): return constants.FACTOR * x
""",
    "product/training/kernels.py": """
from mlda_engine.runtime.jit import kernel
from product.geometry.scaling import scale
@kernel
def apply(x): return scale(x)
""",
}


@pytest.fixture
def install_directory(tmp_path):
    for name, source in SOURCES.items():
        (path := tmp_path / "install" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return tmp_path / "install"


def run_kernel(install_directory, **environment):
    """Return `apply(21)` and the cache hit count, from a new process."""
    code = "from product.training.kernels import apply; print(apply(21), sum(apply.stats.cache_hits.values()))"
    environment = environment or {"XDG_CACHE_HOME": str(install_directory.parent / "cache")}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=install_directory, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return tuple(map(int, result.stdout.split()))


def test_editing_an_imported_module_in_another_directory_invalidates_the_caller(install_directory):
    assert run_kernel(install_directory) == (42, 0)
    for name, old, new, expected in [
        ("unrelated.py", "1", "2", (42, 1)),
        ("geometry/scaling.py", "* x", "* x + 1", (43, 0)),
        ("constants.py", "2", "3", (64, 0)),
    ]:
        path = install_directory / "product" / name
        path.write_text(path.read_text().replace(old, new))
        assert run_kernel(install_directory) == expected


def test_corrupt_cache_is_rebuilt_and_the_install_is_never_written(install_directory, tmp_path):
    installed_paths = set(install_directory.rglob("*"))
    assert run_kernel(install_directory) == (42, 0)
    [index_path], [code_path] = (list(tmp_path.glob(f"cache/**/*.{suffix}")) for suffix in ("nbi", "nbc"))
    code = code_path.read_bytes()
    offset = len(code) // 3
    for path, corrupt_data in (index_path, b""), (code_path, code[:offset] + bytes(512) + code[offset + 512 :]):
        path.write_bytes(corrupt_data)
        assert run_kernel(install_directory) == (42, 0)
    assert run_kernel(install_directory) == (42, 1)
    assert set(install_directory.rglob("*")) == installed_paths


def test_kernel_runs_without_a_writable_directory(install_directory):
    (file_path := install_directory / "product/training/__pycache__").touch()  # a file blocks root too
    assert run_kernel(install_directory, HOME=str(file_path)) == (42, 0)
