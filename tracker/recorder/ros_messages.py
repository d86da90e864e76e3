"""Builds ROS 2 messages as dicts, in ROS's axes: forward-left-up for the body, and east-north-up for the world.

The writer adds the header's timestamp. A field that is omitted is serialised as zero or empty.
"""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from mlda_engine.types import Vector
from tracker.camera import Lens, Mount
from tracker.drawing import STATUS_COLOURS
from tracker.recorder.ros_definitions import FIX_TYPES, NIL_VALUES
from tracker.stream.autopilot_attitude import Attitude
from tracker.stream.wire import Message
from tracker.video.recording_format import convert_body_axes

type RosMessage = dict[str, Any]

BODY_FRAME, CAMERA_FRAME = "base_link", "camera"  # the camera's axes are optical: right, down, forward
NOT_AVAILABLE = [-1.0] + [0.0] * 8  # as a covariance of sensor_msgs/Imu, where all zeros mean an unknown covariance
UNKNOWN_YAW_VARIANCE = math.pi**2 / 3  # of a uniform angle
LINE_STRIP, LINE_WIDTH = 1, 2.0
DIAGNOSTIC_LEVELS = {"tracking": 0, "coasting": 1, "no_horizon": 1, "no_video": 2}  # OK, WARN, ERROR


def build_header(frame_id: str, time_ns: int) -> RosMessage:
    seconds, nanoseconds = divmod(time_ns, 10**9)
    return {"stamp": {"sec": seconds % 2**31, "nanosec": nanoseconds}, "frame_id": frame_id}


def build_fix(message: Message) -> RosMessage:
    """The wire message, in the wire's own axes."""
    return {key: NIL_VALUES[FIX_TYPES[key]] if message.get(key) is None else message[key] for key in FIX_TYPES}


def build_fix_imu(message: Message) -> RosMessage:
    """Needs a fix with roll and pitch. The horizon gives no yaw, so yaw is 0 with the variance of a uniform angle."""
    variances = [message["roll_sigma"] ** 2, message["pitch_sigma"] ** 2, UNKNOWN_YAW_VARIANCE]
    return build_rates_imu(message["rates"]) | {
        "orientation": _build_quaternion(message["roll"], -message["pitch"], 0.0),
        "orientation_covariance": np.diag(variances).ravel().tolist(),
    }


def build_autopilot_imu(attitude: Attitude) -> RosMessage:
    orientation = _build_quaternion(attitude.roll, -attitude.pitch, math.pi / 2 - attitude.yaw)
    return build_rates_imu(attitude.rates) | {"orientation": orientation, "orientation_covariance": None}


def build_rates_imu(rates: Vector | None) -> RosMessage:
    return {
        "orientation": {"w": 1.0},
        "orientation_covariance": NOT_AVAILABLE,
        "angular_velocity": _build_vector(convert_body_axes(rates)) if rates else None,
        "angular_velocity_covariance": None if rates else NOT_AVAILABLE,
        "linear_acceleration_covariance": NOT_AVAILABLE,
    }


def build_camera_info(lens: Lens | None, width: int, height: int) -> RosMessage:
    """Without a lens the matrices are zero, which ROS defines as uncalibrated."""
    if lens is None:
        return {"width": width, "height": height}
    if lens.kind == "fisheye":
        model, coefficient_count = "equidistant", 4
    else:
        model, coefficient_count = ("plumb_bob", 5) if len(lens.distortion) <= 5 else ("rational_polynomial", 8)
    if len(lens.distortion) > 8:  # OpenCV takes the thin-prism terms only all together
        coefficient_count = 12
    matrix = np.array([[lens.fx, lens.skew, lens.cx, 0], [0, lens.fy, lens.cy, 0], [0, 0, 1, 0]])
    return {
        "width": width,
        "height": height,
        "distortion_model": model,
        "d": [*lens.distortion, *[0.0] * (coefficient_count - len(lens.distortion))],
        "k": matrix[:, :3].ravel().tolist(),
        "r": np.eye(3).ravel().tolist(),
        "p": matrix.ravel().tolist(),
    }


def build_horizon_marker(points: np.ndarray, status: str) -> RosMessage:
    """`points` is (n, 2) in pixels. An empty marker replaces the previous frame's line in a viewer."""
    colour = dict(zip("bgra", [*(channel / 255 for channel in STATUS_COLOURS[status]), 1.0], strict=True))
    return {
        "ns": "horizon",
        "type": LINE_STRIP,
        "scale": LINE_WIDTH,
        "outline_color": colour,
        "points": [{"x": x, "y": y} for x, y in points.tolist()],
    }


def build_mask_image(masked: np.ndarray) -> RosMessage:
    height, width = masked.shape
    data = (masked.astype(np.uint8) * 255).tobytes()
    return {"height": height, "width": width, "encoding": "mono8", "step": width, "data": data}


def build_diagnostics(health: dict[str, Any]) -> RosMessage:
    status = {
        "level": DIAGNOSTIC_LEVELS[health["status"]],
        "name": "mav-horizon",
        "message": health["reason"] or health["status"],
        "values": [{"key": key, "value": str(value)} for key, value in health.items() if value is not None],
    }
    return {"status": [status]}


def build_mount_transform(mount: Mount, time_ns: int) -> RosMessage:
    """The camera's orientation on the body. Its position is unknown, and given as zero."""
    rotation_vector = cv2.Rodrigues(np.diag(convert_body_axes((1.0, 1.0, 1.0))) @ mount.body_from_optical)[0].ravel()
    half_angle = math.hypot(*rotation_vector) / 2
    rotation = _build_vector(rotation_vector * np.sinc(half_angle / math.pi) / 2) | {"w": math.cos(half_angle)}
    header = build_header(BODY_FRAME, time_ns)
    return {"transforms": [{"header": header, "child_frame_id": CAMERA_FRAME, "transform": {"rotation": rotation}}]}


def _build_vector(vector: Iterable[float]) -> RosMessage:
    return dict(zip("xyz", vector, strict=True))


def _build_quaternion(roll: float, pitch: float, yaw: float) -> RosMessage:
    """From ROS's angles: rotations about the fixed x, y and z axes, in that order."""
    (sr, cr), (sp, cp), (sy, cy) = ((math.sin(angle / 2), math.cos(angle / 2)) for angle in (roll, pitch, yaw))
    return {
        "x": sr * cp * cy - cr * sp * sy,
        "y": cr * sp * cy + sr * cp * sy,
        "z": cr * cp * sy - sr * sp * cy,
        "w": cr * cp * cy + sr * sp * sy,
    }
