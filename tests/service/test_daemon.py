"""The service's life cycle: launch, wire, gyro, systemd, status and exit."""

import csv
import fcntl
import math
import os
import re
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.service import clock_scene
from tests.service.harness import get_free_endpoint, has_exited, is_outage, run_horizon, wait_until
from tracker.stream.snapshot_client import SnapshotClient

ROOT = Path(__file__).parents[2]
FIX_KEYS = "status valid roll pitch roll_sigma pitch_sigma down rates time_s line confidence reason"
ENVELOPE_KEYS = "v run seq frame source clock t_capture_ns t_publish_ns"


def test_wire_messages_match_the_documentation(start_service):
    service = start_service(clock_scene.FLIGHT, "--camera", clock_scene.FLIGHT.with_suffix(".yaml"), "--loop")
    service.wait_for(lambda message: (message["frame"] or 0) > 45)
    messages = list(service.collector.messages)
    with clock_scene.FLIGHT.with_suffix(".csv").open() as file:
        ground_truth = list(csv.DictReader(file))
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/protocol.md").read_text()))
    assert documented >= messages[0].keys() >= {*FIX_KEYS.split(), *ENVELOPE_KEYS.split()}
    assert np.all(np.diff([message["seq"] for message in messages]) == 1)
    tracked = [message for message in messages if message["frame"] is not None]
    assert np.mean([message["valid"] for message in tracked]) > 0.9
    for message in filter(lambda message: message["valid"], tracked):
        row = ground_truth[message["frame"] % len(ground_truth)]
        for angle in "roll", "pitch":
            assert math.degrees(message[angle]) == pytest.approx(float(row[f"{angle}_deg"]), abs=4)
        assert message["time_s"] == pytest.approx(float(row["time_s"]), abs=1e-3)
        assert 0 < message["t_publish_ns"] - message["t_capture_ns"] < 0.25e9
    assert messages[0]["clock"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_exit_leaves_no_process_or_shared_memory(start_service, fake_camera, tmp_path, stop_signal):
    service = start_service(fake_camera.url, "--record", tmp_path, process_group=0, endpoint=f"ipc://{tmp_path}/s")
    service.wait_for()
    children = service.process.children(recursive=True)
    shared = [mapping.path for mapping in service.process.memory_maps() if "/dev/shm" in mapping.path]
    os.killpg(service.process.pid, stop_signal)  # to the group, as a terminal sends Ctrl-C
    assert service.process.wait(30) == (-stop_signal if stop_signal == signal.SIGKILL else 0)
    wait_until(lambda: all(map(has_exited, children)))
    assert len(children) == 2 and not shared and "Traceback" not in service.log
    if stop_signal != signal.SIGKILL:
        wait_until(lambda: service.collector.messages[-1]["reason"] == "the service stopped")
        assert not (tmp_path / "s").exists()


def test_systemd_receives_readiness_and_watchdog_messages(start_service, fake_camera, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "notify"))
        systemd.settimeout(240)
        prelude = f"""
import os, time
from tracker import HorizonTracker as Tracker
def wait(file):
    while os.path.exists(file): time.sleep(0.01)
Tracker.update = lambda *args, update=Tracker.update: wait({str(tmp_path / "hang")!r}) or update(*args)"""
        environment = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}
        service = start_service(fake_camera.url, env=environment, prelude=prelude)
        assert systemd.recv(999) == b"READY=1"
        wait_until(lambda: systemd.recv(999).startswith(b"WATCHDOG=1\nSTATUS=tracking"))
        (tmp_path / "hang").touch()
        systemd.settimeout(0.5)
        with pytest.raises(TimeoutError):
            wait_until(lambda: not systemd.recv(999))
        assert run_horizon("status", service.endpoint, "--timeout-s", 0.1).returncode == 1
        (tmp_path / "hang").unlink()
        systemd.settimeout(30)
        service.wait_for()
        assert not service.collector.stale  # the frame that was stalled is not published
        service.process.terminate()
        wait_until(lambda: systemd.recv(999) == b"STOPPING=1")


def test_status_exit_code_reflects_health(shared_service):
    camera, service = shared_service
    arguments = ["status", service.endpoint, "--timeout-s", 30]
    healthy = wait_until(lambda: (answer := run_horizon(*arguments)).returncode == 0 and answer)
    assert re.search(r"live, [\d.]+ fps, latency [\d.]+ ms.* skipped \d+.* restarts \d+", healthy.stdout)
    camera.stalled = True
    service.wait_for(is_outage)
    unhealthy = run_horizon(*arguments)
    camera.stalled = False
    assert (unhealthy.returncode, unhealthy.stdout.split()[0]) == (1, "no_video")
    assert run_horizon("status", get_free_endpoint(), "--timeout-s", 0.05).returncode == 1


def test_snapshot_pairs_each_fix_with_its_frame(shared_service):
    _, service = shared_service
    with SnapshotClient(service.endpoint, layers=True) as client:
        snapshot = wait_until(lambda: (snapshot := client.receive(1)) and snapshot.fix.valid and snapshot)
    differences = [
        np.abs(snapshot.image - clock_scene.render_scene(roll).astype(int)).mean() for roll in range(0, 360, 2)
    ]
    assert abs(math.remainder(2 * np.argmin(differences) - math.degrees(snapshot.fix.measured_roll), 360)) < 4
    assert len(snapshot.layers.horizon) > 1


def test_full_log_pipe_does_not_block_the_loop(start_service, fake_camera):
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ)))
    start_service(fake_camera.url, stderr=write_end).wait_for(count=5)
    os.close(read_end), os.close(write_end)


def test_demo_runs_from_any_directory_and_exits(tmp_path):
    demo = run_horizon("demo", "--clip", "noisy_link", cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    assert len(re.findall(r"^ +\d\.\ds .*° .*°", demo.stdout, re.MULTILINE)) >= 6
    assert float(re.search(r"Median error: roll ([\d.]+)°", demo.stdout)[1]) < 3
