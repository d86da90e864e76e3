"""Video faults against a shared service. The clock scene gives each frame's true age.

These tests check what is published; tests/soak.py measures how soon.
"""

import time
from pathlib import Path

import pytest

from tests.service import clock_scene, faults
from tests.service.fake_camera import encode_jpeg
from tests.service.harness import is_outage


@pytest.fixture
def running_service(shared_service):
    """The shared camera and service, returned to tracking with default camera attributes after each test."""
    camera, service = shared_service
    yield shared_service
    camera.size = clock_scene.SIZE
    if not camera.has_timestamps:
        reconnect_camera(camera, service, has_timestamps=True)
    service.wait_for(count=3)
    service.collector.stale.clear()


def reconnect_camera(camera, service, has_timestamps):
    camera.has_timestamps = has_timestamps
    with faults.override_attributes(camera, plugged=False):
        service.wait_for(is_outage)
    service.wait_for(count=3)
    assert camera.connection_has_timestamps == has_timestamps


def assert_recovers(camera, service, name, duration_s=0.45):
    start_s = time.monotonic()
    with (faults.OUTAGES | faults.TRANSIENT_FAULTS)[name](camera, service):
        time.sleep(duration_s)
        if name in faults.OUTAGES:
            service.wait_for(is_outage, since_s=start_s)
    service.wait_for(count=5)
    assert not service.collector.stale


SOAK_ONLY = {"H.264 frames are lost", "H.264 slices are damaged", "camera backs up"}  # other files cover these


@pytest.mark.parametrize("name", [name for name in faults.OUTAGES | faults.TRANSIENT_FAULTS if name not in SOAK_ONLY])
def test_service_recovers_from_fault(running_service, name):
    assert_recovers(*running_service, name, 0.9 if "backs up" in name or "H.264" in name else 0.45)


def test_long_stall_triggers_a_reconnection(running_service):
    camera, service = running_service
    capture = service.get_worker("capture")
    with faults.override_attributes(camera, link_throughput=0):
        silent = service.wait_for(is_outage, count=20)
        service.wait_for(lambda _: service.get_worker("capture") != capture)
    service.wait_for(count=5)
    assert not service.collector.stale
    assert (silent["frame"], silent["roll"], silent["valid"]) == (None, None, False)


def test_single_duplicate_frame_is_not_a_fault(running_service):
    """It is dropped without a restart of the capture process, and is not reported as frozen video."""
    camera, service = running_service
    capture, duplicate_count, start_s = (
        service.get_worker("capture"),
        service.get_health()["repeated"],
        time.monotonic(),
    )
    with faults.override_attributes(
        camera, frame_source=lambda _: (setattr(camera, "frame_source", None), camera.last_frame)[1]
    ):
        service.wait_for(count=10)
    assert service.get_health()["repeated"] > duplicate_count and service.get_worker("capture") == capture
    assert not any("frozen" in (message["reason"] or "") for message in service.collector.get_messages_since(start_s))


def test_stationary_aircraft_is_not_a_fault(running_service):
    camera, service = running_service
    frames = [encode_jpeg(clock_scene.add_noise(clock_scene.render_scene(10, camera.size), seed)) for seed in range(50)]
    with faults.override_attributes(camera, frame_source=lambda number: frames[number % 50]):
        service.wait_for(lambda message: message["valid"] and abs(message["roll"] - 0.175) < 0.06, count=20)
    service.wait_for(lambda message: message["valid"] and abs(clock_scene.get_true_age_s(message)) < 0.2, count=5)


@pytest.mark.parametrize("name", ["stall", "stall, then a burst", "frozen video"])
def test_service_recovers_from_fault_without_timestamps(running_service, name):
    camera, service = running_service
    reconnect_camera(camera, service, has_timestamps=False)
    assert_recovers(camera, service, name, 0.7)


def test_late_source_faster_than_the_tracker_stays_fresh(start_service, fake_camera):
    slow = (
        "HorizonTracker.update = lambda *arguments, update=HorizonTracker.update: time.sleep(0.1) or update(*arguments)"
    )
    fake_camera.plugged = False
    service = start_service(fake_camera.url, prelude=f"import time; from tracker import HorizonTracker; {slow}")
    service.wait_for(lambda message: message["reason"] == "connection refused", count=3)
    fake_camera.plugged = True
    first = service.wait_for(count=3)
    service.wait_for(lambda message: message["valid"] and message["frame"] > first["frame"] + 45)
    assert not service.collector.stale
    assert service.get_health()["skipped"] > 20


def test_wall_clock_jumps_have_no_effect(start_service, fake_camera, tmp_path):
    """In every process of the service, Python's wall clock jumps by up to a year at each reading."""
    patch = "time.time = lambda: 1.7e9 + random.uniform(-3e7, 3e7); time.time_ns = lambda: int(time.time() * 1e9)"
    (tmp_path / "sitecustomize.py").write_text(f"import random, time; {patch}")
    service = start_service(fake_camera.url, "--record", tmp_path, env={"PYTHONPATH": f"{tmp_path}:{Path.cwd()}"})
    service.wait_for(count=15)
    assert_recovers(fake_camera, service, "stall")
