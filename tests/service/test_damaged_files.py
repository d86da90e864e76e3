"""Damaged and unusual files, as `read_video` gives them."""

import functools

import av
import cv2
import numpy as np
import pytest

from tests.service import clock_scene, transports
from tracker import InputError
from tracker.config import CaptureSettings, load_settings
from tracker.video.files import read_video
from tracker.video.frame import Frame

FRAME_COUNT = 150


@functools.cache
def get_images():
    return [clock_scene.render_scene(2 * index, (160, 120)) for index in range(FRAME_COUNT)]


def read_timeline(path, capture=None, threads=1):
    with read_video(path, capture, threads) as video:
        return list(video.read_timeline()), video.warnings


def summarize_timeline(timeline):
    return [
        (item.index, item.time_s, item.image.sum() if isinstance(item, Frame) else item.reason) for item in timeline
    ]


@pytest.mark.parametrize(
    ("encoding", "suffix"),
    [
        *[("h264 b-frames", suffix) for suffix in ("mp4", "mkv", "ts")],
        ("h264 open gop", "mp4"),
        ("hevc b-frames", "mp4"),
        ("h264", "avi"),
        ("mjpeg", "avi"),
        ("mpeg4", "mp4"),
    ],
)
def test_zeroed_middle_keeps_a_true_timeline_with_any_thread_count(tmp_path, encoding, suffix):
    path = transports.encode_video(tmp_path / f"clip.{suffix}", get_images(), encoding)
    expected, warnings = read_timeline(path, threads=3)
    assert len(expected) == FRAME_COUNT and not warnings
    data = path.read_bytes()
    third = len(data) // 3
    path.write_bytes(data[:third] + bytes(third) + data[2 * third :])
    timeline, warnings = read_timeline(path)
    assert [item.index for item in timeline] == list(range(FRAME_COUNT))
    assert [item.time_s for item in timeline] == pytest.approx([frame.time_s for frame in expected], abs=2e-3)
    intact = [item for item in timeline if isinstance(item, Frame)]
    assert all(np.array_equal(frame.image, expected[frame.index].image) for frame in intact)
    assert 55 < len(intact) < 115 and len(warnings) == 1 and f"{FRAME_COUNT - len(intact)} frames lost" in warnings[0]
    assert summarize_timeline(read_timeline(path, threads=3)[0]) == summarize_timeline(timeline)


@pytest.mark.parametrize(("encoding", "suffix"), [("h264 b-frames", "mp4"), ("h264", "mkv"), ("mjpeg", "avi")])
def test_truncated_file_reports_its_missing_part_as_lost(tmp_path, encoding, suffix):
    path = transports.encode_video(tmp_path / f"clip.{suffix}", get_images(), encoding)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5])
    timeline, warnings = read_timeline(path)
    assert len(timeline) == FRAME_COUNT and 40 < sum(isinstance(item, Frame) for item in timeline) < 80
    assert warnings[-1].startswith("truncated") and warnings[-1].endswith("of 5.0 s are missing")


def test_audio_that_outlasts_the_video_is_no_truncation(tmp_path):
    with av.open(path := tmp_path / "clip.mkv", "w") as output:
        video, audio = output.add_stream("libx264", 30, width=160, height=120), output.add_stream("pcm_u8", 8000)
        for image in get_images()[:10]:
            output.mux(video.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.uint8), "u8")
        samples.sample_rate = 8000
        output.mux(video.encode() + audio.encode(samples))
    timeline, warnings = read_timeline(path)
    assert len(timeline) == 10 and not warnings


def test_truncated_jpeg_in_a_directory_costs_only_itself(tmp_path):
    for index, image in enumerate(get_images()[:3]):
        data = cv2.imencode(".jpg", image)[1].tobytes()
        (tmp_path / f"{index}.jpg").write_bytes(data[: len(data) // 2] if index == 1 else data)
    timeline, [warning] = read_timeline(tmp_path)
    assert [isinstance(item, Frame) for item in timeline] == [True, False, True] and "1.jpg" in warning


def write_raw_video(path, width, stride):
    """A black frame, as a camera starts, and then the scene."""
    images = [np.zeros((240, width, 3), np.uint8), *[clock_scene.render_scene(20, (width, 240))] * 3]
    padded = [np.pad(image, ((0, 0), (0, stride - width), (0, 0))) for image in images]
    path.write_bytes(b"".join(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420).tobytes() for image in padded))
    return images[-1]


@pytest.mark.parametrize(("width", "stride"), [(320, 384), (800, 832), (360, 368)])
def test_padded_rows_are_rejected_until_the_stride_is_set(tmp_path, width, stride):
    write_raw_video(path := tmp_path / "clip.yuv", width, width)
    settings = {"format": "rawvideo", "width": width, "height": 240}
    expected, _ = read_timeline(path, CaptureSettings(**settings))
    write_raw_video(path, width, stride)
    with pytest.raises(InputError, match=f"capture.stride = {stride}"):
        read_timeline(path, CaptureSettings(**settings))
    timeline, _ = read_timeline(path, CaptureSettings(**settings, stride=stride))
    assert summarize_timeline(timeline) == summarize_timeline(expected)


@pytest.mark.parametrize("overrides", [{}, {"capture.pixel_format": "nv12", "capture.full_range": True}])
def test_full_range_levels_are_kept(tmp_path, overrides):
    capture = load_settings(clock_scene.CLIPS.parent / "configs/raspberry-pi.toml", overrides).capture
    levels = [0, 10, 128, 235, 245]
    luma = np.tile(np.repeat(np.uint8(levels), 128), (480, 1))
    (path := tmp_path / "clip.yuv").write_bytes(luma.tobytes() + b"\x80" * (luma.size // 2))
    assert read_timeline(path, capture)[0][0].image[0, 64::128, 1] == pytest.approx(levels, abs=1)


@pytest.mark.parametrize("name", ["clip.mp4", "frame.png"])
def test_mirrored_camera_is_flipped_back(tmp_path, name):
    path, image = tmp_path / name, get_images()[10]
    cv2.imwrite(str(path), image) if name == "frame.png" else transports.encode_video(path, [image])
    plain, mirrored = (read_timeline(path, CaptureSettings(mirrored=value))[0][0].image for value in (False, True))
    np.testing.assert_array_equal(mirrored, plain[:, ::-1])
