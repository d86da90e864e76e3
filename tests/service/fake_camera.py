"""A network camera on loopback that streams the clock scene, with faults controlled by its attributes."""

import contextlib
import functools
import itertools
import socket
import struct
import threading
import time

import av
import cv2
import numpy as np

from tests.service import clock_scene, transports


def encode_jpeg(image):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


@functools.cache
def get_clock_jpeg(step, step_count, size):
    return encode_jpeg(clock_scene.add_noise(clock_scene.render_scene(360 * step / step_count, size), step))


class FakeCamera:
    """Sends JPEG frames to whoever connected last: in IVF, which has timestamps, or bare, which has none."""

    def __init__(self, fps=30, has_timestamps=True):
        self.fps, self.has_timestamps, self.size = fps, has_timestamps, clock_scene.SIZE
        self.step_count = round(
            1.25 * fps * clock_scene.ROTATION_PERIOD_S
        )  # per rotation: enough that consecutive frames differ
        self.frame_source = None  # a function of the frame's index, to send in place of the clock scene
        self.timestamp_override = None  # a function that falsifies the time timestamp_override
        self.stalled = False  # no frames are captured
        self.link_throughput = None  # the link carries this many frames for each one captured, and the rest queue up
        self.h264_damage = None  # if set, H.264 is sent, through this function of a frame's index and bytes
        self.backlog_growth = 0.0  # seconds a second by which the camera's own output falls behind
        self._backlog_s, self._encoder = 0.0, None
        self.plugged = True
        self.last_frame, self.connection_has_timestamps = b"", has_timestamps
        self._closing, self._connection, self._queue = False, None, bytearray()
        self._port = socket.socket()  # bound but never listening, so that the port stays ours while unplugged
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._port.bind(("127.0.0.1", 0))
        self._listener = None
        self.url = f"tcp://127.0.0.1:{self._port.getsockname()[1]}"
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closing = True
        self._thread.join()
        self._unplug()
        self._port.close()

    def _run(self):
        due_s = time.monotonic()
        for index in itertools.takewhile(lambda _: not self._closing, itertools.count()):
            due_s = max(due_s + 1 / self.fps, time.monotonic())
            time.sleep(max(due_s - time.monotonic(), 0))
            self._accept() if self.plugged else self._unplug()
            self._backlog_s = self._backlog_s + self.backlog_growth / self.fps if self.backlog_growth else 0.0
            if bool(self.h264_damage) != bool(self._encoder):
                self._disconnect()
            if self._connection and not self.stalled:
                self._capture_frame(index)
                self._send()

    def _accept(self):
        if not self._listener:
            self._listener = socket.create_server(self._port.getsockname(), reuse_port=True)
            self._listener.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            connection = self._listener.accept()[0]
            self._disconnect()
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connection, self.connection_has_timestamps = connection, self.has_timestamps
            self._encoder = self._create_encoder() if self.h264_damage else None
            if self.has_timestamps:
                fourcc = b"H264" if self._encoder else b"MJPG"
                self._queue += struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, fourcc, *self.size, 1_000_000, 1, 0)

    def _create_encoder(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.options, encoder.framerate = transports.LIVE_OPTIONS, transports.FPS
        transports.configure_live_encoder(encoder, self.size)
        return encoder

    def _capture_frame(self, index):
        now_s = time.monotonic() - self._backlog_s
        step = int(clock_scene.get_roll_deg_at(now_s) / 360 * self.step_count)
        self.last_frame = (
            self.frame_source(index) if self.frame_source else get_clock_jpeg(step, self.step_count, self.size)
        )
        data, damage = self.last_frame, self.h264_damage
        if self._encoder:
            frame = transports.build_live_frame(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), now_s)
            data = damage(index, bytes(self._encoder.encode(frame)[0])) if damage else b""
        if data and self.connection_has_timestamps:
            timestamp_s = self.timestamp_override(now_s) if self.timestamp_override else now_s
            self._queue += struct.pack("<Iq", len(data), round(timestamp_s * 1e6))
        self._queue += data

    def _send(self):
        throughput = self.link_throughput
        byte_count = len(self._queue) if throughput is None else round(throughput * len(self.last_frame))
        try:
            del self._queue[: self._connection.send(self._queue[:byte_count])]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._disconnect()

    def _disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection, self._queue = None, bytearray()

    def _unplug(self):
        self._disconnect()
        if self._listener:
            self._listener.close()
        self._listener = None


def show_flat_colour(colour, noisy=False):
    """For `FakeCamera.frame_source`: what a video receiver gives without a signal."""
    flat = np.full((*clock_scene.SIZE[::-1], 3), colour, np.uint8)
    frames = [encode_jpeg(clock_scene.add_noise(flat, seed) if noisy else flat) for seed in range(7)]
    return lambda index: frames[index % len(frames)]
