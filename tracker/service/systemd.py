"""Readiness and the watchdog, as sd_notify(3) describes them. Without systemd it does nothing."""

import contextlib
import os
import socket
import time

from tracker.service.health import Health, format_status_line


class Systemd:
    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # popped, so that no child inherits it
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._period_s = min(int(os.environ.get("WATCHDOG_USEC") or 4e6) / 4e6, 1.0)
        self._last_fed_s = 0.0

    def feed_watchdog(self, health: Health) -> None:
        """For the main loop alone: a loop that hangs must be restarted. A camera that is absent need not be."""
        if self._address and (now_s := time.monotonic()) > self._last_fed_s + self._period_s:
            self._last_fed_s = now_s
            self.notify(f"WATCHDOG=1\nSTATUS={' '.join(format_status_line(health.get_report()).split())}")

    def notify(self, state: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, contextlib.suppress(OSError):
                connection.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
