"""The tracker's time per frame, against a reference resize that scales with the machine."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tracker.benchmarks.measurement import BenchmarkResult, pin_to_one_core
from tracker.camera import Camera
from tracker.horizon.tracker import HorizonTracker
from tracker.simulator.effects.link import AnalogChannel
from tracker.video.files import read_video
from tracker.yuv import YuvImage

SIZE, FULL_HD = (640, 480), (1920, 1080)
PINHOLE, FISHEYE = Camera.from_fov(70), Camera.from_fov(110, "fisheye")
BASELINE_TIME_RATIO = 2.8  # the fastest public detector's time over the reference's; the limits are fractions of it
BATCH_SIZE = 20  # frames held in memory at once
BATCHES_PER_SECOND = 3

type Prepare = Callable[[np.ndarray], Any]


class TimedCall:
    """One call on one kind of frame, timed in thread CPU time, which excludes other processes."""

    def __init__(self, step: Callable[[np.ndarray], bool], prepare: Prepare = np.copy) -> None:
        self._step, self._prepare = step, prepare
        self._times_ms: list[float] = []
        self._valid_count = 0

    def run(self, batch: list[np.ndarray]) -> None:
        """Play `batch` forward, backward and forward, so the filter sees no jump. The first call warms the caches."""
        frames = [self._prepare(image) for image in batch]
        self._step(frames[0])
        for frame in frames[1:] + frames[-2::-1] + frames[1:]:
            start_s = time.thread_time()
            self._valid_count += self._step(frame)
            self._times_ms.append(1e3 * (time.thread_time() - start_s))

    def get_percentile_ms(self, percentile: float = 50) -> float:
        return float(np.percentile(self._times_ms, percentile))

    @property
    def valid_note(self) -> str:
        return f"{self._valid_count / len(self._times_ms):.0%} valid"


def measure_updates(video: Path, seconds: float) -> Iterator[BenchmarkResult]:
    cases = _time_cases(video, seconds)
    reference_ms, median_ms = cases["reference"].get_percentile_ms(), cases["plain"].get_percentile_ms()
    baseline_ms = BASELINE_TIME_RATIO * reference_ms

    def report_median(name: str, case: TimedCall, limit: float) -> BenchmarkResult:
        note = f"{case.get_percentile_ms() / reference_ms:.2f} x reference, {case.valid_note}"
        return BenchmarkResult(
            name,
            value=case.get_percentile_ms(),
            unit="ms",
            limit=limit * baseline_ms,
            target=0.6 * limit * baseline_ms,
            note=note,
        )

    def report_ratio(name: str, case: TimedCall, percentile: float, target: float) -> BenchmarkResult:
        note = f"{case.get_percentile_ms(percentile):.2f} ms, {case.valid_note}"
        return BenchmarkResult(
            name, value=case.get_percentile_ms(percentile) / median_ms, unit="x", limit=2, target=target, note=note
        )

    yield BenchmarkResult("reference: INTER_AREA resize to 128x128", value=reference_ms, unit="ms")
    yield report_median("update(), 640x480, median", cases["plain"], 0.33)
    yield report_ratio("  99th percentile, over that median", cases["plain"], 99, 1.5)
    yield report_ratio("  the same with link noise", cases["noisy"], 99, 1.5)
    yield report_ratio("  the same with no horizon", cases["shuffled"], 99, 1.5)
    yield report_ratio("  median at 1920x1080, over that median", cases["full hd"], 50, 1.3)
    yield report_ratio("  the same from I420", cases["i420"], 50, 1.3)
    yield report_median("detect(), median", cases["detect"], 0.6)
    yield report_median("update() through a fisheye, median", cases["fisheye"], 0.4)


def measure_generic_target(video: Path, seconds: float) -> Iterator[BenchmarkResult]:
    """Numba reads its target at import, so this runs in a subprocess."""
    command = [sys.executable, "-P", "-m", __name__, str(video), str(seconds)]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    reference_ms, median_ms = map(float, output.split())
    baseline_ms, note = BASELINE_TIME_RATIO * reference_ms, f"{median_ms / reference_ms:.2f} x reference"
    yield BenchmarkResult(
        "update() with 128-bit vectors, median",
        value=median_ms,
        unit="ms",
        limit=0.55 * baseline_ms,
        target=0.35 * baseline_ms,
        note=note,
    )


def _time_cases(video: Path, seconds: float, only: Collection[str] = ()) -> dict[str, TimedCall]:
    """Interleave the cases, so that thermal throttling or load affects all of them equally."""
    cases = {name: case for name, case in _build_cases().items() if name in only or not only}
    with pin_to_one_core():
        images = _loop_frames(video)
        for _ in range(max(1, round(BATCHES_PER_SECOND * seconds))):
            batch = list(itertools.islice(images, BATCH_SIZE))
            for case in cases.values():
                case.run(batch)
    return cases


def _build_cases() -> dict[str, TimedCall]:
    link, rng, detector = AnalogChannel.from_strength(1), np.random.default_rng(0), HorizonTracker(PINHOLE)
    return {
        "reference": TimedCall(lambda frame: cv2.resize(frame, (128, 128), interpolation=cv2.INTER_AREA) is None),
        "plain": TimedCall(_build_update_step(PINHOLE)),
        "noisy": TimedCall(_build_update_step(PINHOLE), lambda image: link.transmit(image, rng)),
        "shuffled": TimedCall(_build_update_step(PINHOLE), lambda image: _shuffle_tiles(image, rng)),
        "full hd": TimedCall(_build_update_step(PINHOLE), _enlarge_to_full_hd),
        "i420": TimedCall(_build_update_step(PINHOLE), _convert_to_full_hd_i420),
        "detect": TimedCall(lambda frame: detector.detect(frame).valid),
        "fisheye": TimedCall(_build_update_step(FISHEYE), _build_fisheye_warp()),
    }


def _build_update_step(camera: Camera) -> Callable[[np.ndarray], bool]:
    tracker, clock = HorizonTracker(camera), itertools.count(0, 1 / 30)
    return lambda frame: tracker.update(frame, next(clock)).valid


def _enlarge_to_full_hd(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image[60:-60], FULL_HD)


def _convert_to_full_hd_i420(image: np.ndarray) -> YuvImage:
    return YuvImage(cv2.cvtColor(_enlarge_to_full_hd(image), cv2.COLOR_BGR2YUV_I420).data, "I420", *FULL_HD)


def _shuffle_tiles(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tiles of sky and ground in no order: many edges, and no horizon."""
    tiles = rng.permutation([tile for band in np.vsplit(image, 12) for tile in np.hsplit(band, 16)])
    return np.vstack([np.hstack(list(band)) for band in np.split(tiles, 12)])


def _build_fisheye_warp() -> Prepare:
    """Return a warp from a 120° pinhole image to FISHEYE."""
    rays = FISHEYE.for_size(*SIZE).rays(np.dstack(np.meshgrid(*map(np.arange, SIZE))))
    x, y = np.moveaxis(Camera.from_fov(120, "pinhole").for_size(*SIZE).pixels(rays), -1, 0).astype(np.float32)
    return lambda image: cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _loop_frames(path: Path) -> Iterator[np.ndarray]:
    while True:
        with read_video(path) as video:
            for frame in video:
                yield cv2.resize(frame.image, SIZE, interpolation=cv2.INTER_AREA)


if __name__ == "__main__":
    print(
        *(
            case.get_percentile_ms()
            for case in _time_cases(Path(sys.argv[1]), float(sys.argv[2]), ("reference", "plain")).values()
        )
    )
