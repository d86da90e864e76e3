"""The service: each frame is tracked and its fix published before any other work."""

import gc
import logging
import os
import signal
import time
from contextlib import ExitStack, closing

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.config import Settings
from tracker.fix import Fix, format_lens_warning
from tracker.service.capture_supervisor import LATE_REASON, CaptureSupervisor, Outage
from tracker.service.health import Health
from tracker.service.logs import log_in_background
from tracker.service.recorder_supervisor import RecorderSupervisor
from tracker.service.systemd import Systemd
from tracker.stream.gyro import GyroReceiver
from tracker.stream.publisher import Publisher
from tracker.stream.snapshot_server import SnapshotServer
from tracker.stream.sockets import Sockets
from tracker.stream.wire import Message
from tracker.video.frame import CapturedFrame
from tracker.video.source import parse_source

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
IGNORED_SIGHUP = (signal.SIGHUP, signal.SIG_IGN)  # as nohup leaves it
# The work is a fraction of a millisecond on one core. Thread pools would only add wake-ups and memory.
SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "OPENCV_LOG_LEVEL": "ERROR"}


def serve(settings: Settings) -> None:
    """Run until a signal or the end of the video."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT | dict(os.environ))
    stop_signals = [
        signal_number
        for signal_number in STOP_SIGNALS
        if (signal_number, signal.getsignal(signal_number)) != IGNORED_SIGHUP
    ]
    for signal_number in stop_signals:  # a compiler cannot be interrupted, and the workers exit with their parent
        signal.signal(signal_number, lambda *_: os._exit(0))
    with ExitStack() as stack:
        daemon = Daemon(settings, stack)
        for signal_number in stop_signals:
            signal.signal(signal_number, lambda *_: daemon.stop())
        daemon.run()


class Daemon:
    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Ordered to reject invalid input early, and to let the workers start while Numba loads."""
        self._source = parse_source(settings.source)
        self._delay_s = settings.capture.delay_ms / 1000
        self._health, self._systemd, self._stopping = Health(), Systemd(), False
        self._has_warned_about_lens = False
        stack.enter_context(log_in_background())
        self._snapshot_server = stack.enter_context(
            closing(SnapshotServer(settings.stream.bind, self._health.get_report))
        )
        sockets = stack.enter_context(closing(Sockets(settings.stream)))
        self._publisher = Publisher(sockets, settings.stream.bind, self._source.live)
        self._gyro = GyroReceiver(sockets, settings.stream.gyro) if settings.stream.gyro else None
        self._capture = stack.enter_context(closing(CaptureSupervisor(self._source, settings, self._health.counts)))
        self._recorder = stack.enter_context(closing(RecorderSupervisor(settings))) if settings.record.folder else None
        from tracker.factory import create_tracker  # only now, since it imports NumPy and Numba
        from tracker.service.compilation import compile_in_parallel

        self._tracker = create_tracker(settings)
        self._capture.validate_source()
        compile_in_parallel()
        self._tracker.warm_up()
        if self._recorder:
            self._snapshot_server.wait_for_recorder()
        gc.freeze()  # a full collection over Numba's objects would stall a frame by tens of milliseconds
        log.info("publishing %s on %s", self._source, settings.stream.bind)
        if not (settings.camera.file or settings.camera.hfov_deg):
            log.info("there is no pitch without the lens: give --hfov DEG or --camera FILE")

    def run(self) -> None:
        self._systemd.notify("READY=1")
        for event in self._capture:
            if isinstance(event, CapturedFrame):
                self._track_frame(event)
            else:
                self._publish_outage(event)
            self._systemd.feed_watchdog(self._health)
            if self._recorder:
                self._recorder.restart_if_exited()
            if self._stopping:
                self._publish_outage(Outage("the service stopped"))
                break
        self._systemd.notify("STOPPING=1")

    def stop(self) -> None:
        self._stopping = True

    def _track_frame(self, captured: CapturedFrame) -> None:
        frame, t_capture_ns = captured.frame, round((captured.capture_time_s - self._delay_s) * 1e9)
        rates = self._gyro.get_rates_at(t_capture_ns) if self._gyro else frame.rates
        start_ns = time.monotonic_ns()
        try:
            fix = self._tracker.update(frame.pixels, frame.time_s, rates)
        except InputError as error:  # such as a size that the lens does not fit; a live source may yet change
            if not self._source.live:
                raise
            return self._publish_outage(Outage(str(error)))
        self._warn_about_lens(fix)
        now_ns = time.monotonic_ns()  # one reading for check and timestamp: a stall could separate two
        if self._capture.is_late(captured, now_ns / 1e9):  # this process was stalled
            return self._publish_outage(Outage(LATE_REASON))
        message = self._publisher.send(fix, frame.index, t_capture_ns, now_ns - start_ns, now_ns)
        return self._distribute_message(message, captured, rates)

    def _warn_about_lens(self, fix: Fix) -> None:
        if fix.suggested_hfov is not None and not self._has_warned_about_lens:
            self._has_warned_about_lens = True
            log.warning("%s", format_lens_warning(fix.suggested_hfov))

    def _publish_outage(self, outage: Outage) -> None:
        self._distribute_message(self._publisher.send(Fix("no_video", reason=outage.reason), None, time.monotonic_ns()))

    def _distribute_message(
        self, message: Message, captured: CapturedFrame | None = None, rates: Vector | None = None
    ) -> None:
        self._health.record_message(message)
        recorded = self._snapshot_server.serve_requests(
            message, captured and captured.frame.pixels, rates, self._tracker.layers
        )
        self._health.counts.unrecorded += bool(self._recorder and not recorded)
