"""The steady-state overhead of `horizon replay` over decoding and tracking."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tracker.benchmarks.measurement import BenchmarkResult, pin_to_one_core
from tracker.camera import Camera
from tracker.horizon.tracker import HorizonTracker
from tracker.offline.replay import ReplayOptions, replay_video, track_frames
from tracker.offline.rows import open_row_writer
from tracker.offline.segment import VideoSegment
from tracker.video.allocator import configure_allocator
from tracker.video.files import read_video

MAX_DURATION_S = 10.0  # of the video
MAX_OVERHEAD_RATIO = 1.15


def measure_replay(video: Path, seconds: float) -> Iterator[BenchmarkResult]:
    """Each result is the minimum over the passes. Decoding and tracking overlap only with a second core."""
    configure_allocator()  # so that decoding alone gains from it too
    tracker, cores = HorizonTracker(Camera.from_fov(70)), os.process_cpu_count() or 1
    passes, start_s = list[tuple[float, ...]](), time.monotonic()
    while not passes or time.monotonic() < start_s + seconds:
        with pin_to_one_core():
            single_core_ms = (*_time_decode_and_update(video, tracker), _time_replay(video, tracker, 1))
        passes.append((*single_core_ms, _time_replay(video, tracker, cores)))
    decode_ms, update_ms, one_core_ms, all_cores_ms = map(min, zip(*passes, strict=True))
    limit_ms, target_ms = MAX_OVERHEAD_RATIO * (decode_ms + update_ms), max(decode_ms, update_ms)
    yield BenchmarkResult(
        "decoding alone, per frame", value=decode_ms, unit="ms", note=f"and update() takes {update_ms:.2f} ms"
    )
    yield BenchmarkResult("replay to CSV on one core, per frame", value=one_core_ms, unit="ms", limit=limit_ms)
    yield BenchmarkResult(
        "replay to CSV on all cores, per frame",
        value=all_cores_ms,
        unit="ms",
        limit=limit_ms,
        target=target_ms,
        note=f"{1e3 / all_cores_ms:.0f} frames/s",
    )


def _time_decode_and_update(path: Path, tracker: HorizonTracker) -> tuple[float, float]:
    """Return the milliseconds per frame of decoding alone, and of `update()`."""
    with read_video(path) as video:
        updates_s = [update_s for _, _, update_s in track_frames(VideoSegment(video, seconds=MAX_DURATION_S), tracker)]
    with read_video(path) as video:
        start_s = time.process_time()
        count = sum(1 for _ in VideoSegment(video, seconds=MAX_DURATION_S))
        return 1e3 * (time.process_time() - start_s) / count, 1e3 * sum(updates_s) / count


def _time_replay(path: Path, tracker: HorizonTracker, cores: int) -> float:
    clock = time.process_time if cores == 1 else time.perf_counter
    with ReplayOptions(cores=cores).open(path) as video, tempfile.TemporaryFile("w") as table:
        start_s = clock()
        fix_table = replay_video(
            VideoSegment(video, seconds=MAX_DURATION_S), tracker, open_row_writer(table, Path("rows.csv")), cores=cores
        )
        return 1e3 * (clock() - start_s) / len(fix_table)
