"""The video faults, for the tests and the soak. Each is a context manager over a `FakeCamera` and a `Service`."""

import contextlib
import time

from tests.service import clock_scene
from tests.service.fake_camera import show_flat_colour
from tests.service.harness import is_outage

DETECTION_LIMIT_S, RECOVERY_LIMIT_S = 0.3, 2.0
OTHER_SIZE = 400, 240


@contextlib.contextmanager
def override_attributes(camera, **attributes):
    original = {name: getattr(camera, name) for name in attributes}
    vars(camera).update(attributes)
    try:
        yield
    finally:
        vars(camera).update(original)


def make_attribute_fault(**attributes):
    return lambda camera, service: override_attributes(camera, **attributes)


def freeze_video(camera, service):
    frame = camera.last_frame
    return override_attributes(camera, frame_source=lambda _: frame)


@contextlib.contextmanager
def reconnect_at_another_size(camera, service):
    with override_attributes(camera, plugged=False):
        yield
        camera.size = OTHER_SIZE if camera.size == clock_scene.SIZE else clock_scene.SIZE


@contextlib.contextmanager
def kill_capture(camera, service):
    service.get_worker("capture").kill()
    yield


@contextlib.contextmanager
def suspend_capture(camera, service):
    service.get_worker("capture").suspend()
    yield


@contextlib.contextmanager
def freeze_video_and_kill_capture(camera, service):
    """The new capture process has never seen the frame, and must not take it for a new one."""
    with freeze_video(camera, service):
        time.sleep(0.3)
        with kill_capture(camera, service):
            yield


@contextlib.contextmanager
def suspend_service(camera, service):
    service.process.suspend()
    try:
        yield
    finally:
        service.process.resume()


def make_h264_fault(damage):
    """The camera changes to H.264, and once that is tracked, `damage(index, data)` alters or drops its frames."""

    @contextlib.contextmanager
    def inject(camera, service):
        with override_attributes(camera, h264_damage=lambda _, data: data):
            time.sleep(0.2)
            service.wait_for(count=3)
            camera.h264_damage = damage
            yield

    return inject


# After each of these, the wire must say within DETECTION_LIMIT_S that there is no attitude.
OUTAGES = {
    "stall": make_attribute_fault(stalled=True),
    "stall, then a burst": make_attribute_fault(link_throughput=0),
    "source dies": make_attribute_fault(plugged=False),
    "back at another size": reconnect_at_another_size,
    "frozen video": freeze_video,
    "black": make_attribute_fault(frame_source=show_flat_colour((0, 0, 0))),
    "blue": make_attribute_fault(frame_source=show_flat_colour((255, 0, 0))),
    "noisy blue": make_attribute_fault(frame_source=show_flat_colour((200, 20, 20), noisy=True)),
    "malformed data": make_attribute_fault(frame_source=lambda index: bytes([index % 200]) * 5000),
    "frozen video, capture killed": freeze_video_and_kill_capture,
}
# These may pass before there is anything to report.
TRANSIENT_FAULTS = {
    "capture killed": kill_capture,
    "capture frozen": suspend_capture,
    "service frozen": suspend_service,
    "timestamps repeat": make_attribute_fault(timestamp_override=lambda _: 5.0),
    "timestamps run backwards": make_attribute_fault(timestamp_override=lambda time_s: 1e8 - time_s),
    "timestamps jump ahead": make_attribute_fault(timestamp_override=lambda time_s: time_s + 3600),
    "H.264 frames are lost": make_h264_fault(lambda index, data: b"" if index % 23 == 0 else data),
    "H.264 bursts are lost": make_h264_fault(lambda index, data: b"" if index % 37 < 15 else data),
    "H.264 slices are damaged": make_h264_fault(
        lambda index, data: data[:200] + data[400:] if index % 23 == 0 else data
    ),
    "camera backs up": make_attribute_fault(backlog_growth=0.6),
    "link backs up": make_attribute_fault(link_throughput=0.4),
}
TIMESTAMP_FAULTS = {name for name in TRANSIENT_FAULTS if name.startswith(("timestamps", "link", "camera"))}


def inject_fault(fault, camera, service, duration_s):
    """The seconds until the wire reported an outage (None if it never did), and from the fault's end to tracking."""
    start_s = time.monotonic()
    with fault(camera, service):
        time.sleep(duration_s)
    end_s = time.monotonic()
    recovered_s = service.wait_for(since_s=end_s, count=5)["t_publish_ns"] / 1e9
    detection_times_s = [
        message["t_publish_ns"] / 1e9 - start_s
        for message in service.collector.get_messages_since(start_s)
        if is_outage(message)
    ]
    return min(detection_times_s, default=None), recovered_s - end_s
