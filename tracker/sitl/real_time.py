"""A sensor that runs on the wall clock: frames go to `horizon run` over a pipe, and fixes return over ZeroMQ."""

import contextlib
import fcntl
import logging
import os
import subprocess
import tempfile
import time
from collections import deque
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mlda_engine.errors import InputError
from tracker.camera.files import write_ros
from tracker.client import Subscriber
from tracker.config import CaptureSettings
from tracker.fix import Fix
from tracker.leveller import MAX_AGE_S
from tracker.service.worker_process import start_horizon_command
from tracker.sitl.aircraft import AircraftState
from tracker.sitl.instruments import Instruments
from tracker.sitl.loop import FPS, PERIOD_S, generate_entry
from tracker.stream.gyro import GyroSender

log = logging.getLogger(__name__)

STARTUP_TIMEOUT_S = 600.0  # the first launch compiles the kernels
PIPE_BYTES = 1 << 20
TIME_BASE = Fraction(1, 1_000_000)
MIN_SPEED = 0.2
RENDERING_FRACTION = 0.4  # of each period; the rest is left to the service


class ServiceSensor:
    """Starts the service on a private endpoint, and returns when it publishes fixes. `stack` stops it.

    Each call returns at the start of its period. `speed` is simulation time over wall-clock time: 1, or less if
    rendering is too slow for that. A period that is already over is not rendered.
    """

    def __init__(self, instruments: Instruments, stack: contextlib.ExitStack) -> None:
        self.endpoint = f"ipc://@mav-horizon-sitl/{os.urandom(4).hex()}"
        self._instruments = instruments
        self._first_state = next(generate_entry(instruments.scenario))
        self.speed = _measure_speed(instruments, self._first_state)
        self._wall_period_s = PERIOD_S / self.speed
        delay_count = round(instruments.scenario.delay_s * FPS)
        self._pending: deque[tuple[np.ndarray, float] | None] = deque([None] * delay_count)
        self._capture_times_s: list[float] = []  # in simulation time, by the service's frame index
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._log_path = directory / "service.log"
        max_age_s = (instruments.scenario.delay_s + MAX_AGE_S) / self.speed  # the controller applies its own limit
        self._subscriber = stack.enter_context(Subscriber(self.endpoint, max_age_s))
        self._gyro_sender = stack.enter_context(GyroSender(f"{self.endpoint}/gyro"))
        self._service = self._start_service(directory, stack)
        self._open_video(stack)
        self._start_s, self._period_index, self.skipped_frame_count = time.monotonic(), 0, 0
        self._wait_for_service()
        self.skipped_frame_count = 0

    def __call__(self, state: AircraftState) -> Fix | None:
        self._period_index += 1
        deadline_s = self._start_s + self._period_index * self._wall_period_s
        is_late = time.monotonic() > deadline_s + self._wall_period_s
        self.skipped_frame_count += is_late
        image = None if is_late else self._instruments.capture_frame(state)
        self._pending.append(None if image is None else (image, state.time_s))
        time.sleep(max(deadline_s - time.monotonic(), 0))
        fix = self._receive_fix()
        if rates := self._instruments.read_gyro(state):
            self._gyro_sender.send([rate * self.speed for rate in rates], round(deadline_s * 1e9))
        if delivered := self._pending.popleft():
            self._write_frame(*delivered)
        if self._service.poll() is not None:
            message = self._log_path.read_text()[-300:]
            raise InputError(f"the service stopped with status {self._service.returncode}: {message}")
        return fix

    def _receive_fix(self) -> Fix | None:
        """The newest fix, converted from wall-clock time to simulation time."""
        fix, envelope = self._subscriber.latest(timeout=0), self._subscriber.envelope
        if not (fix and envelope):
            return None
        p, q, r = (rate / self.speed for rate in fix.rates or (0, 0, 0))
        time_s = None if envelope.frame is None else self._capture_times_s[envelope.frame]
        return replace(fix, time_s=time_s, rates=fix.rates and (p, q, r), age_s=(fix.age_s or 0) * self.speed)

    def _start_service(self, directory: Path, stack: contextlib.ExitStack) -> subprocess.Popen[bytes]:
        lens_path, config_path = directory / "lens.yaml", directory / "settings.toml"
        write_ros(self._instruments.lens, lens_path, "simulated")
        delay_ms, max_age_s = 1000 * len(self._pending) * self._wall_period_s, CaptureSettings().max_age_s / self.speed
        config_path.write_text(f'[capture]\nformat = "nut"\ndelay_ms = {delay_ms:.3f}\nmax_age_s = {max_age_s}\n')
        arguments = ["-", "--config", str(config_path), "--camera", str(lens_path), "--bind", self.endpoint]
        arguments += ["--gyro", f"{self.endpoint}/gyro"]
        log_file = stack.enter_context(self._log_path.open("w"))
        return stack.enter_context(
            start_horizon_command("run", *arguments, stdin=subprocess.PIPE, stderr=log_file, bufsize=0)
        )

    def _open_video(self, stack: contextlib.ExitStack) -> None:
        """NUT carries uncompressed frames with their timestamps, so the service dates skipped frames correctly."""
        assert self._service.stdin
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._service.stdin, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._container = av.open(self._service.stdin, "w", format="nut", container_options={"flush_packets": "1"})
        self._stream = self._container.add_stream("rawvideo", rate=FPS)
        self._stream.codec_context.time_base = TIME_BASE
        self._stream.width, self._stream.height = self._instruments.lens.size
        self._stream.pix_fmt = "bgr24"
        stack.callback(self._close_video)

    def _close_video(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # Ctrl-C stops the service first
            self._container.close()

    def _write_frame(self, image: np.ndarray, capture_time_s: float) -> None:
        self._capture_times_s.append(capture_time_s)
        frame = av.VideoFrame.from_ndarray(image, format="bgr24")
        frame.pts, frame.time_base = round(self._period_index * self._wall_period_s / TIME_BASE), TIME_BASE
        with contextlib.suppress(BrokenPipeError):  # the caller reports the service's own message
            self._container.mux(self._stream.encode(frame))

    def _wait_for_service(self) -> None:
        log.info("starting the service; its first launch compiles the kernels, which takes a while")
        while not ((fix := self(self._first_state)) and fix.status != "no_video"):
            if time.monotonic() > self._start_s + STARTUP_TIMEOUT_S:
                raise InputError(f"the service tracked no frame in {STARTUP_TIMEOUT_S:g} s: try a smaller --size")


def _measure_speed(instruments: Instruments, state: AircraftState, frame_count: int = 12) -> float:
    instruments.render_frame(state)  # loads the kernels
    start_s = time.monotonic()
    for _ in range(frame_count):
        instruments.render_frame(state)
    speed = max(RENDERING_FRACTION * PERIOD_S * frame_count / (time.monotonic() - start_s), MIN_SPEED)
    if speed < 1:
        log.info("rendering is too slow for real time: flying at %.0f%% of it", 100 * speed)
    return min(speed, 1.0)
