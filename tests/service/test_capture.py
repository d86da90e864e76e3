"""The parts of capture that need no service: files, the triple buffer, duplicate frames and a mock of V4L2."""

import math
import os
import struct
import subprocess
import sys
import time
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tests.service import clock_scene
from tracker import HorizonTracker
from tracker.capture import camera
from tracker.capture.clock import CaptureTimeEstimator
from tracker.capture.input_queue import count_unread_bytes, find_input_descriptors
from tracker.capture.triple_buffer import FrameReader
from tracker.config import CaptureSettings
from tracker.video import source
from tracker.video.duplicates import DuplicateFrameDetector
from tracker.video.files import read_video
from tracker.video.frame import SourceLostError


def write_video(path, images, times_ms=None, prepare=lambda stream: None, **options):
    height, width = images[0].shape[:2]
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "veryfast"} | options, width=width, height=height)
        stream.codec_context.time_base = Fraction(1, 3000)
        prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = 3 * times_ms[index] if times_ms else 100 * index, Fraction(1, 3000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def read_frames(path):
    with read_video(path) as video:
        return list(video)


def interlace_fields(first, second):
    woven = first.copy()
    woven[1::2] = second[1::2]
    return woven


def set_wide_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


BANKED = clock_scene.render_scene(25)
METADATA_CASES = {
    "quarter turn": (np.rot90(BANKED, -1), {"prepare": lambda stream: stream.set_display_rotation(90)}),
    "half turn": (BANKED[::-1, ::-1], {"prepare": lambda stream: stream.set_display_rotation(180)}),
    "mirrored": (BANKED[:, ::-1], {"prepare": lambda stream: stream.set_display_rotation(0, hflip=True)}),
    "wide pixels": (cv2.resize(BANKED, (160, 240)), {"prepare": set_wide_pixels}),
    "interlaced": (interlace_fields(BANKED, clock_scene.render_scene(37)), {"x264-params": "interlaced=1:tff=1"}),
}


@pytest.mark.parametrize("name", METADATA_CASES)
def test_file_metadata_is_applied(tmp_path, name):
    image, options = METADATA_CASES[name]
    frame = read_frames(write_video(tmp_path / "clip.mp4", [image] * 3, crf="12", **options))[1]
    assert cv2.PSNR(frame.image, BANKED) > 28
    assert math.degrees(HorizonTracker().detect(frame.image).roll) == pytest.approx(25, abs=2)


def test_variable_frame_rate_timestamps_are_preserved(tmp_path):
    times_ms = [0, 20, 40, 200, 233, 500]
    frames = read_frames(write_video(tmp_path / "clip.mp4", [BANKED] * 6, times_ms))
    assert [1000 * frame.time_s for frame in frames] == pytest.approx(times_ms, abs=0.5)


def test_held_frame_is_never_torn_or_overwritten():
    reader = FrameReader()
    code = f"""
import numpy as np
from tracker.capture.triple_buffer import CaptureMessage, FrameWriter
writer = FrameWriter{reader.descriptors}
for index in range(10**7):
    writer.send(CaptureMessage("frame", index=index), np.full((480, 640, 3), index % 251, np.uint8))"""
    writer = subprocess.Popen([sys.executable, "-c", code], pass_fds=reader.descriptors)
    reader.close_writer_descriptors()
    try:
        indexes = []
        while len(indexes) < 200:
            if message := reader.receive(30):
                image = reader.get_image(message)
                time.sleep(len(indexes) % 3 / 1000)
                assert image.min() == image.max() == message.index % 251
                indexes.append(message.index)
    finally:
        writer.kill()
        writer.wait()
    assert min(np.diff(indexes)) >= 1 and max(np.diff(indexes)) > 1


def find_duplicates(frames):
    detector = DuplicateFrameDetector(live=False)
    return [detector.is_duplicate(frame.image, frame.time_s) for frame in frames]


@pytest.mark.parametrize("crf", ["18", "30"])
def test_freeze_before_an_encoder_is_detected_across_key_frames(tmp_path, crf):
    images = [
        clock_scene.add_noise(clock_scene.render_scene(step), step) for step in [*range(20), *[20] * 60, *range(40, 50)]
    ]
    is_duplicate_flags = find_duplicates(
        read_frames(write_video(tmp_path / "clip.mp4", images, crf=crf, g="15", tune="zerolatency"))
    )
    assert not any(is_duplicate_flags[:21]) and all(is_duplicate_flags[31:80]) and not any(is_duplicate_flags[81:])


def test_steady_flight_after_a_fast_roll_has_no_duplicates():
    assert not any(find_duplicates(read_frames(clock_scene.CLIPS / "aerobatics.mp4")[90:140]))


def test_frozen_frame_with_on_screen_clock_is_a_duplicate():
    detector = DuplicateFrameDetector(live=True)
    for step in range(20):
        image = cv2.putText(
            clock_scene.render_scene(0, (640, 480)), f"00:01.{step:02}", (20, 30), 0, 0.7, (255, 255, 255), 2
        )
        assert detector.is_duplicate(image, step / 30)


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_delayed_frames_keep_their_capture_time(has_timestamps, seed):
    """A camera whose clock drifts, has_backlog a link that jitters, and stalls and bursts every few seconds."""
    rng, clock = np.random.default_rng(seed), CaptureTimeEstimator()
    arrival_s, errors_s = 0.0, []
    for count in range(1500):
        capture_time_s = count / 30
        stall_s = rng.uniform(0.2, 0.9) if count % 150 == 75 else 0
        arrival_s = max(arrival_s + 0.002, capture_time_s + stall_s + rng.exponential(0.004))
        estimate_s = clock.estimate_capture_time(
            arrival_s, count, 77 + capture_time_s * (1 + (seed - 5) * 4e-5) if has_timestamps else None
        )
        errors_s += [] if estimate_s is None else [estimate_s - capture_time_s]
    assert len(errors_s) > 1450 and max(errors_s) < 0.05 and np.median(errors_s) > -0.01


@pytest.mark.parametrize("buffered_count", [0, 2])
def test_estimate_recovers_after_a_timestamp_reset(buffered_count):
    """A decoder may still hold frames from before the silence, and a sender starts with a small burst."""
    clock = CaptureTimeEstimator()
    for count in range(90):
        arrival_s = count / 30 if count < 60 else max(count / 30 + 0.5, 2.6)
        estimate_s = clock.estimate_capture_time(arrival_s, count, count % (60 + buffered_count) / 30)
        if count == 60:
            assert arrival_s - estimate_s > 0.5
    assert arrival_s - estimate_s < 0.01


def test_unread_backlog_is_not_classified_as_a_pause():
    """After a stall of 0.6 s all the frames are there, but a starved reader takes them at the camera's own rate."""
    clock = CaptureTimeEstimator()
    for count in range(120):
        estimate_s = clock.estimate_capture_time(count / 30 + 0.6 * (count >= 60), count, None, has_backlog=count >= 60)
    assert estimate_s <= 119 / 30


def test_unread_bytes_are_counted():
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(30_000))
    assert read_end in find_input_descriptors() and count_unread_bytes([read_end]) == 30_000
    os.close(read_end), os.close(write_end)


