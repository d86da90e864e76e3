"""Builders for every message that is sent to an autopilot, and the allowlist that enforces this."""

import math

from pymavlink.dialects.v20 import common as mavlink

from tracker.fix import Fix

type Message = mavlink.MAVLink_message

# None of these reaches an estimator or moves the aircraft. Pose messages would: PX4 takes their yaw as measured.
ALLOWED_TYPES = frozenset({"HEARTBEAT", "NAMED_VALUE_FLOAT", "DEBUG_VECT", "STATUSTEXT", "COMMAND_LONG"})
MAX_FLOAT32 = 3.4e38


def is_allowed(message: Message) -> bool:
    """Whether `message` is in ALLOWED_TYPES, commands at most a message interval, and has only finite floats."""
    fields = message.to_dict()
    return (
        message.get_type() in ALLOWED_TYPES
        and fields.get("command") in (None, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL)
        and all(abs(value) < MAX_FLOAT32 for value in fields.values() if isinstance(value, float))
    )


def build_heartbeat() -> Message:
    component_type, autopilot = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
    return mavlink.MAVLink_heartbeat_message(component_type, autopilot, 0, 0, mavlink.MAV_STATE_ACTIVE, 3)


def build_attitude_request(system_id: int, rate_hz: float) -> Message:
    target, command = (system_id, mavlink.MAV_COMP_ID_AUTOPILOT1), mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
    message_id, interval_us = mavlink.MAVLINK_MSG_ID_ATTITUDE, 1e6 / rate_hz
    return mavlink.MAVLink_command_long_message(*target, command, 0, message_id, interval_us, 0, 0, 0, 0, 0)


def build_estimate(fix: Fix | None, t_ns: int, for_px4: bool) -> list[Message]:
    """An unknown angle is omitted, because a receiver could interpret any placeholder as an attitude.

    So are the angles of a coasting fix: they may derive from the autopilot's own gyro, and no message has their sigmas.
    """
    values = {"HZN_CONF": 0.0}
    if fix and fix.valid and fix.roll is not None:
        if for_px4 and fix.pitch is not None:
            return [mavlink.MAVLink_debug_vect_message(b"HORIZON", t_ns // 1000, fix.roll, fix.pitch, fix.confidence)]
        values = {"HZN_CONF": fix.confidence, "HZN_ROLL": fix.roll}
        if fix.pitch is not None:
            values["HZN_PITCH"] = fix.pitch
    time_ms = t_ns // 1_000_000 % (1 << 32)
    return [mavlink.MAVLink_named_value_float_message(time_ms, name.encode(), value) for name, value in values.items()]


def build_disagreement_text(angle: float) -> Message:
    text = f"Horizon: IMU and camera differ by {math.degrees(angle):.0f} deg"
    return mavlink.MAVLink_statustext_message(mavlink.MAV_SEVERITY_WARNING, text.encode())


def build_agreement_text() -> Message:
    return mavlink.MAVLink_statustext_message(mavlink.MAV_SEVERITY_NOTICE, b"Horizon: IMU and camera agree again")
