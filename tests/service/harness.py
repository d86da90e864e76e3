"""The real service in its own process, observed by a client that uses only pyzmq and msgpack."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import deque

import msgpack
import psutil
import zmq

from tests.service import clock_scene

HORIZON = [sys.executable, "-m", "tracker"]
LAUNCH_TIMEOUT_S = 240.0  # the first launch compiles, perhaps on a busy machine
TIMEOUT_S = 30.0
# The service's own limit of 0.2 s, and 0.15 s for reading the clock scene, which is 4.5° of roll.
STALE_S = 0.35

_service_ids = itertools.count()


def run_horizon(*arguments, **options):
    """Run a command to its end."""
    command = [*HORIZON, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=LAUNCH_TIMEOUT_S, **options)


def get_free_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def get_free_udp_port():
    """An even port whose successor is free too, as RTP and RTCP need."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as rtp, socket.socket(type=socket.SOCK_DGRAM) as rtcp:
            rtp.bind(("127.0.0.1", 0))
            with contextlib.suppress(OSError):
                if (port := rtp.getsockname()[1]) % 2 == 0:
                    rtcp.bind(("127.0.0.1", port + 1))
                    return port


def wait_until(predicate, timeout_s=TIMEOUT_S):
    deadline_s = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline_s, f"predicate was still false after timeout_s={timeout_s}"
        time.sleep(0.01)
    return result


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def is_valid(message):
    return message["valid"]


def is_outage(message):
    return message["status"] in ("no_video", "no_horizon") and bool(message["reason"])


class MessageCollector:
    """Receives every message. If the source shows the clock scene, `stale` keeps the valid ones from an old frame."""

    def __init__(self, endpoint):
        self.messages, self.stale, self.frame_count, self.oldest_s = deque(maxlen=10_000), [], 0, 0.0
        self._closing = False
        self._thread = threading.Thread(target=self._listen, args=[endpoint], daemon=True)
        self._thread.start()

    def get_messages_since(self, start_s):
        newest_first = reversed(self.messages.copy())
        return list(itertools.takewhile(lambda message: message["t_publish_ns"] >= start_s * 1e9, newest_first))[::-1]

    def close(self):
        self._closing = True
        self._thread.join()

    def _listen(self, endpoint):
        with zmq.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.rcvtimeo, subscriber.rcvhwm, subscriber.reconnect_ivl = 50, 0, 20
            subscriber.subscribe(b"")
            subscriber.connect(endpoint)
            while not self._closing or subscriber.poll(0):
                with contextlib.suppress(zmq.Again):
                    self._record_message(msgpack.unpackb(subscriber.recv()))

    def _record_message(self, message):
        self.messages.append(message)
        self.frame_count += message["frame"] is not None
        if message["valid"]:
            self.oldest_s = max(self.oldest_s, age_s := clock_scene.get_true_age_s(message))
            if abs(age_s) > STALE_S:
                self.stale.append((age_s, message))


class Service:
    def __init__(self, directory, source, *flags, settings="", endpoint=None, env=None, prelude=None, **options):
        """`prelude` is Python that runs in the service's process before it starts."""
        self.endpoint, self.started_s = endpoint or get_free_endpoint(), time.monotonic()
        config = directory / f"service-{next(_service_ids)}.toml"
        config.write_text(settings)
        self._log = config.with_suffix(".log")
        arguments = map(str, ["run", source, "--config", config, "--bind", self.endpoint, *flags])
        self.collector = MessageCollector(self.endpoint)
        with self._log.open("w") as log:
            options = {"stderr": log, "env": os.environ | (env or {})} | options
            command = [sys.executable, "-c", f"{prelude}\nimport tracker.__main__"] if prelude else HORIZON
            self.process = psutil.Popen([*command, *arguments], **options)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, predicate=is_valid, since_s=None, count=1):
        """The first of `count` consecutive messages that satisfy `predicate`, from now on."""
        since_s = since_s or time.monotonic()

        def find_run():
            runs = (
                list(run)
                for matches, run in itertools.groupby(self.collector.get_messages_since(since_s), predicate)
                if matches
            )
            first = next((run[0] for run in runs if len(run) >= count), None)
            assert first or self.process.poll() is None, "the service ended"
            return first

        try:
            wait_until(lambda: self.collector.messages or self.process.poll() is not None, LAUNCH_TIMEOUT_S)
            return wait_until(find_run)
        except AssertionError as error:
            error.add_note(f"{self.log[-2000:]}\n{self.collector.get_messages_since(since_s)[-1:]}")
            raise

    def get_worker(self, job):
        """The "capture" or the "recorder" process."""

        def find():
            with contextlib.suppress(psutil.Error):
                living = (child for child in self.process.children() if not has_exited(child))
                return next((child for child in living if f"tracker.{job}.process" in child.cmdline()), None)

        return wait_until(find)

    def get_health(self):
        return json.loads(run_horizon("status", self.endpoint, "--json", "--timeout-s", TIMEOUT_S).stdout)

    def stop(self):
        if self.process.poll() is None:
            self.process.resume()
            self.process.terminate()
        status = self.process.wait(TIMEOUT_S)
        self.collector.close()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
