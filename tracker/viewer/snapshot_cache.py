"""The page's state. A snapshot is requested and encoded only when a page requests it."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from tracker.drawing import draw_overlay, encode_jpeg_base64
from tracker.layers import Layers
from tracker.stream.snapshot_client import Snapshot, SnapshotClient

CACHE_LIFETIME_S = 0.04  # requests within this interval share a snapshot, which bounds the service's load
RECEIVE_TIMEOUT_S = 0.5
# (maximum width, JPEG quality) by reduction level. Each level has roughly 0.6 of the bytes of the one before.
IMAGE_FORMATS = ((960, 70), (800, 50), (640, 40), (480, 40), (400, 30), (320, 25), (240, 20), (160, 20))


class SnapshotCache:
    """Any thread may call `get_state`; the work runs on the thread that owns the ZeroMQ socket."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint, self._stack = endpoint, ExitStack()
        self._executor = ThreadPoolExecutor(1, "snapshot")
        self._client = self._executor.submit(
            lambda: self._stack.enter_context(SnapshotClient(endpoint, layers=True))
        ).result()
        self._snapshot: Snapshot | None = None
        self._received_s = -math.inf
        self._images: dict[tuple[frozenset[str], int], str | None] = {}

    def get_state(self, show: frozenset[str], reduction: int) -> dict[str, Any]:
        """Return the wire message as `fix`, `health`, a JPEG `image` and its `age_s`; only `endpoint` on a timeout.

        `reduction` indexes IMAGE_FORMATS, and is limited to its last index.
        """
        return self._executor.submit(self._build_state, show, min(reduction, len(IMAGE_FORMATS) - 1)).result()

    def _build_state(self, show: frozenset[str], reduction: int) -> dict[str, Any]:
        if time.monotonic() - self._received_s > CACHE_LIFETIME_S:
            self._snapshot, self._images = self._client.receive(timeout=RECEIVE_TIMEOUT_S), {}
            self._received_s = time.monotonic()
        if (snapshot := self._snapshot) is None:
            return {"endpoint": self._endpoint}
        if (show, reduction) not in self._images:
            self._images[show, reduction] = _encode_image(snapshot, show, *IMAGE_FORMATS[reduction])
        return {
            "endpoint": self._endpoint,
            "fix": snapshot.message,
            "health": snapshot.health,
            "image": self._images[show, reduction],
            "reduction": reduction,
            "masked_fraction": float(snapshot.layers.masked.mean()) if snapshot.layers else None,
            "age_s": (time.monotonic_ns() - snapshot.message["t_capture_ns"]) / 1e9,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.submit(self._stack.close)
        self._executor.shutdown()


def _encode_image(snapshot: Snapshot, show: frozenset[str], max_width: int, quality: int) -> str | None:
    if snapshot.image is None:
        return None
    canvas = draw_overlay(snapshot.image, snapshot.fix, snapshot.layers or Layers(), show=show, width=max_width)
    return encode_jpeg_base64(canvas, quality)
