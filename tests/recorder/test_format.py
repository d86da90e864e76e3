"""Recordings of known messages, read back by `rosbags` with ROS's own type definitions, and by replay."""

import contextlib
import math
from collections import defaultdict
from dataclasses import replace

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from tracker import Fix, InputError
from tracker.camera import Lens
from tracker.camera.mount import build_rotation_matrix
from tracker.config import load_settings
from tracker.layers import Layers
from tracker.recorder.ros_messages import build_camera_info
from tracker.recorder.writer import RecordingWriter
from tracker.stream.autopilot_attitude import Attitude
from tracker.stream.snapshot_client import Snapshot
from tracker.stream.wire import Envelope, encode_fix
from tracker.video import recording_format
from tracker.video.files import read_video
from tracker.video.frame import LostFrame

FRAME_COUNT, STEP_NS, START_NS = 60, 40_000_000, 5_000_000_000
RATES = (0.1, 0.2, 0.3)
TRACKING = Fix("tracking", roll=0.5, pitch=0.2, roll_sigma=0.01, pitch_sigma=0.02, rates=RATES, gyro_bias=(0.01, 0, 0))
FIXES = {1: replace(TRACKING, status="coasting", propagation="motion"), 2: Fix("no_horizon", reason="cloud")}
ROS_FROM_OUR_BODY, ENU_FROM_NED = np.diag([1, -1, -1]), np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])


def build_snapshot(index):
    fix, t_ns = replace(FIXES.get(index, TRACKING), time_s=7 + index * STEP_NS / 1e9), START_NS + index * STEP_NS
    envelope = {"v": 1, "run": "a", "seq": index, "frame": index, "source": "live", "clock": "b", "update_ns": None}
    message = envelope | {"t_capture_ns": t_ns, "t_publish_ns": t_ns + 1000} | encode_fix(fix)
    horizon = np.array([[0.0, 30], [63, 10]]) if fix.roll else np.zeros((0, 2))
    layers = Layers(horizon=horizon, masked=np.array([[False, 3 <= index < 9]]))
    health = {"status": fix.status, "reason": fix.reason, "fps": 25.0}
    return Snapshot(message, health, RATES, np.full((48, 64, 3), 4 * index, np.uint8), layers)


def write_recording(directory, indices=range(FRAME_COUNT)):
    overrides = {"record.folder": directory, "camera.hfov_deg": 90, "mount.pitch_deg": -10, "mount.yaw_deg": 90}
    with contextlib.closing(RecordingWriter(load_settings(None, overrides))) as writer:
        for index in indices:
            writer.add_snapshot(build_snapshot(index))
            t_ns = START_NS + index * STEP_NS + 10_000_000
            writer.add_attitude(Attitude(t_ns=t_ns, roll=index / 10 - 3, pitch=0.3, yaw=1.0, rates=RATES))
    return writer.path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("recording"))


@pytest.fixture(scope="module")
def topics(path):
    """Standard types are deserialised with ROS's definitions, which must equal the file's."""
    standard_types, topics = get_typestore(Stores.LATEST), defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            typestore = reader.typestore if connection.topic == "/horizon/fix" else standard_types
            topics[connection.topic].append(typestore.deserialize_cdr(data, connection.msgtype))
        for name in {connection.msgtype for connection in reader.connections} - {"mav_horizon_msgs/msg/Fix"}:
            assert reader.typestore.generate_msgdef(name) == standard_types.generate_msgdef(name)
    return topics


def to_matrix(quaternion):
    axis = np.array([quaternion.x, quaternion.y, quaternion.z])
    assert math.hypot(*axis, quaternion.w) == pytest.approx(1)
    return cv2.Rodrigues(axis / np.linalg.norm(axis) * 2 * math.acos(quaternion.w))[0]


def test_every_topic_is_deserialised_and_a_frames_messages_have_one_timestamp(topics):
    frame_topics = "/camera/image/compressed", "/camera/camera_info", "/horizon/annotations", "/horizon/fix", "/gyro"
    expected = {"/horizon/imu": FRAME_COUNT - 1, "/horizon/mask": 3, "/horizon/health": 6, "/tf_static": 1}
    expected |= dict.fromkeys((*frame_topics, "/autopilot/imu"), FRAME_COUNT)
    assert {topic: len(messages) for topic, messages in topics.items()} == expected
    assert len({topics[topic][5].header.stamp.nanosec for topic in frame_topics}) == 1


def test_the_fix_has_every_wire_key(topics):
    tracking, coasting, no_horizon = topics["/horizon/fix"][:3]
    assert {*encode_fix(TRACKING), *Envelope.__struct_fields__} <= vars(tracking).keys()
    assert (tracking.roll, tracking.valid, tracking.update_ns, list(tracking.gyro_bias)) == (
        0.5,
        True,
        -1,
        [0.01, 0, 0],
    )
    assert (coasting.propagation, coasting.valid) == ("motion", False)
    assert math.isnan(no_horizon.roll) and no_horizon.reason == "cloud" and len(no_horizon.rates) == 0


