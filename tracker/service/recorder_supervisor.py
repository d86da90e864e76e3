"""Supervision of the recorder process."""

import os
import time
from pathlib import Path

from mlda_engine.errors import InputError
from tracker.config import Settings
from tracker.service.worker_process import WorkerProcess

CHECK_PERIOD_S = 1.0
GRACE_S = 5.0  # to write the file's index


class RecorderSupervisor:
    def __init__(self, settings: Settings) -> None:
        directory = Path(settings.record.folder or "")
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot record to {directory}: {error.strerror}") from None
        if not os.access(directory, os.W_OK):
            raise InputError(f"cannot record to {directory}: it is not writable")
        self._settings, self._checked_s = settings, 0.0
        self._start_worker()

    def restart_if_exited(self) -> None:
        if time.monotonic() > self._checked_s + CHECK_PERIOD_S:
            self._checked_s = time.monotonic()
            if self._worker.has_exited:
                self._worker.kill()
                self._start_worker()

    def close(self) -> None:
        self._worker.stop()

    def _start_worker(self) -> None:
        self._worker = WorkerProcess("tracker.recorder.process", self._settings, grace_s=GRACE_S)
        self._checked_s = time.monotonic()
