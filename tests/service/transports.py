"""Encoders and packetizers for streams that the tests then damage. They use no code of the tracker."""

import io
import itertools
import random
import re
import socket
import struct
from fractions import Fraction
from pathlib import Path

import av

from tests.service import clock_scene
from tests.service.harness import wait_until

PAYLOAD_BYTES = 1316
FPS = 30
X265_OPTIONS = "log-level=none:pools=1:frame-threads=1:repeat-headers=1:scenecut=0"
LIVE_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": "20", "threads": "1"}
LIVE_TIME_BASE = Fraction(1, 90_000)
ENCODINGS = {
    "h264": ("libx264", {"preset": "ultrafast", "tune": "zerolatency"}),
    "h264 slices": ("libx264", {"preset": "veryfast", "tune": "zerolatency", "x264-params": "slices=3:scenecut=0"}),
    "h264 b-frames": ("libx264", {"preset": "veryfast", "x264-params": "scenecut=0"}),
    "h264 open gop": ("libx264", {"preset": "veryfast", "x264-params": "scenecut=0:open-gop=1:b-adapt=0"}),
    "h264 refresh": ("libx264", {"preset": "superfast", "tune": "zerolatency", "x264-params": "intra-refresh=1"}),
    "hevc": ("libx265", {"preset": "ultrafast", "tune": "zerolatency", "x265-params": X265_OPTIONS}),
    "hevc b-frames": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265_OPTIONS}:slices=2"}),
    "mpeg4": ("mpeg4", {"bf": "2"}),
    "mjpeg": ("mjpeg", {}),
}


def encode_video(path, images, encoding="h264", gop_frames=30, bit_rate=600_000, frame_numbers=None):
    """`frame_numbers` gives each image's time in frame periods, for a sender that skips frames."""
    codec, options = ENCODINGS[encoding]
    with av.open(path, "w", container_options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as output:
        stream = output.add_stream(codec, FPS, options | {"g": str(gop_frames), "threads": "1"}, bit_rate=bit_rate)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number, image in zip(frame_numbers or itertools.count(), images, strict=False):
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def configure_live_encoder(codec, size=clock_scene.SIZE):
    codec.width, codec.height = size
    codec.pix_fmt, codec.time_base = "yuv420p", LIVE_TIME_BASE


def build_live_frame(image, time_s):
    frame = av.VideoFrame.from_ndarray(image, "bgr24")
    frame.pts, frame.time_base = round(time_s / LIVE_TIME_BASE), LIVE_TIME_BASE
    return frame


def split_bytes(data):
    return [data[offset : offset + PAYLOAD_BYTES] for offset in range(0, len(data), PAYLOAD_BYTES)]


def build_rtp_payloads(access_unit, codec):
    """Single NAL units and fragmentation units, by RFC 6184 and RFC 7798."""
    for unit in filter(None, re.split(b"\0?\0\0\1", access_unit)):
        if len(unit) <= PAYLOAD_BYTES:
            yield unit
            continue
        if codec == "h264":
            header, unit_type, parts = bytes([unit[0] & 0xE0 | 28]), unit[0] & 31, split_bytes(unit[1:])
        else:
            header, unit_type, parts = bytes([49 << 1, unit[1]]), unit[0] >> 1 & 63, split_bytes(unit[2:])
        for index, part in enumerate(parts):
            yield header + bytes([(index == 0) << 7 | (index == len(parts) - 1) << 6 | unit_type]) + part


def build_datagrams(path, transport):
    """For each frame of an MPEG-TS file, its datagrams over "rtp", "mpegts" or "bare"."""
    frames, sequence_numbers, buffer = [], itertools.count(1), io.BytesIO()
    with av.open(path) as source, av.open(buffer, "w", "mpegts", {"flush_packets": "1"}) as muxer:
        stream = source.streams.video[0]
        muxed_stream = muxer.add_stream_from_template(stream)
        for packet in (packet for packet in source.demux(stream) if packet.size):
            if transport == "rtp":
                payloads = list(build_rtp_payloads(bytes(packet), stream.codec_context.name))
                markers = [*[0] * (len(payloads) - 1), 128]
                frames.append(
                    [
                        struct.pack(">BBHII", 128, 96 | marker, next(sequence_numbers), packet.pts + 90_000, 1) + data
                        for marker, data in zip(markers, payloads, strict=True)
                    ]
                )
            elif transport == "mpegts":
                packet.stream, offset = muxed_stream, buffer.tell()
                muxer.mux(packet)
                frames.append(split_bytes(buffer.getbuffer()[offset:].tobytes()))
            else:
                frames.append(split_bytes(bytes(packet)))
    return frames


def drop_randomly(frames, loss_fraction, seed, first_index=FPS):
    rng = random.Random(seed)
    return [
        [datagram for datagram in datagrams if index < first_index or rng.random() >= loss_fraction]
        for index, datagrams in enumerate(frames)
    ]


def drop_frames(frames, indexes):
    return [[] if index in indexes else datagrams for index, datagrams in enumerate(frames)]


def write_sdp(path, port, codec):
    name = {"h264": "H264", "hevc": "H265"}[codec]
    path.write_text(f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 {name}/90000\n")
    return path


def send_when_bound(frames, port, last_rtcp_packet):
    """Send RTP over loopback as fast as the receiver reads it."""

    def get_queued_bytes(port):
        rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
        return next((int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(f":{port:04X}")), None)

    wait_until(lambda: get_queued_bytes(port + 1) is not None)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for batch in itertools.batched(itertools.chain(*frames), 50, strict=False):
            for datagram in batch:
                sender.sendto(datagram, ("127.0.0.1", port))
            wait_until(lambda: not get_queued_bytes(port))
        sender.sendto(last_rtcp_packet, ("127.0.0.1", port + 1))
