"""The recorder process. While it cannot write it sends no requests, and the daemon counts the missed messages."""

import contextlib
import logging
import os
import shutil
import signal
import threading
import time

from tracker.config import Settings
from tracker.recorder.writer import RecordingWriter
from tracker.stream.autopilot_attitude import AttitudeReceiver
from tracker.stream.snapshot_client import SnapshotClient

log = logging.getLogger(__name__)

QUEUE_LENGTH = 24
RETRY_PERIOD_S = 2.0
RESUME_MARGIN_MB = 20  # so that a nearly full disk does not fill up with tiny files
NICENESS = 5


def main(settings: Settings, stopping: threading.Event) -> None:
    os.nice(NICENESS)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    last_error_message = None
    while not stopping.is_set():
        try:
            _check_free_space(settings, RESUME_MARGIN_MB)
            _record_file(settings, stopping)
        except OSError as error:
            if (error_message := error.strerror or str(error)) != last_error_message:
                path_prefix = f"{error.filename}: " if error.filename else ""
                log.warning("not recording to %s: %s%s", settings.record.folder, path_prefix, error_message)
            last_error_message = error_message
            stopping.wait(RETRY_PERIOD_S)


def _record_file(settings: Settings, stopping: threading.Event) -> None:
    endpoint = settings.stream.bind
    with SnapshotClient(endpoint, layers=True, recorder_queue=QUEUE_LENGTH) as client:
        while not (snapshot := client.receive(0.1)):  # a service that never starts leaves no file
            if stopping.is_set():
                return
        with AttitudeReceiver(endpoint) as autopilot, contextlib.closing(RecordingWriter(settings)) as writer:
            log.info("recording to %s", writer.path)
            checked_s = time.monotonic()
            while snapshot or not stopping.is_set():
                if snapshot:
                    writer.add_snapshot(snapshot)
                for attitude in autopilot.receive_attitudes():
                    writer.add_attitude(attitude)
                if time.monotonic() > checked_s + 1:
                    checked_s = time.monotonic()
                    _check_free_space(settings)
                snapshot = client.receive(0.1)


def _check_free_space(settings: Settings, margin_mb: int = 0) -> None:
    if shutil.disk_usage(settings.record.folder or "").free < (settings.record.keep_free_mb + margin_mb) * 1e6:
        raise OSError(f"free disk space is below record.keep_free_mb ({settings.record.keep_free_mb} MB)")
