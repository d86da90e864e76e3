"""YUV reaches the daemon unconverted: from a pipe, a V4L2 camera and a decoder."""

import itertools
import os
import threading
import time
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tracker import YuvImage
from tracker.capture import camera
from tracker.capture.raw_pipe import read_raw_frames
from tracker.capture.triple_buffer import CaptureMessage, FrameReader, FrameWriter
from tracker.config import CaptureSettings
from tracker.video.files import read_video
from tracker.video.frame import SourceLostError


def test_raw_frames_are_read_into_shared_memory_and_a_partial_one_is_dropped():
    frames = np.random.default_rng(0).integers(0, 256, (30, 72, 80), np.uint8)  # NV12, 64x48 in rows of 80 bytes
    settings = CaptureSettings(format="rawvideo", pixel_format="nv12", width=64, height=48, stride=80)
    reader, (read_end, write_end) = FrameReader(), os.pipe()
    writer = FrameWriter(*map(os.dup, reader.descriptors))

    def write_frames():
        with os.fdopen(write_end, "wb", buffering=0) as pipe:
            for part in np.array_split(frames.ravel()[:-1], 41):
                pipe.write(part)
                time.sleep(0.015)

    threading.Thread(target=write_frames).start()
    indices = []
    with pytest.raises(SourceLostError, match="the stream ended"):
        for captured in read_raw_frames(read_end, settings, True, writer.get_free_buffer):
            assert captured.frame.pixels is writer.get_free_buffer(captured.frame.pixels.layout)[1]
            writer.send(CaptureMessage("frame"), captured.frame.pixels)
            image = reader.get_image(reader.receive(1))
            np.testing.assert_array_equal(np.concatenate(image.planes), frames[captured.frame.index].ravel())
            indices.append(captured.frame.index)
    assert indices[-1] == 28
    os.close(read_end)
    reader.close_writer_descriptors()
    reader.close()


def read_camera(monkeypatch, device, fourcc, buffers):
    """Two frames from a mock 64x48 camera that returns `buffers` in turn, or black BGR with its conversion on."""
    controls, remaining = {cv2.CAP_PROP_CONVERT_RGB: 1}, itertools.cycle(buffers)
    mock = SimpleNamespace(
        isOpened=lambda: True,
        grab=lambda: True,
        retrieve=lambda: (
            True,
            np.zeros((48, 64, 3), np.uint8) if controls[cv2.CAP_PROP_CONVERT_RGB] else next(remaining).reshape(1, -1),
        ),
        get=lambda control: controls.get(control, 0),
        set=lambda control, value: controls.update({control: value}) or True,
        release=lambda: None,
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: mock)
    frames = camera.read_camera_frames(str(device), CaptureSettings(width=64, height=48, pixel_format=fourcc))
    return [captured.frame for captured in itertools.islice(frames, 2)]


@pytest.mark.parametrize(("padding", "expected_type"), [(0, YuvImage), (32, np.ndarray)])
def test_a_yuyv_camera_is_converted_only_if_its_rows_are_padded(monkeypatch, tmp_path, padding, expected_type):
    for frame in read_camera(monkeypatch, tmp_path, "YUYV", [np.zeros((48, 128 + padding), np.uint8)]):
        assert isinstance(frame.pixels, expected_type) and frame.pixels.shape == (48, 64, 3)


def test_an_mjpeg_camera_is_decoded_to_yuv_and_unreadable_frames_are_skipped(monkeypatch, tmp_path):
    bgr = np.full((48, 64, 3), (200, 120, 40), np.uint8)
    jpeg = cv2.imencode(".jpg", bgr)[1]
    frames = read_camera(monkeypatch, tmp_path, "MJPG", [jpeg[:30], jpeg])
    assert [frame.index for frame in frames] == [1, 3] and isinstance(frames[0].pixels, YuvImage)
    np.testing.assert_allclose(frames[0].image, bgr, atol=3)


@pytest.mark.parametrize(
    ("codec", "pixel_format", "colorspace", "color_range", "expected"),
    [
        ("libx264", "yuv420p", 2, 0, ("yuv420p", "bt601", False)),
        ("libx264", "yuv420p", 1, 1, ("yuv420p", "bt709", False)),
        ("libx264", "yuv420p", 1, 2, ("yuv420p", "bt709", True)),
        ("mjpeg", "yuvj422p", 2, 2, ("yuv422p", "bt601", True)),
    ],
)
def test_decoded_frames_keep_their_colour_metadata(tmp_path, codec, pixel_format, colorspace, color_range, expected):
    with av.open(path := str(tmp_path / "clip.mov"), "w") as container:
        stream = container.add_stream(codec, 30, width=72, height=50, pix_fmt=pixel_format)
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        source = av.VideoFrame(72, 50, pixel_format)
        for plane, level in zip(source.planes, (120, 90, 170), strict=True):
            np.frombuffer(plane, np.uint8).fill(level)
        container.mux([*stream.encode(source), *stream.encode()])
    with read_video(path) as video, av.open(path) as container:
        frame, expected_bgr = next(iter(video)), next(container.decode(video=0)).to_ndarray(format="bgr24")
    layout = frame.pixels.layout
    assert (layout.pixel_format, layout.matrix, layout.full_range) == expected
    np.testing.assert_array_equal(frame.image, expected_bgr)