class MockV4L2:
    """Three frames with driver timestamps 50 ms old, and then an unplugged cable."""

    def __init__(self):
        self.controls, self.remaining_count = {}, 3
        self.isOpened, self.release = lambda: True, lambda: None
        self.set, self.retrieve = self.controls.__setitem__, lambda: (True, BANKED)

    def grab(self):
        self.remaining_count -= 1
        self.controls[cv2.CAP_PROP_POS_MSEC] = 1000 * time.monotonic() - 50
        return self.remaining_count >= 0

    def get(self, control):
        return self.controls.get(control, 0)


def test_camera_is_configured_and_driver_timestamps_are_used(monkeypatch, tmp_path):
    mock = MockV4L2()
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: mock)
    settings = CaptureSettings(width=320, height=240, fps=60, pixel_format="mjpg", exposure_ms=2)
    frames = camera.read_camera_frames(str(tmp_path), settings)
    for _ in range(3):
        assert next(frames).capture_time_s == mock.controls[cv2.CAP_PROP_POS_MSEC] / 1000
    with pytest.raises(SourceLostError):
        next(frames)
    expected = {cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"MJPG"), cv2.CAP_PROP_FPS: 60, cv2.CAP_PROP_EXPOSURE: 20}
    assert mock.controls.items() >= expected.items()


def test_camera_keeps_its_mode_and_returns_to_automatic_exposure(monkeypatch, tmp_path):
    """The offsets are those of struct v4l2_format and struct v4l2_streamparm."""
    replies = {0xC0D05604: struct.pack("8xII4s", 1280, 720, b"MJPG"), 0xC0CC5615: struct.pack("12xII", 1, 60)}
    monkeypatch.setattr(camera, "fcntl", SimpleNamespace(ioctl=lambda _, request, __: replies[request]))
    mock = MockV4L2()
    mock.controls[cv2.CAP_PROP_AUTO_EXPOSURE] = 1
    mock.set = lambda control, value: mock.controls.update({control: value}) or True
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: mock)
    (device := tmp_path / "video0").touch()
    next(camera.read_camera_frames(str(device), CaptureSettings()))
    controls = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_AUTO_EXPOSURE
    assert [mock.controls[control] for control in controls] == [1280, 720, 60, 3]


def test_frame_queued_in_the_driver_keeps_its_timestamp(monkeypatch, tmp_path):
    mock = MockV4L2()
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: mock)
    frames = camera.read_camera_frames(str(tmp_path), CaptureSettings())
    first_s = next(frames).capture_time_s
    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: first_s + 60))  # the host was held up
    assert next(frames).capture_time_s < first_s + 30


def test_stable_camera_name_survives_renumbering(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "DEVICE_LINKS", tmp_path)
    (tmp_path / "by-id").mkdir()
    (link := tmp_path / "by-id/usb-camera").symlink_to(tmp_path / "video0")
    pinned = source.Source("camera", str(tmp_path / "video0")).resolve_stable_name()
    link.unlink()
    link.symlink_to(tmp_path / "video2")
    assert os.path.realpath(pinned.resolve_stable_name().target) == str(tmp_path / "video2")
