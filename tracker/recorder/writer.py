"""Writing one recording."""

import contextlib
import itertools
import os
import threading
import time
from pathlib import Path
from typing import BinaryIO

import cv2
import msgspec
import numpy as np
from mcap_ros2.writer import CompressionType, Writer

from tracker.camera import Mount
from tracker.camera.settings import create_camera, create_mount
from tracker.config import TRACKER_FILE_KEYS, Settings
from tracker.layers import Layers
from tracker.recorder import ros_messages
from tracker.recorder.ros_definitions import TOPIC_TYPES, build_definition
from tracker.recorder.ros_messages import BODY_FRAME, CAMERA_FRAME, RosMessage
from tracker.stream.autopilot_attitude import Attitude
from tracker.stream.snapshot_client import Snapshot
from tracker.video import recording_format as topics
from tracker.video.source import redact_options, redact_secrets

FLUSH_PERIOD_NS = 400_000_000
CAMERA_TOPICS = (topics.IMAGE_TOPIC, topics.CAMERA_INFO_TOPIC, topics.ANNOTATIONS_TOPIC, topics.MASK_TOPIC)


class FlushableWriter(Writer):
    def flush(self) -> None:
        """End the current chunk. The ROS 2 writer does not expose this method of the MCAP writer that it wraps."""
        self._writer.flush()


class RecordingWriter:
    """Messages go in chunks of 0.4 s, each with a checksum, so a truncated file loses only its last chunk."""

    def __init__(self, settings: Settings) -> None:
        attachments = _read_attachments(settings)  # first, or a missing one would leave an empty file at every retry
        self._camera = create_camera(settings)
        self.path, self._file = _create_file(Path(settings.record.folder or ""))
        self._quality = [cv2.IMWRITE_JPEG_QUALITY, settings.record.quality]
        self._mount: Mount | None = create_mount(settings)  # None once it is written
        self._masked = np.zeros((0, 0), bool)
        self._wall_offset_ns = time.time_ns() - time.monotonic_ns()  # read once: the wall clock may jump
        self._flushed_ns = self._log_time_ns = self._sequence = 0
        self._sync_thread = threading.Thread()
        self._mcap = FlushableWriter(self._file, chunk_size=1 << 30, compression=CompressionType.NONE)
        self._add_settings(settings, attachments)
        self._schemas = {
            name: self._mcap.register_msgdef(name.replace("/", "/msg/"), build_definition(name))
            for name in dict.fromkeys(TOPIC_TYPES.values())
        }

    def add_snapshot(self, snapshot: Snapshot) -> None:
        """A frame's gyro rates and fix precede its image. All its messages have one timestamp and sequence number."""
        fix = snapshot.message
        self._log_time_ns, self._sequence = fix["t_publish_ns"] + self._wall_offset_ns, fix["seq"] % 2**32
        messages: dict[str, RosMessage] = {}
        if self._mount:
            messages[topics.TRANSFORM_TOPIC] = ros_messages.build_mount_transform(self._mount, self._log_time_ns)
            self._mount = None
        if snapshot.rates:
            messages[topics.GYRO_TOPIC] = ros_messages.build_rates_imu(snapshot.rates)
        messages[topics.FIX_TOPIC] = ros_messages.build_fix(fix)
        if all(fix[key] is not None for key in ("roll", "pitch", "roll_sigma", "pitch_sigma")):
            messages[topics.IMU_TOPIC] = ros_messages.build_fix_imu(fix)
        if snapshot.image is not None:
            messages |= self._build_frame_messages(snapshot.image, snapshot.layers or Layers(), fix["status"])
        if is_flush_due := fix["t_publish_ns"] > self._flushed_ns + FLUSH_PERIOD_NS:
            messages[topics.HEALTH_TOPIC] = ros_messages.build_diagnostics(snapshot.health)
        for topic, message in messages.items():
            self._add_message(topic, message, fix["t_capture_ns"])
        if is_flush_due:
            self._flushed_ns = fix["t_publish_ns"]
            self._flush()

    def add_attitude(self, attitude: Attitude) -> None:
        """Call after the first snapshot. It is logged at the last snapshot's time, so that log times never decrease."""
        self._add_message(topics.AUTOPILOT_TOPIC, ros_messages.build_autopilot_imu(attitude), attitude.t_ns)

    def close(self) -> None:
        with self._file:
            self._mcap.finish()
            self._file.flush()
            os.fsync(self._file)

    def _build_frame_messages(self, image: np.ndarray, layers: Layers, status: str) -> dict[str, RosMessage]:
        height, width = image.shape[:2]
        lens = self._camera.for_size(width, height) if self._camera else None
        jpeg = cv2.imencode(".jpg", image, self._quality)[1].tobytes()
        messages = {
            topics.CAMERA_INFO_TOPIC: ros_messages.build_camera_info(lens, width, height),
            topics.IMAGE_TOPIC: {"format": "jpeg", "data": jpeg},
            topics.ANNOTATIONS_TOPIC: ros_messages.build_horizon_marker(layers.horizon, status),
        }
        if not np.array_equal(layers.masked, self._masked):
            self._masked = layers.masked
            messages[topics.MASK_TOPIC] = ros_messages.build_mask_image(layers.masked)
        return messages

    def _add_message(self, topic: str, message: RosMessage, t_ns: int) -> None:
        frame_id = CAMERA_FRAME if topic in CAMERA_TOPICS else BODY_FRAME
        message["header"] = ros_messages.build_header(frame_id, t_ns + self._wall_offset_ns)
        schema = self._schemas[TOPIC_TYPES[topic]]
        self._mcap.write_message(topic, schema, message, self._log_time_ns, sequence=self._sequence)

    def _flush(self) -> None:
        """Flush to the kernel now, to survive SIGKILL, and fsync on a thread, to survive power loss."""
        self._mcap.flush()
        if not self._sync_thread.is_alive():
            self._sync_thread = threading.Thread(target=_sync_file, args=[self._file.fileno()], daemon=True)
            self._sync_thread.start()

    def _add_settings(self, settings: Settings, attachments: dict[str, bytes]) -> None:
        values = {key: value for key, value in settings.to_dotted_dict().items() if value is not None}
        values["source"] = redact_secrets(str(settings.source))
        values["capture.options"] = redact_options(settings.capture.options)
        metadata = {"version": topics.VERSION, "settings": msgspec.json.encode(values).decode()}
        self._mcap.add_metadata(topics.METADATA, metadata)
        for key, data in attachments.items():
            self._mcap.add_attachment(0, time.time_ns(), key, "application/octet-stream", data)


def _read_attachments(settings: Settings) -> dict[str, bytes]:
    """The lens, mask and model are attached, because replay runs on another machine."""
    values = settings.to_dotted_dict()
    return {key: Path(values[key]).read_bytes() for key in TRACKER_FILE_KEYS if values[key]}


def _create_file(directory: Path) -> tuple[Path, BinaryIO]:
    """Numbered first and dated second, since a board without an RTC battery boots with the same date every time."""
    numbers = [int(start) for file in directory.glob("*-*.mcap") if (start := file.name.partition("-")[0]).isdecimal()]
    for number in itertools.count(max(numbers, default=0) + 1):
        path = directory / f"{number:04d}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.mcap"
        with contextlib.suppress(FileExistsError):
            return path, path.open("xb")
    raise AssertionError


def _sync_file(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # the next write reports it
        os.fsync(descriptor)
