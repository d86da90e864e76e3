"""The whole path from camera to client: raw 1080p I420 at 30 fps through a pipe, as from rpicam-vid."""

import itertools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from mlda_engine.errors import InputError
from tracker.benchmarks.measurement import BenchmarkResult, pin_to_one_core
from tracker.benchmarks.service import LENS, WARM_UP_S, get_cpu_s, start_service
from tracker.client import Subscriber
from tracker.video.files import read_video

WIDTH, HEIGHT, FPS = 1920, 1080, 30
FRAME_COUNT = 40  # held in memory, and played forward and backward
SETTINGS = f'capture = {{ format = "rawvideo", width = {WIDTH}, height = {HEIGHT}, fps = {FPS} }}'
MAX_UNTRACKED_FRAMES = 10 * FPS


class PipedCamera:
    """Writes frames to the service in real time, and times each one's fix."""

    def __init__(self, frames: list[np.ndarray], service: subprocess.Popen[bytes], subscriber: Subscriber) -> None:
        self._frames = itertools.cycle(frames + frames[-2:0:-1])
        self._service, self._subscriber = service, subscriber
        self._due_s = 0.0

    def collect_latencies_ms(self, seconds: float) -> list[float]:
        """From each frame's last byte to the subscriber's fix. A frame with no fix in its period is omitted."""
        latencies_ms, frame_count = list[float](), max(round(seconds * FPS), 2)
        for _ in range(frame_count + MAX_UNTRACKED_FRAMES):
            latencies_ms += filter(None, [self._time_frame()])
            if len(latencies_ms) == frame_count:
                return latencies_ms
        raise InputError(f"the service does not keep up with {WIDTH}x{HEIGHT} at {FPS} fps, or the video does not move")

    def _time_frame(self) -> float | None:
        assert self._service.stdin
        time.sleep(max(self._due_s - time.monotonic(), 0))
        self._due_s = max(self._due_s, time.monotonic() - 0.5 / FPS) + 1 / FPS
        data, pipe = next(self._frames).reshape(-1).data, self._service.stdin.fileno()
        os.write(pipe, data[:-1])
        sent_ns = time.monotonic_ns()
        os.write(pipe, data[-1:])
        while self._subscriber.latest(max(self._due_s - time.monotonic(), 0)):
            received_ns, envelope = time.monotonic_ns(), self._subscriber.envelope
            if envelope and envelope.update_ns and envelope.t_publish_ns - envelope.update_ns > sent_ns:
                return (received_ns - sent_ns) / 1e6
        return None


def measure_camera_path(video: Path, seconds: float) -> Iterator[BenchmarkResult]:
    frames = _read_i420_frames(video)
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as settings:
        print(SETTINGS, file=settings, flush=True)
        with start_service("-", "--config", settings.name, *LENS, stdin=subprocess.PIPE) as (service, _, subscriber):
            while not subscriber.latest():  # it reports `no_video` once its kernels are loaded
                if service.poll() is not None:
                    raise InputError("the service stopped; `horizon demo` shows why")
            camera = PipedCamera(frames, service, subscriber)
            camera.collect_latencies_ms(WARM_UP_S)
            start_s, start_cpu_s = time.monotonic(), get_cpu_s(service.pid)
            latencies_ms = camera.collect_latencies_ms(seconds)
            cpu_percent = 100 * (get_cpu_s(service.pid) - start_cpu_s) / (time.monotonic() - start_s)
    median_ms, conversion_ms = statistics.median(latencies_ms), _time_conversion_ms(frames)
    p99_note = f"99th percentile {np.percentile(latencies_ms, 99):.2f} ms"
    yield BenchmarkResult("reference: converting a 1080p frame to BGR", value=conversion_ms, unit="ms")
    yield BenchmarkResult(
        "last byte of a frame to its fix at a client, median", value=median_ms, unit="ms", note=p99_note
    )
    yield BenchmarkResult("  over that reference", value=median_ms / conversion_ms, unit="x", limit=2.5, target=1.5)
    yield BenchmarkResult("CPU of the whole service", value=cpu_percent, unit="% of a core")


def _read_i420_frames(path: Path) -> list[np.ndarray]:
    with read_video(path) as video:
        images = (cv2.resize(frame.image, (WIDTH, HEIGHT)) for frame in itertools.islice(video, FRAME_COUNT))
        return [cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420) for image in images]


def _time_conversion_ms(frames: list[np.ndarray]) -> float:
    """On one thread, into an existing array."""
    bgr, times_s = np.zeros((HEIGHT, WIDTH, 3), np.uint8), []
    with pin_to_one_core():
        for frame in frames:
            start_s = time.thread_time()
            cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_I420, bgr)
            times_s.append(time.thread_time() - start_s)
    return 1e3 * statistics.median(times_s)
