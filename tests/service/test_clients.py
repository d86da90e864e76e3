"""The subscriber against a publisher that misbehaves, and the service against clients that do."""

import contextlib
import json
import math
import stat
import subprocess
import sys
import time

import msgpack
import psutil
import pytest
import zmq

from tests.service import clock_scene
from tests.service.harness import HORIZON, get_free_endpoint, run_horizon, wait_until
from tracker import Fix, InputError
from tracker.client import Subscriber
from tracker.stream.wire import encode_fix


@pytest.fixture
def client(fake_publisher):
    """max_age_s=5 exceeds any scheduling delay of a busy machine."""
    with Subscriber(fake_publisher.endpoint, max_age_s=5) as client:
        fake_publisher.wait_for_client()
        yield client


def test_only_the_newest_fix_is_returned_and_only_once(fake_publisher, client):
    for roll in range(200):
        fake_publisher.send(roll=roll / 100, age_s=1)
    time.sleep(0.2)
    rolls = [client.latest(5).roll]
    while rolls[-1] != 1.99:
        rolls.append(client.latest(5).roll)
    assert len(rolls) < 5 and client.latest(0.05) is None


def test_age_is_measured_from_the_capture_time(fake_publisher, client):
    for count, age_s in enumerate((6, -60), 1):  # one by one, since only the newest is validated
        fake_publisher.send(age_s=age_s)
        assert wait_until(lambda count=count: client.latest(0.01) or client.stale_count == count) is True
    fake_publisher.send(age_s=1)
    assert 1 < client.latest(5).age_s < 5


def test_a_recording_is_dropped_with_one_warning(fake_publisher, client):
    with pytest.warns(UserWarning, match="allow_replay") as warnings:
        for _ in range(3):
            fake_publisher.send(source="replay")
            assert client.latest(0.05) is None
        wait_until(lambda: client.latest(0.01) or warnings)
    assert len(warnings) == 1


def test_malformed_messages_are_ignored(fake_publisher, client):
    for payload in (
        b"",
        b"\xc1",
        b"\x91" * 5000,
        msgpack.packb([1]),
        msgpack.packb({1: 2}),
        b"\x81\x90\x01",
        b"\xa1\xff",
    ):
        fake_publisher.socket.send(payload)
    fake_publisher.socket.send_multipart([b"topic", b"body"])
    invalid_changes = (
        {"v": 2},
        {"roll": math.nan},
        {"roll": None},
        {"roll": "level"},
        {"status": "?"},
        {"t_capture_ns": None},
    )
    for changes in (
        *invalid_changes,
        {"roll_sigma": math.nan},
        {"gyro_bias": [math.nan] * 3},
        {"down": [0.0, math.inf, 1.0]},
    ):
        fake_publisher.send(**changes)
        assert client.latest(0.02) is None
    fake_publisher.send(roll=0.5, unknown_key=1)
    assert client.latest(5).roll == 0.5


def test_another_host_s_clock_offset_is_estimated_again_after_a_restart(fake_publisher):
    with Subscriber(fake_publisher.endpoint, max_age_s=1) as client:
        fake_publisher.wait_for_client()
        for run, ahead_s in ("a", 5000), ("b", 100):
            remote = {"clock": "elsewhere", "run": run, "clock_ahead_s": ahead_s}
            fake_publisher.send(**remote)
            assert client.latest(0.05) is None  # it may come from a backlog
            fix = wait_until(lambda remote=remote: fake_publisher.send(age_s=0.25, **remote) or client.latest(0.03))
            assert 0.25 <= fix.age_s < 1
            while client.latest(0.05):
                pass
            fake_publisher.send(**remote | {"clock_ahead_s": ahead_s - 3})  # sent 3 s ago, and delayed in transit
            assert client.latest(0.1) is None


def test_nan_never_reaches_the_wire():
    assert encode_fix(Fix("tracking", 1.0, roll=math.nan))["status"] == "no_horizon"
    assert encode_fix(Fix("tracking", 1.0, roll=0.1, rates=(0.0, math.inf, 0.0)))["rates"] is None


def test_the_client_and_the_help_import_no_numeric_library():
    code = "import sys, tracker.client, tracker.cli; print(*{'numpy', 'numba', 'cv2', 'av'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_bad_endpoint_is_named():
    with pytest.raises(InputError, match="localhost:5556 is not a valid endpoint"):
        Subscriber("localhost:5556")


