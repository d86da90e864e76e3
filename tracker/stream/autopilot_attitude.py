"""The autopilot's attitude, from `horizon mavlink` to the recorder on the same host.

It bypasses the service, so the tracker cannot depend on it, and it needs no setting: the recorder binds an abstract
socket whose name derives from the service's endpoint.
"""

import contextlib
from collections.abc import Iterator

import msgspec
import zmq

from mlda_engine.types import Vector
from tracker.stream.snapshot_client import get_snapshot_address
from tracker.stream.sockets import Connection, connect, create_socket

QUEUE_LENGTH = 512


class Attitude(msgspec.Struct, frozen=True):
    """MAVLink's ATTITUDE in radians, at `t_ns` on this host's monotonic clock."""

    t_ns: int
    roll: float
    pitch: float
    yaw: float
    rates: Vector | None  # p, q, r in rad/s; None while the autopilot's signs and unit are unknown


class AttitudeSender(Connection):
    """Never blocks. Without a recorder, the attitudes are dropped."""

    def __init__(self, endpoint: str) -> None:
        self._socket = connect(zmq.PUB, _get_address(endpoint), sndhwm=QUEUE_LENGTH)

    def send_attitude(self, attitude: Attitude) -> None:
        self._socket.send(msgspec.msgpack.encode(attitude))


class AttitudeReceiver(Connection):
    def __init__(self, endpoint: str) -> None:
        """Raises OSError while the previous recorder still holds the address."""
        self._socket = create_socket(zmq.Context.instance(), zmq.SUB, address := _get_address(endpoint), {})
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self.close()
            raise OSError(f"cannot bind {address}: {zmq.strerror(error.errno or 0)}") from None

    def receive_attitudes(self) -> Iterator[Attitude]:
        """Yield the queued attitudes, at most QUEUE_LENGTH, without waiting."""
        for _ in range(QUEUE_LENGTH):
            if not self._socket.get(zmq.EVENTS):
                return
            with contextlib.suppress(msgspec.DecodeError):
                yield msgspec.msgpack.decode(self._socket.recv(), type=Attitude)


def _get_address(endpoint: str) -> str:
    return f"{get_snapshot_address(endpoint)}/attitude"
