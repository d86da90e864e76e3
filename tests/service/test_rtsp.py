"""Loss and delay behind a real RTSP server. The clock scene gives each frame's true age."""

import contextlib
import random
import time

import pytest

from tests.service import clock_scene
from tests.service.faults import override_attributes
from tests.service.harness import Service, wait_until
from tests.service.rtsp import MEDIAMTX, RtspCamera

pytestmark = pytest.mark.skipif(not MEDIAMTX, reason="mediamtx is not on PATH")


@pytest.fixture(scope="module")
def rtsp_service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rtsp")
    settings = 'capture.options = { rtsp_transport = "tcp" }'
    with (
        contextlib.closing(RtspCamera(directory)) as camera,
        Service(directory, camera.url, settings=settings) as service,
    ):
        yield camera, service


@pytest.fixture
def running_service(rtsp_service):
    """Each test begins and ends with fixes, and no fix in between may be older than its timestamp says."""
    _, service = rtsp_service
    start_s = service.wait_for(count=3)["t_publish_ns"] / 1e9
    yield rtsp_service
    service.wait_for(count=3)
    for message in filter(lambda message: message["valid"], service.collector.get_messages_since(start_s)):
        stated_age_s = (message["t_publish_ns"] - message["t_capture_ns"]) / 1e9
        assert -0.2 < clock_scene.get_true_age_s(message) - stated_age_s < 0.2  # the scene's clock is coarse


def is_late(message):
    return message["reason"] == "frames arrive too late"


def restart_capture(camera, service):
    connection_count = camera.connection_count
    service.get_worker("capture").kill()
    wait_until(lambda: camera.connection_count > connection_count)


def test_packet_loss_over_tcp_is_named_and_needs_no_reconnection(running_service):
    camera, service = running_service
    connection_count, rng = camera.connection_count, random.Random(0)
    with override_attributes(camera, drop_packet=lambda: rng.random() < 0.2):
        service.wait_for(lambda message: message["reason"] == "packet loss", count=22)
    assert camera.connection_count == connection_count


def test_packet_loss_over_udp_is_named_and_tracking_resumes(rtsp_service, start_service):
    camera, rng = rtsp_service[0], random.Random(0)
    service = start_service(camera.url, settings='capture.options = { rtsp_transport = "udp" }')
    service.wait_for(count=3)
    with override_attributes(camera, drop_packet=lambda: rng.random() < 0.2):
        service.wait_for(lambda message: message["reason"] == "packet loss", count=10)
    service.wait_for(count=3)


def test_camera_backlog_survives_reconnections(running_service):
    """mediamtx tells its first client no RTP time, but tells later ones, so two reconnections cover both cases."""
    camera, service = running_service
    with override_attributes(camera, capture_rate=0.4):
        wait_until(lambda: camera.delay_s > 0.6)
    service.wait_for(is_late)
    start_s = time.monotonic()
    for _ in range(2):
        restart_capture(camera, service)
        service.wait_for(lambda message: is_late(message) or message["valid"], count=5)
    assert not any(message["valid"] for message in service.collector.get_messages_since(start_s))
    camera.delay_s = 0.0


def test_link_slower_than_its_stream_is_seen_from_the_start(running_service):
    camera, service = running_service
    with override_attributes(camera, link_speed=0.75):
        restart_capture(camera, service)
        service.wait_for(is_late)
