"""Publishes fixes on a ZeroMQ PUB socket."""

import itertools
import os
import time

import msgpack
import zmq

from tracker.fix import Fix
from tracker.stream.sockets import Sockets
from tracker.stream.wire import VERSION, Message, encode_fix, get_clock_name

SEND_QUEUE_LENGTH = 100  # for each client that has stopped reading; beyond that its messages are dropped


class Publisher:
    def __init__(self, sockets: Sockets, endpoint: str, live: bool) -> None:
        self._socket = sockets.bind(zmq.PUB, endpoint, sndhwm=SEND_QUEUE_LENGTH, backlog=1024, tcp_keepalive=1)
        source = "live" if live else "replay"
        self._constants = {"v": VERSION, "run": os.urandom(8).hex(), "source": source, "clock": get_clock_name()}
        self._sequence = itertools.count()
        self._pack = msgpack.Packer().pack

    def send(
        self,
        fix: Fix,
        frame: int | None,
        t_capture_ns: int,
        update_ns: int | None = None,
        now_ns: int | None = None,
        *,
        extra: Message | None = None,
    ) -> Message:
        """Publish `fix` without blocking, and return the message. The keys of `extra` are merged last."""
        message = self._constants | encode_fix(fix)
        message.update(seq=next(self._sequence), frame=frame, t_capture_ns=t_capture_ns, update_ns=update_ns)
        message["t_publish_ns"] = now_ns or time.monotonic_ns()
        if extra:
            message |= extra
        self._socket.send(self._pack(message))
        return message
