"""One progress bar shared by the worker threads, which also signals cancellation to them."""

import threading
from concurrent.futures import CancelledError
from typing import Self

from tqdm import tqdm


class Progress:
    """After the context exits, for example on Ctrl-C, `advance` raises `CancelledError`."""

    def __init__(self) -> None:
        self._bar = tqdm(unit=" frames", leave=False, disable=None)  # shown on a terminal only
        self._lock, self._is_closed = threading.Lock(), False

    def add_expected_frames(self, frame_count: int | None) -> None:
        with self._lock:
            self._bar.total = (self._bar.total or 0) + (frame_count or 0)

    def advance(self) -> None:
        self.raise_if_cancelled()
        with self._lock:
            self._bar.update()

    def raise_if_cancelled(self) -> None:
        if self._is_closed:
            raise CancelledError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._bar.close()
