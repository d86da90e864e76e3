import contextlib
import time

import msgpack
import pytest
import zmq

from tests.service.fake_camera import FakeCamera
from tests.service.harness import Service, get_free_endpoint
from tracker.stream.wire import get_clock_name


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    """A camera and a service, shared by the tests of one file."""
    with (
        contextlib.closing(FakeCamera()) as camera,
        Service(tmp_path_factory.mktemp("shared_service"), camera.url) as service,
    ):
        service.wait_for()
        yield camera, service
        assert service.stop() == 0
        assert "Traceback" not in service.log


class FakePublisher:
    """A publisher of synthetic messages."""

    def __init__(self, socket):
        self.socket, self.endpoint, self.seq = socket, get_free_endpoint(), 0
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.bind(self.endpoint)

    def wait_for_client(self):
        while self.socket.recv() != b"\1":
            pass

    def send(self, age_s=0.0, clock_ahead_s=0.0, **changes):
        self.seq += 1
        now_ns = time.monotonic_ns() + round(clock_ahead_s * 1e9)
        message = {"v": 1, "run": "a", "seq": self.seq, "frame": self.seq, "source": "live", "clock": get_clock_name()}
        message |= {"t_capture_ns": now_ns - round(age_s * 1e9), "t_publish_ns": now_ns}
        message |= {"status": "tracking", "valid": True, "roll": 0.25, "roll_sigma": 0.01, "confidence": 0.9}
        self.socket.send(msgpack.packb(message | changes))


@pytest.fixture
def fake_publisher():
    with zmq.Context.instance().socket(zmq.XPUB) as socket:
        yield FakePublisher(socket)
