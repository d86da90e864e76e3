"""The ROS 2 type of each topic. An MCAP file carries the definitions, so that a reader needs no ROS installation."""

import re

from tracker.video import recording_format

TOPIC_TYPES = {
    recording_format.IMAGE_TOPIC: "sensor_msgs/CompressedImage",
    recording_format.CAMERA_INFO_TOPIC: "sensor_msgs/CameraInfo",
    recording_format.FIX_TOPIC: "mav_horizon_msgs/Fix",
    recording_format.IMU_TOPIC: "sensor_msgs/Imu",
    recording_format.ANNOTATIONS_TOPIC: "visualization_msgs/ImageMarker",
    recording_format.MASK_TOPIC: "sensor_msgs/Image",
    recording_format.HEALTH_TOPIC: "diagnostic_msgs/DiagnosticArray",
    recording_format.GYRO_TOPIC: "sensor_msgs/Imu",
    recording_format.AUTOPILOT_TOPIC: "sensor_msgs/Imu",
    recording_format.TRANSFORM_TOPIC: "tf2_msgs/TFMessage",
}

# The wire's keys by ROS type, and what stands for nil in each.
FIX_FIELDS = {
    "string": "status reason propagation run source clock",
    "bool": "valid",
    "float64": "time_s roll pitch roll_sigma pitch_sigma measured_roll measured_pitch confidence suggested_hfov",
    "float64[]": "down rates gyro_bias line",
    "int64": "v seq frame t_capture_ns t_publish_ns update_ns",
}
NIL_VALUES = {"string": "", "bool": False, "float64": float("nan"), "float64[]": (), "int64": -1}
FIX_TYPES = {key: ros_type for ros_type, keys in FIX_FIELDS.items() for key in keys.split()}

# The fields of each type, in order. The tests compare the standard types with ROS's own definitions.
HEADER = "std_msgs/Header header"
FIELDS = {
    "mav_horizon_msgs/Fix": "; ".join([HEADER, *(f"{ros_type} {key}" for key, ros_type in FIX_TYPES.items())]),
    "builtin_interfaces/Duration": "int32 sec; uint32 nanosec",
    "builtin_interfaces/Time": "int32 sec; uint32 nanosec",
    "diagnostic_msgs/DiagnosticArray": f"{HEADER}; diagnostic_msgs/DiagnosticStatus[] status",
    "diagnostic_msgs/DiagnosticStatus": (
        "byte level; string name; string message; string hardware_id; diagnostic_msgs/KeyValue[] values"
    ),
    "diagnostic_msgs/KeyValue": "string key; string value",
    "geometry_msgs/Point": "float64 x; float64 y; float64 z",
    "geometry_msgs/Quaternion": "float64 x; float64 y; float64 z; float64 w",
    "geometry_msgs/Transform": "geometry_msgs/Vector3 translation; geometry_msgs/Quaternion rotation",
    "geometry_msgs/TransformStamped": f"{HEADER}; string child_frame_id; geometry_msgs/Transform transform",
    "geometry_msgs/Vector3": "float64 x; float64 y; float64 z",
    "sensor_msgs/CameraInfo": (
        f"{HEADER}; uint32 height; uint32 width; string distortion_model; float64[] d; float64[9] k; float64[9] r; "
        "float64[12] p; uint32 binning_x; uint32 binning_y; sensor_msgs/RegionOfInterest roi"
    ),
    "sensor_msgs/CompressedImage": f"{HEADER}; string format; uint8[] data",
    "sensor_msgs/Image": (
        f"{HEADER}; uint32 height; uint32 width; string encoding; uint8 is_bigendian; uint32 step; uint8[] data"
    ),
    "sensor_msgs/Imu": (
        f"{HEADER}; geometry_msgs/Quaternion orientation; float64[9] orientation_covariance; "
        "geometry_msgs/Vector3 angular_velocity; float64[9] angular_velocity_covariance; "
        "geometry_msgs/Vector3 linear_acceleration; float64[9] linear_acceleration_covariance"
    ),
    "sensor_msgs/RegionOfInterest": "uint32 x_offset; uint32 y_offset; uint32 height; uint32 width; bool do_rectify",
    "std_msgs/ColorRGBA": "float32 r; float32 g; float32 b; float32 a",
    "std_msgs/Header": "builtin_interfaces/Time stamp; string frame_id",
    "tf2_msgs/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "visualization_msgs/ImageMarker": (
        f"{HEADER}; string ns; int32 id; int32 type; int32 action; geometry_msgs/Point position; float32 scale; "
        "std_msgs/ColorRGBA outline_color; uint8 filled; std_msgs/ColorRGBA fill_color; "
        "builtin_interfaces/Duration lifetime; geometry_msgs/Point[] points; std_msgs/ColorRGBA[] outline_colors"
    ),
}
# Typed readers compare a file's definitions with their own, constants included.
CONSTANTS = {
    "diagnostic_msgs/DiagnosticStatus": "byte OK=0; byte WARN=1; byte ERROR=2; byte STALE=3; ",
    "visualization_msgs/ImageMarker": (
        "int32 CIRCLE=0; int32 LINE_STRIP=1; int32 LINE_LIST=2; int32 POLYGON=3; int32 POINTS=4; "
        "int32 ADD=0; int32 REMOVE=1; "
    ),
}


def build_definition(ros_type: str) -> str:
    """Return the `ros2msg` schema text: the type's fields, then those of every type that it contains."""
    types = [ros_type]
    for name in types:  # grows while it is traversed
        types += [nested for nested in dict.fromkeys(re.findall(r"\w+/\w+", FIELDS[name])) if nested not in types]
    texts = [(CONSTANTS.get(name, "") + FIELDS[name]).replace("; ", "\n") + "\n" for name in types]
    nested_texts = (f"{'=' * 80}\nMSG: {name}\n{text}" for name, text in zip(types[1:], texts[1:], strict=True))
    return "".join([texts[0], *nested_texts])
