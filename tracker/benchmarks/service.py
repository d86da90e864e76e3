"""The running service: latency, CPU and memory use, and launch time."""

import contextlib
import itertools
import math
import os
import socket
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import psutil

from mlda_engine.errors import InputError
from tracker.benchmarks.measurement import BenchmarkResult
from tracker.client import Subscriber
from tracker.config import load_settings
from tracker.service.health import HealthReport
from tracker.service.worker_process import start_horizon_command
from tracker.stream.snapshot_client import SnapshotClient
from tracker.video.files import read_video

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
LENS = ("--hfov", "70")
SIZE = 640, 480
RAW_FRAME_COUNT = 120
WARM_UP_S = 1.0
TIMEOUT_S = 5.0  # for each frame but the first, which may wait for the compiler
CLIENT_COUNT = 10
VIEWER_PERIOD_S = 1 / 15
VIEWER_PATH = "state?layer=horizon&layer=tree&layer=sky"


class RunningService:
    """A `horizon run` that has given its first fix."""

    def __init__(self, process: subprocess.Popen[bytes], endpoint: str, subscriber: Subscriber) -> None:
        self.process, self.endpoint = psutil.Process(process.pid), endpoint
        self._subscriber, self._popen = subscriber, process
        self._receive_overhead_ms(math.inf)

    def collect_overheads_ms(self, seconds: float) -> list[float]:
        """For each frame, the milliseconds from its decoding to the subscriber's fix, less those in `update()`."""
        deadline_s, overheads_ms = time.monotonic() + seconds, [self._receive_overhead_ms()]
        while time.monotonic() < deadline_s:
            overheads_ms.append(self._receive_overhead_ms())
        return overheads_ms[1:]

    def get_health(self) -> HealthReport:
        with SnapshotClient(self.endpoint, image=False) as client:
            while not (snapshot := client.receive(1)):
                self._receive_overhead_ms()
        return snapshot.health

    def _receive_overhead_ms(self, timeout_s: float = TIMEOUT_S) -> float:
        deadline_s = time.monotonic() + timeout_s
        while self._popen.poll() is None:
            if time.monotonic() > deadline_s:
                raise InputError("the service tracks no new frame: measure it on a video that moves")
            fix, envelope = self._subscriber.latest(), self._subscriber.envelope
            if fix and fix.age_s and envelope and envelope.update_ns:
                return 1000 * fix.age_s - envelope.update_ns / 1e6
        raise InputError("the service stopped; `horizon run` on the same video shows why")


def measure_service(video: Path, seconds: float) -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory(prefix="mav-horizon-") as name:
        directory = Path(name)
        _write_raw(video, directory / "video.raw")
        yield from _measure_latency(directory, seconds)
        yield from _measure_under_load(directory, seconds, fps=30, limit=0)
        yield from _measure_under_load(directory, seconds, fps=60, limit=None)
        yield from _measure_resources(directory, seconds)
    launch_s = statistics.median(_time_launch(video) for _ in range(3))
    yield BenchmarkResult("launch to first fix", value=launch_s, unit="s", limit=3, target=1.5)


def measure_first_launch(video: Path) -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory(prefix="mav-horizon-") as empty:
        start_s = time.monotonic()
        with _run_service(str(video), *LENS, NUMBA_CACHE_DIR=empty) as service:
            launch_s, cpu_s = time.monotonic() - start_s, get_cpu_s(service.process.pid)
    note = f"{cpu_s:.1f} s of CPU; `horizon compile` does it ahead of time"
    yield BenchmarkResult("first launch ever to first fix", value=launch_s, unit="s", limit=22, target=11, note=note)


def _measure_latency(directory: Path, seconds: float) -> Iterator[BenchmarkResult]:
    with _play_raw_video(directory, 120) as service:
        overheads_ms = service.collect_overheads_ms(seconds)
    percentiles = statistics.quantiles(overheads_ms, n=100, method="inclusive")
    yield BenchmarkResult(
        "frame to subscriber beyond update(), median",
        value=percentiles[49],
        unit="ms",
        limit=0.7,
        target=0.3,
        note="120 fps",
    )
    yield BenchmarkResult(
        "frame to subscriber beyond update(), p99", value=percentiles[98], unit="ms", limit=3, target=1, note="120 fps"
    )


