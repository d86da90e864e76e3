"""Loss on every transport. The oracle is a plain decode of the undamaged stream: each frame must equal one of its."""

import functools
import threading

import av
import numpy as np
import pytest

from tests.service import clock_scene, transports
from tests.service.harness import get_free_udp_port
from tracker.config import CaptureSettings
from tracker.video.decoding.decoder import Decoder, Loss
from tracker.video.decoding.demuxing import read_packets
from tracker.video.files import read_video

FRAME_COUNT = 120
NAL_ENCODINGS = [name for name in transports.ENCODINGS if name.startswith("h")]
RTCP_BYE = b"\x81\xcb\0\1\0\0\0\1" + bytes(4)


@functools.cache
def get_images():
    return [clock_scene.render_scene(2 * index) for index in range(FRAME_COUNT)]


@pytest.fixture(scope="module")
def get_clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")

    @functools.cache
    def encode(encoding):
        path = transports.encode_video(directory / f"{encoding}.ts", get_images(), encoding)
        with av.open(path) as container:
            return path, np.array([get_thumbnail(frame) for frame in container.decode(video=0)])

    return encode


def get_thumbnail(frame):
    return frame.to_ndarray(format="yuv420p")[::5, ::5].astype(np.int16)


class DatagramReader:
    def __init__(self, frames):
        self._datagrams = ((index, datagram) for index, datagrams in enumerate(frames) for datagram in datagrams)
        self.frame_index = 0

    def read(self, _):
        self.frame_index, datagram = next(self._datagrams, (self.frame_index, b""))
        return datagram


def receive_packets(frames, transport, codec, directory):
    """RTP goes over loopback. The others are read from memory, with the arrival times of a live stream."""
    reader, options = DatagramReader(frames), {"analyzeduration": "100000", "fpsprobesize": "0"}
    if transport != "rtp":
        container = av.open(reader, format=codec if transport == "bare" else transport, options={"probesize": "32"})
    else:
        port = get_free_udp_port()
        threading.Thread(target=transports.send_when_bound, args=[frames, port, RTCP_BYE]).start()
        options |= {"protocol_whitelist": "file,rtp,udp", "localaddr": "127.0.0.1", "reorder_queue_size": "2"}
        container = av.open(transports.write_sdp(directory / "a.sdp", port, codec), options=options, timeout=30)
    stream, packets = container.streams.video[0], []
    for packet in read_packets(container, stream, CaptureSettings()):
        packet.arrival_s = reader.frame_index / transports.FPS
        packets.append(packet)
    return stream, packets


@pytest.fixture
def transmit(get_clip, tmp_path):
    """Returns the indexes of the frames that are delivered, and the reasons for the others."""

    def run(encoding, transport, damage, max_difference=0.0):
        path, expected = get_clip(encoding)
        frames = damage(transports.build_datagrams(path, transport))
        stream, packets = receive_packets(frames, transport, encoding[:4], tmp_path)
        indexes, reasons = [], set()
        for result in Decoder(stream, has_timestamps=transport != "bare").decode_packets(packets):
            if isinstance(result, Loss):
                reasons.add(result.reason)
                continue
            differences = np.abs(expected - get_thumbnail(result.frame)).mean(axis=(1, 2))
            assert differences.min() <= max_difference, f"a corrupt frame follows frame {indexes[-1:]}"
            indexes.append(int(differences.argmin()))
        return indexes, reasons

    return run


@pytest.mark.parametrize("transport", ["rtp", "mpegts", "bare"])
@pytest.mark.parametrize("encoding", NAL_ENCODINGS)
def test_random_loss_delivers_only_intact_frames(transmit, encoding, transport):
    def drop_datagrams(frames):
        """The first loss is a whole frame, after which bare H.264 gets the slice check too."""
        return transports.drop_randomly(transports.drop_frames(frames, [19, 20]), 0.03, seed=2, first_index=21)

    indexes, reasons = transmit(
        encoding, transport, drop_datagrams, max_difference=0.5 if "refresh" in encoding else 0.01
    )
    assert indexes[:12] == list(range(12)) and indexes == sorted(indexes) and reasons


@pytest.mark.parametrize("encoding", NAL_ENCODINGS)
def test_lossless_stream_loses_no_frame(transmit, encoding):
    assert transmit(encoding, "bare", lambda frames: frames) == (list(range(FRAME_COUNT)), set())


@pytest.mark.parametrize("transport", ["rtp", "mpegts", "bare"])
@pytest.mark.parametrize(
    ("first_index", "count"),
    [(65, 1), (65, 15), (65, 16), (60, 1), (55, 14), (61, 30)],
    ids=["one frame", "same frame_num", "frame_num wraps", "key frame", "frame_num continues", "a whole period"],
)
def test_burst_costs_the_frames_up_to_the_next_key_frame(transmit, transport, first_index, count):
    burst = range(first_index, first_index + count)
    indexes, reasons = transmit("h264", transport, lambda frames: transports.drop_frames(frames, burst))
    lost = set(range(FRAME_COUNT)) - set(indexes)
    required = set(range(first_index, -(-burst.stop // 30) * 30))
    assert required <= lost <= required | {first_index - 2, first_index - 1}
    assert reasons and all("loss" in reason for reason in reasons)


@pytest.mark.parametrize("index", [5, 9, 13])
def test_bytes_lost_in_the_first_of_two_hevc_slices_are_detected(transmit, index):
    def drop_bytes(frames):
        data = b"".join(frames[index])
        return [*frames[:index], [data[:62] + data[112:]], *frames[index + 1 : 20]]

    assert "damaged frame" in transmit("hevc b-frames", "bare", drop_bytes)[1]


def test_lost_b_frame_that_is_no_reference_costs_only_itself(transmit, get_clip):
    with av.open(get_clip("h264 open gop")[0]) as container:
        index = next(n for n, packet in enumerate(container.demux(video=0)) if n > 35 and b"\0\0\1\1" in bytes(packet))
    indexes, _ = transmit("h264 open gop", "bare", lambda frames: transports.drop_frames(frames, [index]))
    assert len(indexes) == FRAME_COUNT - 1


@pytest.mark.parametrize("has_recovery_points", [True, False])
def test_intra_refresh_starts_after_one_whole_period(transmit, has_recovery_points):
    def join_part_way(frames):
        units = [b"".join(datagrams).split(b"\0\0\1")[1:] for datagrams in frames[17:]]
        return [[b"\0\0\1" + unit for unit in frame if has_recovery_points or unit[0] != 6] for frame in units]

    indexes, _ = transmit("h264 refresh", "bare", join_part_way, max_difference=0.5)
    assert 40 < indexes[0] <= 60 and indexes == list(range(indexes[0], FRAME_COUNT))


@pytest.mark.parametrize("encoding", ["h264", "h264 b-frames", "hevc"])
def test_sender_that_skips_frames_is_no_fault(tmp_path, encoding):
    numbers = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 1, 1, 1, 2, 3, 6, 11], 90)).tolist()
    path = transports.encode_video(tmp_path / "clip.ts", get_images(), encoding, frame_numbers=numbers)
    with read_video(path) as video:
        times_s = [frame.time_s for frame in video.read_timeline()]
    assert times_s == pytest.approx([(number - numbers[0]) / 30 for number in numbers]) and not video.warnings
