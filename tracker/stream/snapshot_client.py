"""The request-response channel by which a process on this host gets the service's frames, layers and health.

The service responds right after publishing its next fix. Nothing is copied while no request is pending, so a
client that stalls or exits costs it nothing.
"""

import socket
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack
import msgspec
import zmq

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.config import DEFAULT_ENDPOINT
from tracker.fix import Fix
from tracker.stream.sockets import LOCAL_PREFIXES, Connection, connect, validate_endpoint
from tracker.stream.wire import Message, decode_fix

if TYPE_CHECKING:
    import numpy as np

    from tracker.layers import Layers

PLANE_NAMES = ("plane_0", "plane_1", "plane_2")  # the arrays of a YUV frame
RESPONSE_TIMEOUT_S = 0.5  # a running service responds sooner, so the request was lost and is repeated


class SnapshotRequest(msgspec.Struct):
    image: bool = True
    layers: bool = False
    recorder: bool = False


class Snapshot(NamedTuple):
    message: Message
    health: dict[str, Any]
    rates: Vector | None  # the gyro's, as passed to the tracker
    image: np.ndarray | None
    layers: Layers | None

    @property
    def fix(self) -> Fix:
        return decode_fix(self.message, (time.monotonic_ns() - self.message["t_capture_ns"]) / 1e9)


def get_snapshot_address(endpoint: str) -> str:
    """An abstract socket, which leaves no file. It is named by the port, however the host is spelled."""
    validate_endpoint(endpoint)
    scheme, _, address = endpoint.partition("://")
    if scheme == "tcp":
        return f"ipc://@mav-horizon/tcp/{int(address.rpartition(':')[2])}"
    path = address if address.startswith("@") else str(Path(address).resolve())
    return f"ipc://@mav-horizon/ipc/{zlib.crc32(path.encode()):08x}/{Path(path).name[-16:]}"


def validate_local_endpoint(endpoint: str) -> None:
    """Reject a remote endpoint: the snapshot address depends on the port alone, so it would reach a local service."""
    import psutil

    validate_endpoint(endpoint)
    if endpoint.startswith(LOCAL_PREFIXES):
        return
    host, name = endpoint.removeprefix("tcp://").rpartition(":")[0].strip("[]"), socket.gethostname()
    interfaces = psutil.net_if_addrs()
    addresses = (entry.address.partition("%")[0] for entries in interfaces.values() for entry in entries)
    if host.lower() not in map(str.lower, ("*", "0.0.0.0", "::", name, f"{name}.local", *interfaces, *addresses)):
        raise InputError(f"{host} is not this machine: run this command on the service's own, or use `horizon listen`")


class SnapshotClient(Connection):
    """Attaches to the service that publishes on `endpoint`, and follows its restarts."""

    def __init__(
        self, endpoint: str = DEFAULT_ENDPOINT, *, image: bool = True, layers: bool = False, recorder_queue: int = 0
    ) -> None:
        """The recorder keeps `recorder_queue` requests pending, so that it misses none while it is busy."""
        self._address, self._queue_length = get_snapshot_address(endpoint), recorder_queue
        self._request = msgspec.msgpack.encode(SnapshotRequest(image=image, layers=layers, recorder=recorder_queue > 0))
        self._connect()

    def receive(self, timeout: float) -> Snapshot | None:
        if not self._pending_request_count:
            self._request_time_s = time.monotonic()
        while self._pending_request_count < max(self._queue_length, 1):
            self._socket.send(self._request)
            self._pending_request_count += 1
        if self._socket.poll(round(timeout * 1000)):
            self._pending_request_count -= 1
            return _decode_snapshot(self._socket.recv_multipart(copy=False))
        if not self._queue_length and time.monotonic() > self._request_time_s + RESPONSE_TIMEOUT_S:
            self.close()
            self._connect()
        return None

    def _connect(self) -> None:
        self._socket = connect(zmq.DEALER, self._address, maxmsgsize=-1)
        self._pending_request_count, self._request_time_s = 0, time.monotonic()


def _decode_snapshot(parts: list[zmq.Frame]) -> Snapshot:
    header = msgpack.unpackb(parts[0].bytes)
    arrays = {
        name: _decode_array(part, *layout)
        for (name, layout), part in zip(header["arrays"].items(), parts[1:], strict=True)
    }
    image, layers = arrays.pop("image", None), None
    if planes := [arrays.pop(name) for name in PLANE_NAMES if name in arrays]:
        from tracker.yuv import YuvImage

        image = YuvImage.from_layout(planes, header["yuv_layout"]).to_bgr()
    if arrays:
        from tracker.layers import Layers

        layers = Layers(**arrays)
    return Snapshot(
        message=header["message"],
        health=header["health"],
        rates=header["rates"] and tuple(header["rates"]),
        image=image,
        layers=layers,
    )


def _decode_array(part: zmq.Frame, dtype: str, shape: list[int]) -> np.ndarray:
    import numpy as np  # here, so that `horizon status` starts quickly

    return np.frombuffer(part.buffer, dtype).reshape(shape)
