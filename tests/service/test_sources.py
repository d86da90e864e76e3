"""Each kind of source, through the real service."""

import contextlib
import math
import os
import socket
import subprocess
import sys
import threading
import time
import tomllib
from fractions import Fraction
from pathlib import Path

import av
import cv2
import pytest

from tests.service import clock_scene
from tests.service.fake_camera import encode_jpeg
from tests.service.harness import has_exited, is_outage, wait_until

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def stream_clock_scene(send):
    """Calls `send(image, time_s)` with the clock scene, thirty times a second."""
    done = threading.Event()

    def send_frames():
        with contextlib.suppress(BrokenPipeError):
            while not done.wait(-time.monotonic() % (1 / 30)):
                now_s = time.monotonic()
                send(clock_scene.render_scene(clock_scene.get_roll_deg_at(now_s)), now_s)

    thread = threading.Thread(target=send_frames, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(5)


@pytest.mark.parametrize(("config", "program"), [("raspberry-pi", "rpicam-vid"), ("jetson", "gst-launch-1.0")])
def test_camera_program_is_started_and_restarted(start_service, tmp_path, config, program):
    fake_program = tmp_path / program
    fake_program.write_text(
        f'#!/bin/sh\ncd "{ROOT}" && exec "{sys.executable}" -m tests.service.fake_camera_program "$@"'
    )
    fake_program.chmod(0o755)
    settings = (ROOT / "configs" / f"{config}.toml").read_text()
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    service = start_service(tomllib.loads(settings)["source"], settings=settings, env=path)
    assert service.wait_for(count=5)["source"] == "live"
    [first] = service.get_worker("capture").children()
    first.kill() if program == "rpicam-vid" else first.suspend()
    service.wait_for(is_outage)
    service.wait_for(count=5)
    [second] = service.get_worker("capture").children()
    assert has_exited(first) and not service.collector.stale
    service.stop()
    wait_until(lambda: has_exited(second))


def test_udp_h264_is_joined_mid_stream_and_after_a_sender_restart(start_service):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"udp://127.0.0.1:{probe.getsockname()[1]}"
    service = start_service(url)
    for size in (320, 240), (480, 360):
        with av.open(f"{url}?pkt_size=1316", "w", "mpegts", {"flush_packets": "1"}) as output:
            options = {"tune": "zerolatency", "preset": "ultrafast", "g": "10"}
            stream = output.add_stream(
                "libx264", 30, options, width=size[0], height=size[1], time_base=Fraction(1, 1000)
            )
            start_s = time.monotonic()

            def send(image, time_s, stream=stream, start_s=start_s):
                frame = av.VideoFrame.from_ndarray(image, "bgr24")
                frame.pts, frame.time_base = round(1000 * (time_s - start_s)), Fraction(1, 1000)
                output.mux(stream.encode(frame))

            with stream_clock_scene(send):
                service.wait_for(count=5)
        service.wait_for(is_outage)
    assert not service.collector.stale


def test_standard_input_is_live_and_its_end_stops_the_service(start_service):
    service = start_service("-", stdin=subprocess.PIPE, bufsize=0)
    with stream_clock_scene(lambda image, _: service.process.stdin.write(encode_jpeg(image))):
        assert service.wait_for(count=5)["source"] == "live"
    service.process.stdin.close()
    assert service.process.wait(30) == 0
    assert not service.collector.stale


def test_named_pipe_survives_writer_restarts(start_service, tmp_path):
    os.mkfifo(pipe := tmp_path / "video")
    service = start_service(pipe)
    for _ in range(2):
        service.wait_for(is_outage)
        with (
            pipe.open("wb", buffering=0) as writer,
            stream_clock_scene(lambda image, _: writer.write(encode_jpeg(image))),
        ):
            service.wait_for(count=5)
    assert not service.collector.stale


def test_image_directory_plays_in_order_in_real_time(start_service, tmp_path):
    (directory := tmp_path / "frames").mkdir()
    for index in range(12):
        cv2.imwrite(str(directory / f"{index}.png"), clock_scene.render_scene(3 * index))
    service = start_service(directory, settings="capture.fps = 20")
    assert service.process.wait(240) == 0
    service.stop()
    fixes = [message for message in service.collector.messages if message["valid"]]
    assert len(fixes) >= 6
    for fix in fixes:
        assert math.degrees(fix["measured_roll"]) == pytest.approx(3 * fix["frame"], abs=2)
        assert (fix["source"], fix["time_s"], fix["pitch"]) == ("replay", pytest.approx(fix["frame"] / 20), None)
    assert (fixes[-1]["t_capture_ns"] - fixes[0]["t_capture_ns"]) / 1e9 > 0.7 * (
        fixes[-1]["time_s"] - fixes[0]["time_s"]
    )
    assert service.collector.messages[-1]["reason"] == "the video ended"
    assert service.log.count("--hfov") == 1


def test_absent_camera_is_retried(start_service):
    service = start_service("/dev/v4l/by-id/not-plugged-in")
    service.wait_for(lambda message: message["reason"] == "no such camera", count=5)
