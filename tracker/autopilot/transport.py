"""The byte transport to the autopilot: a serial port, UDP or TCP.

pymavlink's own connections block on a full port, spin on a closed one and run a file that is named as a device.
"""

import contextlib
import errno
import logging
import os
import re
import select
import socket
import time
from typing import Any

import serial

from mlda_engine.errors import InputError

log = logging.getLogger(__name__)

NETWORK_ADDRESS_PATTERN = re.compile(r"(udpin|udp|udpout|tcp):([\w.-]+):(\d{1,5})")
ADDRESS_FORMATS = "a serial device, udpin:HOST:PORT, udpout:HOST:PORT or tcp:HOST:PORT"
REOPEN_PERIOD_S = 1.0


class Transport:
    """Raises InputError if `address` does not open initially. A connection that is lost later is reopened."""

    def __init__(self, address: str, baud: int) -> None:
        self._address, self._baud = address, baud
        self._network_address = NETWORK_ADDRESS_PATTERN.fullmatch(address)
        if not (
            0 < int(self._network_address[3]) < 1 << 16
            if self._network_address
            else "/" in address and "://" not in address
        ):
            raise InputError(f"{address} is not {ADDRESS_FORMATS}")
        self._scheme = self._network_address[1] if self._network_address else "serial"
        self._sender = self._peer = None
        self._closed_s = 0.0
        try:
            self._file: Any = self._open()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open {address}: {_describe_error(error)}") from None

    def read(self, timeout_s: float) -> bytes:
        if self._file is None:
            time.sleep(timeout_s)
            self._reopen_if_due()
        elif select.select([self._file], [], [], timeout_s)[0]:
            try:
                return self._receive_bytes()
            except BlockingIOError, ConnectionRefusedError:  # no process is bound to the UDP port yet
                pass
            except (OSError, EOFError) as error:
                log.warning("lost %s (%s); reconnecting", self._address, error)
                self.close()
        return b""

    def reply_to_last_sender(self) -> None:
        """Select the peer: several programs may send to a listening UDP port, and only one routes to the autopilot."""
        self._peer = self._sender

    def write(self, data: bytes) -> None:
        """Drops `data` that does not fit, which would be stale later. `read` detects disconnection."""
        with contextlib.suppress(OSError):
            if self._file and self._is_listener and self._peer:
                self._file.sendto(data, self._peer)
            elif self._file and not self._is_listener:
                os.write(self._file.fileno(), data)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._closed_s = None, time.monotonic()

    @property
    def _is_listener(self) -> bool:
        return self._scheme in ("udpin", "udp")

    def _receive_bytes(self) -> bytes:
        if self._scheme.startswith("udp"):
            data, self._sender = self._file.recvfrom(1 << 16)
        elif not (data := os.read(self._file.fileno(), 1 << 16)):
            raise EOFError("closed by the peer")
        return data

    def _reopen_if_due(self) -> None:
        if time.monotonic() > self._closed_s + REOPEN_PERIOD_S:
            self._closed_s = time.monotonic()
            with contextlib.suppress(OSError):
                self._file = self._open()
                log.info("%s is open again", self._address)

    def _open(self) -> Any:
        if not self._network_address:
            return serial.Serial(self._address, self._baud, timeout=0, exclusive=True)
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(
                socket.socket(type=socket.SOCK_STREAM if self._scheme == "tcp" else socket.SOCK_DGRAM)
            )
            connection.settimeout(REOPEN_PERIOD_S)
            (connection.bind if self._is_listener else connection.connect)(
                (self._network_address[2], int(self._network_address[3]))
            )
            connection.setblocking(False)
            on_failure.pop_all()
        return connection


def _describe_error(error: Exception) -> str:
    """pyserial's own messages repeat the device and errno."""
    if not (isinstance(error, serial.SerialException) and error.errno):
        return getattr(error, "strerror", None) or str(error)
    return "another program is using it" if error.errno == errno.EAGAIN else os.strerror(error.errno)
