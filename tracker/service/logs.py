"""Logging that cannot block the loop, even when nobody reads standard error."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator

MAX_QUEUED_LINES = 200
FLUSH_TIMEOUT_S = 0.5


class _QueueHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def emit(self, record: logging.LogRecord) -> None:
        if self.lines.qsize() < MAX_QUEUED_LINES:
            self.lines.put(self.format(record))

    def write_lines(self) -> None:
        for line in iter(self.lines.get, None):
            with contextlib.suppress(OSError):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))


@contextlib.contextmanager
def log_in_background() -> Iterator[None]:
    root, handler = logging.getLogger(), _QueueHandler()
    original_handlers, root.handlers = root.handlers, [handler]
    handler.setFormatter(original_handlers[0].formatter if original_handlers else None)
    writer = threading.Thread(target=handler.write_lines, daemon=True)
    writer.start()
    try:
        yield
    finally:
        handler.lines.put(None)
        writer.join(FLUSH_TIMEOUT_S)
        root.handlers = original_handlers
