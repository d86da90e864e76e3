"""`horizon fuse` as a process, between real sockets."""

import contextlib
import os
import subprocess
import sys

import msgpack
import pytest
import zmq

from tests.service.conftest import FakePublisher
from tests.service.harness import run_horizon, wait_until
from tracker.stream.wire import decode_fix

ATTITUDE = {"pitch": 0.1, "pitch_sigma": 0.01, "rates": (0.0, 0.0, 0.0)}


@pytest.fixture
def fusion():
    """Two fake services, and a function that repeats `send` until a fused message has the `expected` values."""
    endpoint, context = f"ipc://@test-fusion/{os.urandom(4).hex()}", zmq.Context.instance()
    with contextlib.ExitStack() as stack:
        front, side = (FakePublisher(stack.enter_context(context.socket(zmq.XPUB))) for _ in range(2))
        output = stack.enter_context(context.socket(zmq.SUB))
        output.subscribe(b"")
        output.connect(endpoint)
        command = [sys.executable, "-m", "tracker", "fuse", front.endpoint, side.endpoint, "--bind", endpoint]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.terminate)

        def receive_until(send, **expected):
            """Return all messages up to the matching one."""
            messages = []

            def is_matched():
                send()
                while output.poll(0):
                    messages.append(msgpack.unpackb(output.recv()))
                    if all(messages[-1][key] == value for key, value in expected.items()):
                        return True
                return False

            wait_until(is_matched)
            return messages

        yield front, side, receive_until
        process.terminate()
        assert "Traceback" not in process.communicate()[1] and process.returncode == 0


def test_stream_survives_loss_flags_disagreement_and_expires(fusion):
    front, side, receive_until = fusion

    def send(front_roll=None, side_roll=None):
        for publisher, roll in (front, front_roll), (side, side_roll):
            if roll is not None:
                publisher.send(age_s=0.05, roll=roll, **ATTITUDE)

    receive_until(send, status="no_video", inputs=["silent", "silent"])
    message = receive_until(lambda: send(0.20, 0.22), inputs=["tracking", "tracking"])[-1]
    assert 0.2 < decode_fix(message).roll < 0.22 and (message["source"], message["disagreement"]) == ("live", False)
    assert message["t_publish_ns"] - message["t_capture_ns"] >= 50_000_000
    receive_until(lambda: send(None, 0.3), roll=pytest.approx(0.3), inputs=["silent", "tracking"])
    receive_until(lambda: send(0.3, None), roll=pytest.approx(0.3), inputs=["tracking", "silent"])
    receive_until(lambda: send(0.3, 1.3), status="no_horizon", roll=None, disagreement=True)
    receive_until(send, status="no_video", roll=None)


def test_replayed_input_is_never_published_as_live(fusion):
    front, side, receive_until = fusion

    def send_replay():
        side.send(source="replay", roll=0.26, **ATTITUDE)

    def send_both():
        send_replay()
        front.send(roll=0.25, **ATTITUDE)

    messages = receive_until(send_replay, valid=True, source="replay")
    for _ in range(5):
        messages += receive_until(send_both, valid=True, source="live")
    messages += receive_until(send_replay, status="no_video")
    assert {(m["source"], round(m["roll"], 6)) for m in messages if m["valid"]} == {("replay", 0.26), ("live", 0.25)}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("ipc://@a ipc://@a --bind ipc://@b", "twice"),
        ("ipc://@a ipc://@b --bind ipc://@b", "both an input and the output"),
        ("front --bind ipc://@b", "front"),
    ],
)
def test_invalid_endpoints_give_one_error_line(arguments, expected_message):
    result = run_horizon("fuse", *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and expected_message in result.stderr