def test_a_resumed_client_skips_stale_fixes(shared_service):
    _, service = shared_service
    with psutil.Popen([*HORIZON, "listen", service.endpoint, "--json"], stdout=subprocess.PIPE) as listener:
        listener.stdout.readline()
        listener.suspend()
        service.wait_for(count=25)
        resume_ns = time.monotonic_ns()
        listener.resume()
        fixes = [json.loads(listener.stdout.readline()) for _ in range(12)]
        listener.terminate()
    missed_fixes = [fix for fix in fixes if resume_ns - 0.7e9 < fix["t_capture_ns"] < resume_ns - 0.2e9]
    assert not missed_fixes and fixes[-1]["t_capture_ns"] > resume_ns - 0.2e9


def test_listen_shows_propagation_gyro_bias_and_a_contradicted_lens(fake_publisher):
    command = [*HORIZON, "listen", fake_publisher.endpoint, "--count", "1", "--max-age-s", "30"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as listener:
        changes = {"status": "coasting", "propagation": "motion", "gyro_bias": [0.1, 0.0, -0.01], "suggested_hfov": 1.0}
        wait_until(lambda: fake_publisher.send(**changes) or listener.poll() is not None)
        output, errors = listener.communicate()
    assert output.endswith("gyro bias +5.7 +0.0 -0.6 °/s  on image motion\n") and "near 57 degrees" in errors


def test_listen_labels_its_lines(shared_service):
    lines = run_horizon("listen", shared_service[1].endpoint, "--count", 3).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["live"] * 3


def test_a_hundred_clients_that_never_read_do_not_block_the_publisher(start_service, tmp_path):
    """At this rate their queues are soon full, and a publisher that waited for one would wait for ever."""
    frames = b"".join(
        clock_scene.add_noise(clock_scene.render_scene(0, (64, 48)), seed).tobytes() for seed in range(200)
    )
    (tmp_path / "fast.raw").write_bytes(frames)
    settings = "capture = { format = 'rawvideo', pixel_format = 'bgr24', width = 64, height = 48, fps = 1000 }"
    service = start_service(tmp_path / "fast.raw", "--loop", settings=settings, endpoint=f"ipc://{tmp_path}/s")
    first = service.wait_for(lambda message: True)
    initial_fd_count = service.process.num_fds()
    with zmq.Context() as context, contextlib.ExitStack() as stack:
        for _ in range(100):
            frozen = stack.enter_context(context.socket(zmq.SUB))
            frozen.rcvhwm = 1
            frozen.subscribe(b"")
            frozen.connect(service.endpoint)
        wait_until(lambda: service.process.num_fds() >= initial_fd_count + 100)
        service.wait_for(lambda message: message["seq"] > first["seq"] + 1000)
    wait_until(lambda: service.process.num_fds() <= initial_fd_count)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_second_service_is_rejected_and_a_restart_is_followed(start_service, fake_camera, tmp_path, transport):
    endpoint = get_free_endpoint() if transport == "tcp" else f"ipc://{tmp_path}/horizon"
    with Subscriber(endpoint) as client:
        first = start_service(fake_camera.url, endpoint=endpoint)
        first.wait_for()
        second = run_horizon("run", clock_scene.FLIGHT, "--bind", endpoint)
        assert second.returncode == 2 and "in use" in second.stderr
        wait_until(client.latest)
        run = client.envelope.run
        first.process.kill()
        first.process.wait()
        start_service(fake_camera.url, endpoint=endpoint).wait_for()
        wait_until(lambda: client.latest() and client.envelope.run != run)


def test_curve_accepts_the_listed_keys_only(start_service, fake_camera, tmp_path):
    assert run_horizon("keys", "service", "allowed/listed", "unlisted", cwd=tmp_path).returncode == 0
    assert run_horizon("keys", "service", cwd=tmp_path).returncode == 2
    assert stat.S_IMODE((tmp_path / "service.key_secret").stat().st_mode) == 0o600
    service = start_service(
        fake_camera.url, settings="[stream]\nsecret_key='service.key_secret'\nallowed_keys='allowed'"
    )

    def create_client(name):
        keys = {"server_key": tmp_path / "service.key", "secret_key": tmp_path / f"{name}.key_secret"}
        return Subscriber(service.endpoint, **keys)

    with create_client("unlisted") as unlisted, create_client("allowed/listed") as listed:
        for _ in range(15):
            wait_until(listed.latest, 240)
            assert unlisted.latest(0) is None
    assert not service.collector.messages  # it has no key at all