def _measure_under_load(directory: Path, seconds: float, fps: int, limit: int | None) -> Iterator[BenchmarkResult]:
    with (
        _play_raw_video(directory, fps, "--record", str(directory / "recordings")) as service,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(CLIENT_COUNT):
            stack.enter_context(start_horizon_command("listen", service.endpoint, **QUIET))
        stack.enter_context(_run_viewer(service.endpoint))
        service.collect_overheads_ms(WARM_UP_S + CLIENT_COUNT * 0.2)  # waits for the clients to start
        before = service.get_health()
        service.collect_overheads_ms(seconds)
        after = service.get_health()
    skipped, unrecorded, frames = (after[key] - before[key] for key in ("skipped", "unrecorded", "frames"))
    note = f"of {frames + skipped}; {unrecorded} not recorded"
    yield BenchmarkResult(
        f"skipped at {fps} fps: recorder, viewer, ten clients",
        value=skipped,
        unit="frames",
        limit=limit,
        target=0,
        note=note,
    )


def _measure_resources(directory: Path, seconds: float) -> Iterator[BenchmarkResult]:
    with _play_raw_video(directory, 30) as service:
        processes = [service.process, *service.process.children()]
        start_s, before_s = time.monotonic(), get_cpu_s(service.process.pid)
        frames = len(service.collect_overheads_ms(seconds))
        used_s, elapsed_s = get_cpu_s(service.process.pid) - before_s, time.monotonic() - start_s
        megabytes = sum(process.memory_full_info().pss for process in processes) / 1e6
    percent = 100 * (used_s - frames * _time_frame_read(directory)) / elapsed_s
    yield BenchmarkResult(
        "service CPU at 30 fps, without decoding", value=percent, unit="% of a core", limit=8, target=3
    )
    yield BenchmarkResult("service memory (PSS)", value=megabytes, unit="MB", limit=400, target=250)


def _time_launch(video: Path) -> float:
    start_s = time.monotonic()
    with _run_service(str(video), *LENS):
        return time.monotonic() - start_s


@contextlib.contextmanager
def start_service(*arguments: str, **options: Any) -> Iterator[tuple[subprocess.Popen[bytes], str, Subscriber]]:
    """Yield `horizon run`, its endpoint and a subscriber to it. `options` are those of Popen."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with (
        start_horizon_command("run", *arguments, "--bind", endpoint, **QUIET, **options) as process,
        Subscriber(endpoint, max_age_s=10, allow_replay=True) as subscriber,
    ):
        yield process, endpoint, subscriber


def get_cpu_s(pid: int) -> float:
    """Of the process and its children, running or exited."""
    process = psutil.Process(pid)
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children()))


@contextlib.contextmanager
def _run_service(*arguments: str, **environment: str) -> Iterator[RunningService]:
    with start_service(*arguments, env=os.environ | environment) as (process, endpoint, subscriber):
        yield RunningService(process, endpoint, subscriber)


@contextlib.contextmanager
def _play_raw_video(directory: Path, fps: int, *flags: str) -> Iterator[RunningService]:
    """Run the service on raw video, which plays at any `fps` with negligible decoding cost."""
    with _run_service(
        str(directory / "video.raw"), "--config", str(_write_config(directory, fps)), "--loop", *LENS, *flags
    ) as service:
        service.collect_overheads_ms(WARM_UP_S)
        yield service


@contextlib.contextmanager
def _run_viewer(endpoint: str) -> Iterator[None]:
    """The live view, with a page open that shows every layer."""
    with start_horizon_command(
        "view", endpoint, "--port", "0", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as viewer:
        assert viewer.stdout
        url, done = viewer.stdout.readline().decode().strip() + VIEWER_PATH, threading.Event()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def poll_viewer() -> None:
            while not done.wait(VIEWER_PERIOD_S):
                opener.open(url, timeout=10).read()

        with ThreadPoolExecutor(1) as pool:
            browser = pool.submit(poll_viewer)
            try:
                yield
            finally:
                done.set()
            browser.result()


def _write_raw(video: Path, raw: Path) -> None:
    with read_video(video) as frames, raw.open("wb") as file:
        for frame in itertools.islice(frames, RAW_FRAME_COUNT):
            file.write(cv2.resize(frame.image, SIZE, interpolation=cv2.INTER_AREA).tobytes())


def _write_config(directory: Path, fps: int) -> Path:
    path = directory / "settings.toml"
    shape = f"width = {SIZE[0]}, height = {SIZE[1]}"
    path.write_text(f'capture = {{ format = "rawvideo", pixel_format = "bgr24", {shape}, fps = {fps} }}')
    return path


def _time_frame_read(directory: Path) -> float:
    """Return the CPU seconds to read one frame at 30 fps, with caches as cold between frames as in the service."""
    times_s = []
    with read_video(directory / "video.raw", load_settings(_write_config(directory, 30)).capture) as video:
        start_s = time.thread_time()
        for _ in itertools.islice(video, 30):
            times_s.append(time.thread_time() - start_s)
            time.sleep(1 / 30)
            start_s = time.thread_time()
    return statistics.median(times_s)
