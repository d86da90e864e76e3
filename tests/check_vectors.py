"""Show whether the kernels of `update()` are vectorised, and that they compile for aarch64.

    python tests/check_vectors.py

It compiles them for 128-bit vectors, tracks a bundled flight, and has LLVM emit each kernel for this machine and
for a Cortex-A72. It fails if a kernel that takes a tenth of the kernels' time has no vector arithmetic.
"""

import cProfile
import gc
import os
import platform
import pstats
import re
import sys
import tempfile
from pathlib import Path

CLIP = Path(__file__).parents[1] / "replay_videos/noisy_link.mp4"
HOT_FRACTION = 0.1
# Arithmetic on whole vectors, and on single floats. Loads, stores and shuffles are not counted.
X86 = (
    r"\tv?(?:(?:add|sub|mul|div|min|max|sqrt)p[sd]|p(?:add|sub|mul|madd|min|max|avg|sad)\w+)\t",
    r"\tv?(?:add|sub|mul|div|min|max|sqrt)s[sd]\t",
)
ARM = (
    r"\t[fsu]?(?:add|sub|mul|ml[as]|div|min|max|sqrt|abd)\w*\tv\d+\.",
    r"\tfn?m?(?:add|sub|mul|div|min|max|sqrt|abd)\w*\t[sd]\d",
)


def profile_kernels() -> dict[tuple[str, str], float]:
    """By file and function. A kernel's time includes the kernels that it calls."""
    import av

    from tracker import Camera, HorizonTracker

    tracker = HorizonTracker(Camera.from_file(CLIP.with_suffix(".yaml")))
    with av.open(str(CLIP)) as video:
        frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
    for _ in range(2):  # the first pass compiles
        with cProfile.Profile() as profile:
            for index, frame in enumerate(frames):
                tracker.update(frame, index / 30)
    return {(file, name): row[2] / len(frames) for (file, _, name), row in pstats.Stats(profile).stats.items()}


def emit_arm_assembly(source: str) -> str:
    """Assembly from the optimised LLVM source. LLVM stops the program at anything that aarch64 cannot do."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    source = source.replace(
        "llvm.x86.atomic", "atomic"
    )  # Numba's reference count_instructions, lowered for this machine already
    module = llvm.parse_assembly(re.sub(r'"target-(?:cpu|features)"="[^"]*"', "", source))
    module.triple = "aarch64-unknown-linux-gnu"
    machine = llvm.Target.from_triple(module.triple).create_target_machine(cpu="cortex-a72", opt=3)
    module.data_layout = str(machine.target_data)
    return machine.emit_assembly(module)


def count_instructions(assembly: str, patterns: tuple[str, str]) -> tuple[int, ...]:
    return tuple(len(re.findall(pattern, assembly)) for pattern in patterns)


def main() -> int:
    from mlda_engine.runtime.dispatchers import KernelDispatcher

    seconds, rows = profile_kernels(), []
    for kernel in [item for item in gc.get_objects() if isinstance(item, KernelDispatcher)]:
        if time_s := seconds.get((kernel.py_func.__code__.co_filename, kernel.__name__)):
            signature, name = kernel.signatures[0], f"{kernel.py_func.__module__}.{kernel.__name__}"
            here = count_instructions(kernel.inspect_asm(signature), ARM if platform.machine() == "aarch64" else X86)
            rows.append(
                (time_s, name, here, count_instructions(emit_arm_assembly(kernel.inspect_llvm(signature)), ARM))
            )
    total_s, failed = sum(row[0] for row in rows), False
    print(f"{'kernel':48} {'time':>5}  {'vector/scalar here':>18}  {'on aarch64':>12}")
    for time_s, name, here, arm in sorted(rows, reverse=True):
        scalar = time_s > HOT_FRACTION * total_s and not (here[0] and arm[0])
        native_text, arm_text = ("{}/{}".format(*pair) for pair in (here, arm))
        print(f"{name:48} {time_s / total_s:5.0%}  {native_text:>18}  {arm_text:>12}{'  NOT VECTORISED' * scalar}")
        failed |= scalar
    return int(failed or not rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:  # Numba cannot show the assembly of a cached kernel
        # Without monitoring, the profiler does not see kernels.
        os.environ.update(NUMBA_CACHE_DIR=empty_cache, NUMBA_CPU_NAME="generic", NUMBA_ENABLE_SYS_MONITORING="1")
        sys.exit(main())