def test_orientations_and_rates_are_in_ros_axes(topics):
    imu, autopilot = topics["/horizon/imu"][0], topics["/autopilot/imu"][0]
    up = to_matrix(imu.orientation)[2]
    assert up == pytest.approx(-ROS_FROM_OUR_BODY @ build_rotation_matrix(0.5, 0.2, 0)[2])
    assert imu.orientation_covariance[[0, 4]] == pytest.approx([1e-4, 4e-4]) and imu.orientation_covariance[8] > 3
    expected = ENU_FROM_NED @ build_rotation_matrix(-3, 0.3, 1) @ ROS_FROM_OUR_BODY
    assert to_matrix(autopilot.orientation) == pytest.approx(expected)
    for message in imu, autopilot, topics["/gyro"][0]:
        velocity = message.angular_velocity
        assert (velocity.x, velocity.y, velocity.z) == (0.1, -0.2, -0.3)
        assert message.linear_acceleration_covariance[0] == -1
    assert topics["/gyro"][0].orientation_covariance[0] == -1 and autopilot.orientation_covariance[0] == 0
    optical_axis = to_matrix(topics["/tf_static"][0].transforms[0].transform.rotation)[:, 2]
    assert optical_axis == pytest.approx([0, -math.cos(math.radians(10)), -math.sin(math.radians(10))], abs=1e-9)


def test_intrinsics_annotations_and_mask(topics):
    assert topics["/camera/camera_info"][0].k == pytest.approx([32, 0, 31.5, 0, 32, 23.5, 0, 0, 1])
    markers = topics["/horizon/annotations"]
    assert [(point.x, point.y) for point in markers[0].points] == [(0, 30), (63, 10)] and not markers[2].points
    assert markers[0].outline_color.r < 0.5 < markers[1].outline_color.r  # green, and amber while coasting
    assert [list(mask.data) for mask in topics["/horizon/mask"]] == [[0, 0], [0, 255], [0, 0]]


@pytest.mark.parametrize(("kind", "count"), [("fisheye", 2), ("pinhole", 4), ("pinhole", 6), ("pinhole", 9)])
def test_camera_info_projects_like_the_lens(kind, count):
    lens, ray = Lens(640, 480, 500, 510, 320, 240, kind, (0.01,) * count), np.array([[[0.3, -0.2, 1.0]]])
    info = build_camera_info(lens, 640, 480)
    project = cv2.fisheye.projectPoints if info["distortion_model"] == "equidistant" else cv2.projectPoints
    pixel = project(ray, np.zeros(3), np.zeros(3), np.reshape(info["k"], (3, 3)), np.array(info["d"]))[0]
    assert pixel == pytest.approx(lens.pixels(ray))


def test_replay_reads_frames_rates_and_the_autopilots_attitude(path):
    with read_video(path) as video:
        frames, attitudes = list(video.read_timeline()), video.read_autopilot_attitudes()
    indices = np.arange(FRAME_COUNT)
    assert [(frame.index, frame.image.max(), frame.rates) for frame in frames] == [(i, 4 * i, RATES) for i in indices]
    assert attitudes == pytest.approx(np.array([(7.01 + 0.04 * i, i / 10 - 3, 0.3) for i in indices]), abs=1e-5)
    assert (video.warnings, video.frame_count, round(video.fps)) == ((), FRAME_COUNT, 25)


@pytest.mark.parametrize("chunk_index", [0, 2, -1])
@pytest.mark.parametrize("byte_offset", [0, 200], ids=["header", "content"])
def test_a_corrupt_chunk_costs_only_its_own_frames(path, tmp_path, chunk_index, byte_offset):
    with path.open("rb") as file:
        start = make_reader(file).get_summary().chunk_indexes[chunk_index].chunk_start_offset + byte_offset
    content = bytearray(path.read_bytes())
    content[start : start + 16] = b"\xff" * 16
    (damaged := tmp_path / "damaged.mcap").write_bytes(content)
    with read_video(damaged) as video:
        frames = list(video.read_timeline())
    lost_count = sum(isinstance(frame, LostFrame) for frame in frames)
    assert len(frames) == FRAME_COUNT and 1 <= lost_count <= 11
    assert all(frame.time_s == pytest.approx(7 + 0.04 * frame.index) for frame in frames)
    assert video.warnings[0].startswith("damaged") and video.warnings[1].endswith(f": {lost_count}")


def test_frames_that_the_recorder_dropped_are_lost(tmp_path):
    with read_video(write_recording(tmp_path, [0, 1, 2, 6, 7])) as video:
        assert [frame.index for frame in video.read_timeline() if isinstance(frame, LostFrame)] == [3, 4, 5]
    assert video.warnings == ("frames missing from the recording: 3",)


def test_a_truncated_recording_is_reported_and_loses_only_its_last_chunk(path, tmp_path):
    content, truncated = path.read_bytes(), tmp_path / "truncated.mcap"
    for fraction in 0.5, 0.77, 0.9999:
        truncated.write_bytes(data := content[: int(fraction * len(content))])
        with read_video(truncated) as video:
            assert sum(1 for _ in video) >= data.count(b"JFIF\0") - 11
        assert [warning.partition(":")[0] for warning in video.warnings] == ["truncated"]
    truncated.write_bytes(content[:20])
    with pytest.raises(InputError, match="truncated"):
        read_video(truncated)


def test_a_later_version_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_format, "VERSION", "3")
    with pytest.raises(InputError, match="version 3 recording needs a newer"):
        read_video(write_recording(tmp_path, [0]))
