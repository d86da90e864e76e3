"""Binding and connecting, with CURVE where it is set up and with errors that name their cause."""

import errno
import logging
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Self

import zmq

from mlda_engine.errors import InputError
from tracker.stream import keys

if TYPE_CHECKING:
    from tracker.config import StreamSettings

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 1 << 16
LINGER_MS = 100  # how long closing waits for a stalled reader
LOCAL_PREFIXES = ("ipc://", "tcp://127.", "tcp://localhost:", "tcp://lo:", "tcp://[::1]:")
ENDPOINT_HINT = "an endpoint looks like tcp://127.0.0.1:5556 or ipc:///tmp/horizon"

type KeyFile = Path | str | None


class Sockets:
    """The sockets that the service binds. With keys, each accepts the allowed clients only."""

    def __init__(self, stream: StreamSettings) -> None:
        self._key_pair = keys.read_key_pair(stream.secret_key) if stream.secret_key else None
        allowed = keys.read_allowed_keys(Path(stream.allowed_keys)) if stream.allowed_keys else None
        self._context = zmq.Context()
        self._sockets: list[zmq.Socket] = []
        self._ipc_paths: list[Path] = []
        self._authenticator = keys.start_authenticator(allowed, self._context) if allowed else None

    def bind(self, socket_type: int, endpoint: str, **options: int) -> zmq.Socket:
        validate_endpoint(endpoint)
        if _has_ipc_listener(endpoint):
            raise InputError(f"{endpoint} is in use: is another service running?")
        self._sockets.append(bound := create_socket(self._context, socket_type, endpoint, options))
        if self._key_pair:
            bound.curve_publickey, bound.curve_secretkey = self._key_pair
            bound.curve_server = True
        try:
            bound.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(f"{endpoint} is in use: is another service running?") from None
            raise InputError(f"cannot bind {endpoint}: {zmq.strerror(error.errno or 0)}") from None
        if endpoint.startswith("ipc://") and not endpoint.startswith("ipc://@"):
            self._ipc_paths.append(Path(endpoint.removeprefix("ipc://")))
        if not (self._key_pair or endpoint.startswith(LOCAL_PREFIXES)):
            log.warning("%s is open to anyone on the network; `horizon keys` restricts it", endpoint)
        return bound

    def close(self) -> None:
        for file in self._ipc_paths:
            file.unlink(missing_ok=True)
        if self._authenticator:
            self._authenticator.stop()
        for bound in self._sockets:
            bound.close(LINGER_MS)
        self._context.term()


class Connection:
    """A client's socket, as a context manager."""

    _socket: zmq.Socket

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    socket_type: int, endpoint: str, server_key: KeyFile = None, secret_key: KeyFile = None, **options: int
) -> zmq.Socket:
    validate_endpoint(endpoint)
    if (server_key is None) != (secret_key is None):
        raise InputError("the server's public key and the client's secret key must be given together")
    curve = (keys.read_public_key(server_key), *keys.read_key_pair(secret_key)) if server_key and secret_key else None
    client = create_socket(zmq.Context.instance(), socket_type, endpoint, options)
    if curve:
        client.curve_serverkey, client.curve_publickey, client.curve_secretkey = curve
    try:
        client.connect(endpoint.replace("//*:", "//127.0.0.1:"))
    except zmq.ZMQError:
        client.close()
        raise InputError(f"cannot connect to {endpoint}: {ENDPOINT_HINT}") from None
    return client


def create_socket(context: zmq.Context, socket_type: int, endpoint: str, options: dict[str, int]) -> zmq.Socket:
    new_socket = context.socket(socket_type)
    for name, value in ({"linger": 0, "maxmsgsize": MAX_MESSAGE_BYTES, "ipv6": "[" in endpoint} | options).items():
        setattr(new_socket, name, value)
    if socket_type == zmq.SUB:
        new_socket.subscribe(b"")
    return new_socket


def validate_endpoint(endpoint: str) -> None:
    port = endpoint.rpartition(":")[2]
    tcp = endpoint.startswith("tcp://") and port.isdecimal() and 0 < int(port) < 1 << 16
    if not (tcp or (endpoint.startswith("ipc://") and endpoint != "ipc://")):
        raise InputError(f"{endpoint} is not a valid endpoint: {ENDPOINT_HINT}")


def _has_ipc_listener(endpoint: str) -> bool:
    """ZeroMQ deletes whatever is at an ipc path, be it a running service's socket or the user's file."""
    path = Path(endpoint.removeprefix("ipc://"))
    if not (endpoint.startswith("ipc://") and path.exists()):
        return False
    if not path.is_socket():
        raise InputError(f"cannot bind {endpoint}: the path exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) != errno.ECONNREFUSED
