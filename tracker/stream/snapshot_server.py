"""The service's side of the snapshot channel."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgpack
import msgspec
import zmq

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.stream.snapshot_client import PLANE_NAMES, SnapshotRequest, get_snapshot_address
from tracker.stream.wire import Message

if TYPE_CHECKING:
    import numpy as np

    from tracker.layers import Layers
    from tracker.yuv import Pixels

LAYER_NAMES = ("squares", "discriminants", "sky_probability", "horizon", "masked")
MAX_PENDING_REQUESTS = 32  # per client, which also bounds the frames queued for it
RECORDER_START_TIMEOUT_S = 1.0


class SnapshotServer:
    def __init__(self, endpoint: str, get_health: Callable[[], dict[str, Any]]) -> None:
        address = get_snapshot_address(endpoint)
        self._context = zmq.Context()  # with its own thread, so that no fix waits behind a frame
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.router_mandatory, self._socket.maxmsgsize = True, 1024
        self._socket.sndhwm = 2 * MAX_PENDING_REQUESTS  # ZeroMQ's count of sent messages lags by up to half of this
        self._get_health = get_health
        self._pending: dict[bytes, tuple[SnapshotRequest, int]] = {}
        try:
            self._socket.bind(address)
        except zmq.ZMQError:
            self.close()
            raise InputError(f"{endpoint} is in use: is another service running?") from None

    def serve_requests(
        self, message: Message, image: Pixels | None, rates: Vector | None, get_layers: Callable[[], Layers]
    ) -> bool:
        """Respond to one pending request of each client. Returns whether `message` was sent to the recorder."""
        self._receive_requests()
        if not self._pending:
            return False
        header: dict[str, Any] = {"message": message, "rates": rates, "health": self._get_health()}
        recorded = False
        image_arrays = {} if image is None else _get_image_arrays(image)
        header["yuv_layout"] = getattr(image, "layout", None)
        frame_layers = (
            get_layers() if image is not None and any(request.layers for request, _ in self._pending.values()) else None
        )
        for peer, (request, count) in list(self._pending.items()):
            arrays = dict(image_arrays) if request.image else {}
            if request.layers and frame_layers is not None:
                arrays |= {name: getattr(frame_layers, name) for name in LAYER_NAMES}
            sent = self._send_snapshot(peer, header, arrays)
            recorded |= sent and request.recorder
            self._pending[peer] = request, count - 1
            if count == 1 or not sent:
                del self._pending[peer]
        return recorded

    def wait_for_recorder(self) -> None:
        deadline_s = time.monotonic() + RECORDER_START_TIMEOUT_S
        while time.monotonic() < deadline_s and not any(request.recorder for request, _ in self._pending.values()):
            self._socket.poll(50)
            self._receive_requests()

    def close(self) -> None:
        self._socket.close(0)
        self._context.term()

    def _receive_requests(self) -> None:
        for _ in range(MAX_PENDING_REQUESTS):
            if not int(self._socket.get(zmq.EVENTS)) & int(zmq.POLLIN):
                return
            peer, *parts = self._socket.recv_multipart()
            with contextlib.suppress(ValueError):
                count = self._pending[peer][1] if peer in self._pending else 0
                self._pending[peer] = (
                    msgspec.msgpack.decode(parts[0], type=SnapshotRequest),
                    min(count + 1, MAX_PENDING_REQUESTS),
                )

    def _send_snapshot(self, peer: bytes, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> bool:
        layouts = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        parts: list[Any] = [array if array.flags.c_contiguous else array.copy() for array in arrays.values()]
        try:
            self._socket.send_multipart([peer, msgpack.packb(header | {"arrays": layouts}), *parts], zmq.NOBLOCK)
        except zmq.ZMQError:  # the peer has disconnected or its queue is full
            return False
        return True


def _get_image_arrays(image: Pixels) -> dict[str, np.ndarray]:
    """YUV is sent as it is, and the client converts it."""
    from tracker.yuv import YuvImage  # here, so that the daemon starts its children before it imports NumPy

    return dict(zip(PLANE_NAMES, image.planes, strict=False)) if isinstance(image, YuvImage) else {"image": image}
