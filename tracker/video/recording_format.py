"""The layout of a recording. docs/recorder.md describes it; an incompatible change needs a new VERSION.

Version 2 has ROS 2 messages throughout. Version 1 had only the first four topics, and all but the image in JSON.
"""

from mlda_engine.types import Vector

VERSION = "2"
READABLE_VERSIONS = ("1", VERSION)
METADATA = "mav-horizon"

IMAGE_TOPIC = "/camera/image/compressed"
FIX_TOPIC = "/horizon/fix"
GYRO_TOPIC = "/gyro"
HEALTH_TOPIC = "/horizon/health"
CAMERA_INFO_TOPIC = "/camera/camera_info"
IMU_TOPIC = "/horizon/imu"
ANNOTATIONS_TOPIC = "/horizon/annotations"
MASK_TOPIC = "/horizon/mask"
AUTOPILOT_TOPIC = "/autopilot/imu"
TRANSFORM_TOPIC = "/tf_static"


def convert_body_axes(vector: Vector) -> Vector:
    """Convert from our forward-right-down axes to ROS's forward-left-up, or back."""
    return vector[0], -vector[1], -vector[2]
