import contextlib
import ctypes.util
import functools
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.service.harness import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def run_program(*command):
    """Yield the list of the program's output lines, which grows while it runs."""
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        reader = threading.Thread(target=lambda: [lines.append(line.strip()) for line in process.stdout])
        reader.start()
        try:
            yield lines
        finally:
            process.terminate()
            reader.join()


def send_until_output(lines, expected, send, times=1):
    """Call `send` until the last `times` lines all equal `expected`."""
    start = len(lines)
    wait_until(lambda: send() or lines[start:][-times:] == [expected] * times)


@pytest.fixture(scope="module")
def c_client(tmp_path_factory):
    msgpack = next(filter(ctypes.util.find_library, ["msgpackc", "msgpack-c"]), None)
    if not (shutil.which("cc") and msgpack and Path("/usr/include/zmq.h").exists()):
        pytest.skip("needs gcc, libzmq3-dev and libmsgpack-dev")
    program = tmp_path_factory.mktemp("c") / "client"
    subprocess.run(
        ["cc", "-Wall", "-Werror", EXAMPLES / "client.c", "-o", program, "-lzmq", f"-l{msgpack}"], check=True
    )
    return program


def test_the_wing_leveller_opposes_the_bank_and_releases_control(fake_publisher):
    with run_program(sys.executable, EXAMPLES / "wing_leveller.py", fake_publisher.endpoint) as lines:
        send_until_output(lines, "aileron -0.175 elevator +0.000", fake_publisher.send)
        assert lines[0] == "released"
        send_until_output(lines, "aileron +0.000 elevator +0.400", lambda: fake_publisher.send(roll=0.0, pitch=-0.1))
        send_until_output(lines, "released", lambda: None)
        for changes in {"age_s": 0.3}, {"source": "replay"}:
            start = len(lines)
            send = functools.partial(fake_publisher.send, **changes)
            send_until_output(lines, "released", send, times=6)  # longer than it takes to engage
            assert set(lines[start:]) == {"released"}
        send_until_output(lines, "aileron -0.175 elevator +0.000", fake_publisher.send)
    assert lines[-1] == "released"


def test_the_c_client_rejects_unusable_fixes(c_client, fake_publisher):
    with run_program(c_client, fake_publisher.endpoint) as lines:
        send_until_output(lines, "roll +0.2500 pitch -0.1000 rad", lambda: fake_publisher.send(pitch=-0.1))
        send_until_output(lines, "no attitude: too old", lambda: fake_publisher.send(age_s=0.3))
        send_until_output(lines, "no attitude: not understood", lambda: fake_publisher.socket.send(b"\xc1"))
        send_until_output(lines, "no attitude: a recording", lambda: fake_publisher.send(source="replay"))
        send_until_output(lines, "no attitude: not understood", lambda: fake_publisher.send(v=2))
        send_until_output(lines, "no attitude: another host's clock", lambda: fake_publisher.send(clock="elsewhere"))
        send_until_output(
            lines, "no attitude: not tracking", lambda: fake_publisher.send(status="coasting", valid=False)
        )
        send_until_output(lines, "no attitude: silence", lambda: None)


def test_both_examples_follow_the_real_service(c_client, shared_service):
    endpoint = shared_service[1].endpoint
    with (
        run_program(c_client, endpoint) as rolls,
        run_program(sys.executable, EXAMPLES / "wing_leveller.py", endpoint) as lines,
    ):
        wait_until(lambda: any(line.startswith("roll") for line in rolls))
        wait_until(lambda: any(line.startswith("aileron") for line in lines))
