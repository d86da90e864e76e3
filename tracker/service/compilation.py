"""Compilation of the kernels on several cores, since Numba compiles on one thread and a first launch waits for it.

Each helper process runs some of the tracker's stages on a dummy frame, which fills the disk cache. Whatever they miss,
or fail at, `HorizonTracker.warm_up` compiles as usual.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlda_engine.runtime.jit import is_missing_from_cache
from tracker.camera import Mount
from tracker.horizon.detect.candidate_generator import CandidateGenerator, describe_candidates
from tracker.horizon.detect.detector import Detector
from tracker.horizon.detect.model import Model
from tracker.horizon.detect.verification import Measurement, verify_line
from tracker.horizon.motion.estimator import MotionEstimator
from tracker.horizon.motion.fixed_regions import FixedRegionMask
from tracker.horizon.motion.matching import match_patches
from tracker.horizon.preprocess.frame_validity import get_rejection_reason
from tracker.horizon.preprocess.frame_view import create_frame_view
from tracker.horizon.preprocess.working_image import read_planes
from tracker.horizon.projection import DEFAULT_CAMERA
from tracker.horizon.rotation import ZERO_VECTOR
from tracker.horizon.tracking.adaptation import AdaptivePriors
from tracker.horizon.tracking.fix_builder import FixBuilder
from tracker.horizon.tracking.horizon_update import fuse_horizon
from tracker.horizon.tracking.track import Track
from tracker.service.worker_process import start_python_module

HELPER_BYTES = 400 << 20  # of available memory for each helper, with a margin
LOAD_INTERVAL_S = 0.25  # over which idle cores are counted; helpers that share a core are slower than none
_LEVEL = 0.0, 1.0, 0.0
_FRAME = np.zeros((120, 160, 3), np.uint8)


def _preprocess_frame(detector: Detector) -> None:
    detector.generator.preprocess_frame(create_frame_view(_FRAME))
    get_rejection_reason(detector.generator.cells)


def _generate_candidates(detector: Detector) -> None:
    model = Model.load()
    detector.generator.analyze_frame(model.priors)
    detector.queue.fill(model.chooser, *detector.generator.generate_candidates())
    detector.queue.pop_candidate(detector.refiner.line_features)


def _examine_line(detector: Detector) -> None:
    detector.generator.cells[:] = 1
    detector.examine_line(create_frame_view(_FRAME), model := Model.load(), _LEVEL)
    detector.segmenter.segment_frame(model.segmenter)
    detector.segmenter.compute_log_odds(model.agreement_weights, _LEVEL)


def _analyze_motion(detector: Detector) -> None:
    projection, usable = detector.generator.projection, detector.generator.working_image.usable
    texture = np.random.default_rng(0).uniform(0, 255, usable.shape).astype(np.float32)
    estimator = MotionEstimator(projection)
    for _ in range(2):
        estimator.load_image(texture, usable)
        estimator.keep_image()
    estimator.estimate_motion(0.1, ZERO_VECTOR, _LEVEL, has_horizon=True)
    FixedRegionMask(projection, usable).update_mask(estimator.pyramid, 0.1, ZERO_VECTOR, ZERO_VECTOR, _LEVEL)


def _update_track(detector: Detector) -> None:
    Track().start_from(Measurement(_LEVEL, (0.0, 0.0, 1.0), 0.01, 0.01, 0.0), keep_rates=True)
    AdaptivePriors(Model.load().priors).update_priors(detector.generator, _LEVEL, 1.0, 0.0)
    FixBuilder(Mount(), has_lens=True, dip=0.0).project_horizon(detector.generator, (0.0, 0.0, 1.0))


class Stage(NamedTuple):
    run: Callable[[Detector], None]
    kernel: Callable[..., object]  # one of its kernels, which shows whether the stage is cached


# Ordered so that two helpers, which take every other one, finish together.
STAGES = (
    Stage(_examine_line, verify_line),
    Stage(_generate_candidates, describe_candidates),
    Stage(_preprocess_frame, read_planes),
    Stage(_analyze_motion, match_patches),
    Stage(_update_track, fuse_horizon),
)


def compile_in_parallel() -> None:
    """Does nothing if the cache is full or cannot be written, or if idle cores or memory allow only one helper."""
    indexes = [str(index) for index, stage in enumerate(STAGES) if is_missing_from_cache(stage.kernel)]
    if len(indexes) < 2:
        return
    import psutil  # here, so that other launches are not delayed

    idle_count = round(sum(100 - percent for percent in psutil.cpu_percent(LOAD_INTERVAL_S, percpu=True)) / 100)
    memory_count = psutil.virtual_memory().available // HELPER_BYTES
    count = min(len(indexes), os.process_cpu_count() or 1, idle_count, memory_count)
    with contextlib.ExitStack() as stack:
        helpers = [
            stack.enter_context(start_python_module(__name__, *indexes[first::count], stdin=subprocess.DEVNULL))
            for first in range(count if count > 1 else 0)
        ]
        for helper in helpers:
            helper.wait()


def run_stage(index: int) -> None:
    STAGES[index].run(Detector(CandidateGenerator(DEFAULT_CAMERA.for_size(*_FRAME.shape[1::-1]))))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        for argument in sys.argv[1:]:
            run_stage(int(argument))
