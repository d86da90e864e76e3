"""A recording as a video."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mcap.records import Attachment, Message, Metadata

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.attitude import compute_roll_and_pitch
from tracker.config import TRACKER_FILE_KEYS
from tracker.video import recording_format
from tracker.video.frame import Frame, LostFrame, Video
from tracker.video.recording_format import AUTOPILOT_TOPIC, FIX_TOPIC, GYRO_TOPIC, IMAGE_TOPIC, convert_body_axes
from tracker.video.recording_reader import RecordingReader, TopicMessage

TRACKER_SECTIONS = ("camera.", "mount.", "tracker.")
FPS_SAMPLE_COUNT = 30  # frames
LOST_REASON = "the frame is missing from the recording"


class EncodedFrame(NamedTuple):
    image: TopicMessage
    frame_index: int
    time_s: float
    rates: Vector | None
    missing_message_count: int  # fixes that the service published since the previous frame, and that the file lacks


class Recording(Video):
    """Frames keep the service's index and time. Those that the service itself skipped do not count as lost."""

    def __init__(self, path: Path) -> None:
        self._path, self._reader = path, RecordingReader(path)
        self._attachment_directory = tempfile.TemporaryDirectory(prefix="mav-horizon-")
        self.settings = self._read_settings()
        times_s = [frame.time_s for frame in itertools.islice(self._read_encoded_frames(), FPS_SAMPLE_COUNT)]
        if not times_s:
            raise InputError(f"{path}: the recording holds no frames")
        if len(times_s) > 1 and (step_s := float(np.median(np.diff(times_s)))) > 0:
            self.fps = 1 / step_s
        self.frame_count = self._reader.count_indexed_messages(IMAGE_TOPIC)

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_timeline() if isinstance(frame, Frame))

    def read_timeline(self) -> Iterator[Frame | LostFrame]:
        lost_count = 0
        try:
            for frame in self._decode_timeline():
                lost_count += isinstance(frame, LostFrame)
                yield frame
        finally:
            lost_warnings = [f"frames missing from the recording: {lost_count}"] if lost_count else []
            self.warnings = (*sorted(self._reader.warnings), *lost_warnings)

    def read_autopilot_attitudes(self) -> np.ndarray:
        """Return (n, 3) rows of strictly increasing `time_s` on the frames' clock, roll and pitch in radians.

        It is empty unless `horizon mavlink` ran, and for a looped source, where a time names several frames.
        """
        attitudes, frame_times = [], []
        for message in self._reader.read_messages() if self._version != "1" else ():
            if message.topic == AUTOPILOT_TOPIC:
                imu = message.decode()
                attitudes.append((_get_timestamp_s(imu), *_get_roll_and_pitch(imu.orientation)))
            elif message.topic == FIX_TOPIC and (fix := message.decode()).frame >= 0 and np.isfinite(fix.time_s):
                frame_times.append((_get_timestamp_s(fix), fix.time_s))
        timestamps_s, times_s = np.reshape(frame_times, (-1, 2)).T
        if not attitudes or not frame_times or (np.diff(times_s) < 0).any():
            return np.zeros((0, 3))
        rows = np.array(attitudes)
        rows[:, 0] += np.interp(rows[:, 0], timestamps_s, times_s - timestamps_s)
        return rows[np.unique(rows[:, 0], return_index=True)[1]]

    def close(self) -> None:
        self._attachment_directory.cleanup()

    def _decode_timeline(self) -> Iterator[Frame | LostFrame]:
        previous, count = None, 0
        for encoded in self._read_encoded_frames():
            lost_frames: list[LostFrame] = self._interpolate_lost_frames(previous, encoded) if previous else []
            yield from lost_frames
            jpeg = np.frombuffer(encoded.image.decode().data, np.uint8)
            if not jpeg.size or (image := cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) is None:
                yield LostFrame(index=encoded.frame_index, time_s=encoded.time_s, reason="the JPEG cannot be decoded")
            else:
                yield Frame(pixels=image, index=encoded.frame_index, time_s=encoded.time_s, rates=encoded.rates)
            previous, count = encoded, count + len(lost_frames) + 1
        if previous:  # the index counts the frames of a corrupt first or last chunk, which leave no gap
            yield from _list_lost_frames(previous, (self.frame_count or 0) - count, 1 / self.fps)

    def _interpolate_lost_frames(self, previous: EncodedFrame, current: EncodedFrame) -> list[LostFrame]:
        index_step, duration_s = current.frame_index - previous.frame_index, current.time_s - previous.time_s
        step_s = duration_s / index_step if duration_s > 0 < index_step else 1 / self.fps
        return _list_lost_frames(previous, min(current.missing_message_count, index_step - 1), step_s)

    def _read_encoded_frames(self) -> Iterator[EncodedFrame]:
        """A frame's gyro rates and fix precede its image, and share its sequence number."""
        fix = gyro = None
        missing_count = 0
        for message in self._reader.read_messages():
            if message.topic == GYRO_TOPIC:
                gyro = message
            elif message.topic == FIX_TOPIC:
                missing_count += (message.sequence - fix.sequence - 1) % 2**32 if fix else 0
                fix = message
            elif message.topic == IMAGE_TOPIC and fix and fix.sequence == message.sequence:
                rates = self._decode_rates(gyro) if gyro and gyro.sequence == message.sequence else None
                fields = fix.decode()
                index, time_s = (
                    (fields["frame"], fields["time_s"]) if self._version == "1" else (fields.frame, fields.time_s)
                )
                if np.isfinite(time_s):
                    yield EncodedFrame(message, index, time_s, rates, missing_count)
                    missing_count = 0

    def _decode_rates(self, gyro: TopicMessage) -> Vector:
        if self._version == "1":
            return tuple(gyro.decode()["rates"])
        velocity = gyro.decode().angular_velocity
        return convert_body_axes((velocity.x, velocity.y, velocity.z))

    def _read_settings(self) -> dict[str, Any]:
        metadata, files = None, {}
        for record in self._reader.read_records():
            if isinstance(record, Metadata) and record.name == recording_format.METADATA:
                metadata = record.metadata
            elif isinstance(record, Attachment):
                files[record.name] = record.data
            elif isinstance(record, Message):
                break
        if metadata is None:
            raise InputError(f"{self._path}: not a recording from `horizon run --record`, or truncated in its header")
        self._version = metadata.get("version")
        if self._version not in recording_format.READABLE_VERSIONS:
            raise InputError(f"{self._path}: a version {self._version} recording needs a newer mav-horizon")
        try:
            stored = json.loads(metadata["settings"])
        except KeyError, ValueError:
            raise InputError(f"{self._path}: the recording's settings are corrupt") from None
        values = {key: value for key, value in stored.items() if key.startswith(TRACKER_SECTIONS)}
        for key in values.keys() & TRACKER_FILE_KEYS:
            file = Path(self._attachment_directory.name, key + Path(values[key]).suffix)
            file.write_bytes(files.get(key, b""))
            values[key] = str(file)
        return values


def _list_lost_frames(previous: EncodedFrame, count: int, step_s: float) -> list[LostFrame]:
    return [
        LostFrame(index=previous.frame_index + offset, time_s=previous.time_s + offset * step_s, reason=LOST_REASON)
        for offset in range(1, count + 1)
    ]


def _get_timestamp_s(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def _get_roll_and_pitch(orientation: Any) -> tuple[float, float]:
    """From the world's up axis in ROS's body axes, which is the last row of the quaternion's rotation matrix."""
    x, y, z, w = orientation.x, orientation.y, orientation.z, orientation.w
    down = -2 * (x * z - w * y), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1
    return compute_roll_and_pitch(convert_body_axes(down))
