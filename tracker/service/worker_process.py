"""The daemon's child processes. Each is a fresh interpreter that imports only what its job needs.

A worker leads its own process group, so that its children exit with it. It exits at end of file on its socket to the
daemon, even if the daemon is killed. Settings come over that socket, because a command line would expose passwords.
"""

import contextlib
import ctypes
import importlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

import msgspec

from tracker.config import Settings

MAX_SETTINGS_BYTES = 1 << 17
PR_SET_PDEATHSIG = 1
_unreaped: list[subprocess.Popen[bytes]] = []


class WorkerProcess:
    """Runs `module.main(settings, stopping, *descriptors)`. Once `stopping` is set, it has `grace_s` to finish."""

    def __init__(self, module: str, settings: Settings, descriptors: tuple[int, ...] = (), grace_s: float = 0) -> None:
        self._parent_socket, worker_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._parent_socket.send(msgspec.msgpack.encode(settings))
        self._grace_s = grace_s
        with worker_end:
            passed = (worker_end.fileno(), *descriptors)
            command = [sys.executable, "-P", "-m", __name__, module, str(grace_s), *map(str, passed)]
            self._process = subprocess.Popen(command, pass_fds=passed, stdout=subprocess.DEVNULL, process_group=0)
        self.started_s = time.monotonic()

    @property
    def has_exited(self) -> bool:
        return self._has_state(os.WEXITED)

    @property
    def has_exited_or_stopped(self) -> bool:
        return self._has_state(os.WEXITED | os.WSTOPPED)

    def kill(self) -> None:
        """Does not wait: a process that is stuck in a driver can take long to die."""
        self._parent_socket.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        _unreaped[:] = [process for process in (*_unreaped, self._process) if process.poll() is None]

    def stop(self) -> None:
        self._parent_socket.close()
        deadline_s = time.monotonic() + self._grace_s
        while time.monotonic() < deadline_s and not self.has_exited_or_stopped:
            time.sleep(0.01)
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _has_state(self, states: int) -> bool:
        """Leaves it unreaped, so that its id cannot pass to another process before `kill`."""
        return os.waitid(os.P_PID, self._process.pid, states | os.WNOHANG | os.WNOWAIT) is not None


def start_horizon_command(
    *arguments: str, **options: Any
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    return start_python_module("tracker", *arguments, **options)


@contextlib.contextmanager
def start_python_module(module: str, *arguments: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A program that ends with this process, even if this process is killed."""
    prctl = ctypes.CDLL(None).prctl
    command = [sys.executable, "-P", "-m", module, *arguments]
    with subprocess.Popen(
        command, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM)), **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _run_worker(module: str, grace_s: str, parent_descriptor: str, *descriptors: str) -> None:
    logging.basicConfig(level=logging.INFO, format="horizon: %(message)s")
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # lets a background group log to the terminal
    parent_socket, stopping = socket.socket(fileno=int(parent_descriptor)), threading.Event()
    settings = msgspec.msgpack.decode(parent_socket.recv(MAX_SETTINGS_BYTES), type=Settings)

    def exit_with_parent() -> None:
        parent_socket.recv(1)
        stopping.set()
        time.sleep(float(grace_s))
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        importlib.import_module(module).main(settings, stopping, *map(int, descriptors))
    except Exception:
        traceback.print_exc()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _run_worker(*sys.argv[1:])
