"""Attitudes from CSV: the simulator's, a user's own, or the export of an autopilot, a radio or a DJI flight record."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlda_engine.errors import InputError
from tracker.logs import csv_units
from tracker.logs.csv_table import CsvTable
from tracker.logs.csv_units import RADIANS_PER, match_unit
from tracker.logs.series import AttitudeLog, convert_quaternions

PX4_QUATERNION = ["q_0", "q_1", "q_2", "q_3"]
QUATERNIONS = PX4_QUATERNION, ["q1", "q2", "q3", "q4"], ["qw", "qx", "qy", "qz"]  # w first
BETAFLIGHT_QUATERNION = ["imuquaternion_0", "imuquaternion_1", "imuquaternion_2"]  # x, y, z, with w >= 0
BETAFLIGHT_QUATERNION_SCALE = 32767


@dataclass(frozen=True)
class AttitudeColumns:
    """How a table stores its attitude: as roll, as roll and pitch, or as a quaternion."""

    names: list[str]
    unit: str | None = None  # if the exporter determines it
    is_nose_down: bool = False  # the sign of positive pitch
    has_large_values: bool = False


def find_attitude_columns(names: list[str]) -> AttitudeColumns | None:
    if {"attitude_0", "attitude_1"} <= set(names):  # INAV
        return AttitudeColumns(["attitude_0", "attitude_1"], "ddeg", is_nose_down=True, has_large_values=True)
    if set(BETAFLIGHT_QUATERNION) <= set(names):
        return AttitudeColumns(BETAFLIGHT_QUATERNION, is_nose_down=True, has_large_values=True)
    if csv_units.is_blackbox(names):  # computed by `blackbox_decode --simulate-imu`, or by Blackbox Explorer
        for columns, unit in (["roll", "pitch"], "deg"), (["heading_0", "heading_1"], "rad"):
            if set(columns) <= set(names):
                return AttitudeColumns(columns, unit, is_nose_down=True)
    if {"osd_roll", "osd_pitch"} <= set(names):  # DJI, which also has the gimbal's roll and pitch
        return AttitudeColumns(["osd_roll", "osd_pitch"], "deg")
    roll, pitch, edgetx_pitch = (_find_angle_column(names, axis) for axis in ("roll", "pitch", "ptch"))
    if roll:
        return AttitudeColumns(roll + (pitch or edgetx_pitch), is_nose_down=bool(edgetx_pitch) and not pitch)
    return next((AttitudeColumns(columns) for columns in QUATERNIONS if set(columns) <= set(names)), None)


def parse_attitudes(table: CsvTable, time_unit: str | None, angle_unit: str | None) -> AttitudeLog:
    """`time_unit` and `angle_unit` override the units that the table states or implies."""
    if not (columns := find_attitude_columns(table.names + table.qualified_names)):
        advice = "name the columns time_s, roll_deg and pitch_deg"
        if csv_units.is_blackbox(table.names):
            advice = "export this blackbox log with `blackbox_decode --simulate-imu`"
        raise InputError(f"no CSV header with attitudes: {advice}")
    (time_column, stated_time_unit), names = csv_units.find_time_column(table.names), columns.names
    line_numbers, timestamps, values = table.read_numbers(time_column, names, columns.has_large_values)
    if len(names) == 2 and np.isnan(values[:, 1]).all():
        names, values = names[:1], values[:, :1]
    is_complete = np.isfinite(timestamps) & np.isfinite(values).all(axis=1) & ((len(names) < 4) | values.any(axis=1))
    line_numbers, timestamps, values = line_numbers[is_complete], timestamps[is_complete], values[is_complete]
    if (time_count := len(np.unique(timestamps))) < max(2, len(timestamps) / 4):
        raise InputError(f"only {time_count} different times in {len(timestamps)} rows with an attitude")

    time_unit = "s" if table.has_time_of_day else time_unit or stated_time_unit or csv_units.infer_time_unit(timestamps)
    if not (time_unit := time_unit or ("us" if names == PX4_QUATERNION else None)):
        raise InputError(f"{time_column} is in no stated unit: give --truth-time-unit")
    if len(names) > 2:
        angles, description = _convert_quaternion_columns(values, line_numbers), "a quaternion"
    else:
        units = [angle_unit or columns.unit or _infer_angle_unit(name, time_column, values) for name in names]
        angles = _validate_angles(values * [RADIANS_PER[unit] for unit in units], line_numbers)
        description = ", ".join(f"{name} in {unit}" for name, unit in zip(names, units, strict=True))
    description = f"{time_column} in {time_unit}, {description}"
    log = AttitudeLog.from_samples(
        csv_units.convert_timestamps(timestamps, time_unit, line_numbers), angles, description
    )
    if not (columns.is_nose_down and log.has_pitch):
        return replace(log, is_native=time_column == "time_s")
    # EdgeTX logs what the flight controller sends: nose down from Betaflight and INAV, nose up from ArduPilot.
    alternative = ((1.0, -1.0), f"{description}, positive nose up") if names[1].startswith("ptch") else None
    return replace(
        log, values=log.values * (1, -1), description=f"{description}, positive nose down", alternative=alternative
    )


def _find_angle_column(names: list[str], axis: str) -> list[str]:
    """At most one name, preferably one that states its unit."""
    matches = [name for name in names if match_unit(rf"{axis}(?:_(\w+))?", name, RADIANS_PER) is not None]
    return sorted(matches, key=len)[-1:]


def _infer_angle_unit(name: str, time_column: str, values: np.ndarray) -> str:
    if unit := match_unit(r"\w+?_(\w+)", name, RADIANS_PER):
        return unit
    if 2 * math.pi + 0.01 < abs(values).max() <= 360 or time_column in ("timeus", "timems"):  # the latter: ArduPilot
        return "deg"
    if time_column == "time_boot_ms":
        return "rad"  # MAVLink
    raise InputError(f"{name} is in no stated unit, and could be in more than one: give --truth-angle-unit")


def _validate_angles(angles: np.ndarray, line_numbers: np.ndarray) -> np.ndarray:
    limits = [2 * math.pi + 0.01, math.pi + 0.01][: angles.shape[1]]
    if (is_invalid := (abs(angles) > limits).any(axis=1)).any():
        line_number = line_numbers[is_invalid][0]
        raise InputError(f"line {line_number} has an angle out of range: check it, or give --truth-angle-unit")
    return angles


def _convert_quaternion_columns(values: np.ndarray, line_numbers: np.ndarray) -> np.ndarray:
    if values.shape[1] == len(BETAFLIGHT_QUATERNION):
        vector = values / BETAFLIGHT_QUATERNION_SCALE
        values = np.column_stack([np.sqrt((1 - (vector**2).sum(axis=1)).clip(0)), vector])
    if (is_invalid := abs(np.linalg.norm(values, axis=1) - 1) > 0.02).any():
        raise InputError(f"line {line_numbers[is_invalid][0]} has a quaternion that is not of length 1")
    return convert_quaternions(values)
