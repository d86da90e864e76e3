"""Gyro rates into the service: it binds a SUB socket, and senders connect a PUB socket to it."""

import logging
import time
from collections import deque
from collections.abc import Iterable
from typing import Annotated

import msgpack
import msgspec
import zmq

from mlda_engine.types import Vector
from tracker.stream.sockets import Connection, KeyFile, Sockets, connect

log = logging.getLogger(__name__)

MAX_AGE_NS = 100_000_000
BUFFER_LENGTH = 512  # covers a camera's delay; also the maximum number of messages read per frame

type Rate = Annotated[float, msgspec.Meta(ge=-100, le=100)]  # rad/s; the bounds also reject NaN


class GyroSample(msgspec.Struct):
    rates: tuple[Rate, Rate, Rate]
    t_ns: int


class GyroSender(Connection):
    """Sends body rates (p, q, r) in rad/s, without blocking."""

    def __init__(self, endpoint: str, server_key: KeyFile = None, secret_key: KeyFile = None) -> None:
        self._socket = connect(zmq.PUB, endpoint, server_key, secret_key, sndhwm=BUFFER_LENGTH)

    def send(self, rates: Iterable[float], t_ns: int | None = None) -> None:
        """`t_ns` is when they were measured, on the service's `time.monotonic_ns()`; by default, now."""
        t_ns = time.monotonic_ns() if t_ns is None else int(t_ns)
        self._socket.send(msgpack.packb({"rates": [float(rate) for rate in rates], "t_ns": t_ns}))


class GyroReceiver:
    def __init__(self, sockets: Sockets, endpoint: str) -> None:
        self._socket = sockets.bind(zmq.SUB, endpoint, rcvhwm=BUFFER_LENGTH)
        self._samples: deque[GyroSample] = deque(maxlen=BUFFER_LENGTH)
        self._decode = msgspec.msgpack.Decoder(GyroSample).decode
        self._warned = False

    def get_rates_at(self, t_ns: int) -> Vector | None:
        """Return the rates nearest to `t_ns`, or None if they are over MAX_AGE_NS from it or the newest are stale."""
        self._receive_samples()
        if not self._samples or time.monotonic_ns() - self._samples[-1].t_ns > MAX_AGE_NS:
            return None
        nearest = self._samples[-1]
        for sample in reversed(self._samples):
            if abs(sample.t_ns - t_ns) > abs(nearest.t_ns - t_ns):
                break
            nearest = sample
        return nearest.rates if abs(nearest.t_ns - t_ns) <= MAX_AGE_NS else None

    def _receive_samples(self) -> None:
        for _ in range(BUFFER_LENGTH):
            if not self._socket.get(zmq.EVENTS):
                return
            try:
                self._add_sample(self._decode(self._socket.recv()))
            except (ValueError, RecursionError) as error:
                if not self._warned:
                    log.warning("ignoring malformed gyro messages: %s", error)
                self._warned = True

    def _add_sample(self, sample: GyroSample) -> None:
        if sample.t_ns > time.monotonic_ns() + MAX_AGE_NS:
            raise ValueError("t_ns is in the future; it must be on this host's monotonic clock")
        if not self._samples or sample.t_ns >= self._samples[-1].t_ns:
            self._samples.append(sample)
