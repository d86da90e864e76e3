"""FFmpeg holds frames back in some formats. Their capture times must not depend on that."""

import io
import types

import av
import numpy as np
import pytest

from tests.service import transports
from tracker.capture import packet_clock
from tracker.capture.live import FAST_PROBE_OPTIONS
from tracker.config import CaptureSettings
from tracker.video.decoding.demuxing import read_packets

PERIOD_S, FRAME_COUNT = 0.125, 40


class PacedInput:
    """Frame i is sent at i * PERIOD_S on a simulated clock, which advances when the reader would block."""

    def __init__(self, chunks):
        self.now_s, self._chunks, self._unread = -PERIOD_S, iter(chunks), b""

    def read(self, size):
        if not self._unread:
            self.now_s, self._unread = self.now_s + PERIOD_S, next(self._chunks, b"")
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


def encode_chunks(format_name, encoding):
    (codec, options), buffer, rng = transports.ENCODINGS[encoding], io.BytesIO(), np.random.default_rng(0)
    with av.open(buffer, "w", format_name, {"flush_packets": "1"}) as output:
        stream = output.add_stream(codec, round(1 / PERIOD_S), options)
        stream.codec_context.width, stream.codec_context.height = 96, 96
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(FRAME_COUNT):
            frame, offset = av.VideoFrame.from_ndarray(rng.integers(0, 256, (96, 96, 3), np.uint8)), buffer.tell()
            frame.pts = index
            output.mux(stream.encode(frame))
            yield buffer.getvalue()[offset:]


@pytest.mark.parametrize(
    ("format_name", "encoding"),
    [("h264", "h264"), ("hevc", "hevc"), ("mjpeg", "mjpeg"), ("mpegts", "h264"), ("flv", "h264")],
)
def test_capture_time_is_the_time_of_sending(format_name, encoding, monkeypatch):
    source = PacedInput(list(encode_chunks(format_name, encoding)))
    monkeypatch.setattr(packet_clock, "time", types.SimpleNamespace(monotonic=lambda: source.now_s))
    with av.open(source, "r", format_name, container_options=FAST_PROBE_OPTIONS) as container:
        stream = container.streams.video[0]
        clock = packet_clock.PacketClock(stream, format_name in ("mpegts", "flv"), may_pause=False, anchor=None)
        packets = list(clock.stamp_packets(read_packets(container, stream, CaptureSettings())))[20:30]
    assert [packet.capture_time_s - packet.index * PERIOD_S for packet in packets] == pytest.approx([0] * 10, abs=0.01)
