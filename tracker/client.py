"""The subscriber. It imports neither NumPy, Numba nor OpenCV."""

import logging
import math
import time
import warnings

import zmq

from mlda_engine.errors import InputError
from tracker.config import DEFAULT_ENDPOINT
from tracker.fix import Fix
from tracker.stream.remote_clock import RemoteClock
from tracker.stream.sockets import Connection, KeyFile, connect
from tracker.stream.wire import Envelope, Message, decode_fix, get_clock_name, unpack_message

log = logging.getLogger(__name__)

RECONNECT_TIMEOUT_S = 2.0  # a service is never silent for this long, but a connection to a rebooted host is
MAX_DRAIN_COUNT = 20_000  # exceeds the capacity of all intermediate queues, and bounds the loop under a flood


class Subscriber(Connection):
    """The newest fix from `horizon run`, and never a stale one. Use each from one thread only.

    `server_key` and `secret_key` are the files from `horizon keys`, for a service that uses CURVE.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        max_age_s: float = 0.2,
        allow_replay: bool = False,
        *,
        server_key: KeyFile = None,
        secret_key: KeyFile = None,
    ) -> None:
        if not max_age_s > 0:
            raise InputError(f"max_age_s must be above 0, not {max_age_s}")
        self.envelope: Envelope | None = None  # of the fix that `latest` returned last
        self.capture_time_ns = 0  # of that fix, on this host's monotonic clock
        self.stale_count = 0  # how many messages were too old to return
        self._address = endpoint, server_key, secret_key
        self._max_age_s, self._allow_replay = max_age_s, allow_replay
        self._newest: Envelope | None = None
        self._remote_clock = RemoteClock()
        self._warned: set[str] = set()
        self._connect()

    @property
    def socket(self) -> zmq.Socket:
        """To wait on several subscribers with `zmq.select`, before `latest(0)`. It changes at each reconnection."""
        return self._socket

    def latest(self, timeout: float | None = 0.1) -> Fix | None:
        """The newest fix not returned before, waiting up to `timeout` seconds (None: indefinitely), or else None."""
        deadline_s = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            wait_s = min(max(deadline_s - time.monotonic(), 0), RECONNECT_TIMEOUT_S)
            if self._poller.poll(math.ceil(wait_s * 1000)):
                if (newest := self._drain_socket()) and (fix := self._decode_if_fresh(*newest)):
                    return fix
            elif time.monotonic() > self._last_receive_s + RECONNECT_TIMEOUT_S:
                self.close()
                self._connect()
            if time.monotonic() >= deadline_s:
                return None

    def _connect(self) -> None:
        self._socket = connect(zmq.SUB, *self._address)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._last_receive_s = time.monotonic()

    def _drain_socket(self) -> tuple[Envelope, Message] | None:
        """Return the newest message. Replaces CONFLATE, under which a multipart message aborts the process."""
        newest, self._last_receive_s = None, time.monotonic()
        for _ in range(MAX_DRAIN_COUNT):
            try:
                envelope, message = unpack_message(self._socket.recv(zmq.NOBLOCK))
                newest = (envelope, message) if self._accept_if_new(envelope) else newest
            except ValueError as error:
                self._warn_of_malformed_message(error)
            if not self._socket.get(zmq.EVENTS):
                break
        return newest

    def _accept_if_new(self, envelope: Envelope) -> bool:
        if self._newest is None or (envelope.run, envelope.clock) != (self._newest.run, self._newest.clock):
            self._remote_clock = RemoteClock()
        elif envelope.seq <= self._newest.seq:
            return False
        self._newest = envelope
        if envelope.clock != get_clock_name():
            self._remote_clock.add_sample(envelope.t_publish_ns, time.monotonic_ns())
        return True

    def _decode_if_fresh(self, envelope: Envelope, message: Message) -> Fix | None:
        if envelope.source == "replay" and not self._allow_replay:
            if self._is_first_warning("replay"):
                warnings.warn("dropping fixes from a recording; allow_replay=True accepts them", stacklevel=3)
            return None
        offset_ns = 0 if envelope.clock == get_clock_name() else self._remote_clock.offset_ns
        if offset_ns is None:
            return None
        capture_time_ns = envelope.t_capture_ns + round(offset_ns)
        age_s = (time.monotonic_ns() - capture_time_ns) / 1e9
        if not 0 <= age_s <= self._max_age_s:
            self.stale_count += 1
            return None
        try:
            fix = decode_fix(message, age_s)
        except ValueError as error:
            self._warn_of_malformed_message(error)
            return None
        self.envelope, self.capture_time_ns = envelope, capture_time_ns
        return fix

    def _warn_of_malformed_message(self, error: ValueError) -> None:
        if self._is_first_warning("malformed"):
            log.warning("ignoring malformed messages on %s: %s", self._address[0], error)

    def _is_first_warning(self, topic: str) -> bool:
        first = topic not in self._warned
        self._warned.add(topic)
        return first
