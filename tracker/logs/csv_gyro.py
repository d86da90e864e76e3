"""Gyro rates from CSV: the simulator's, a user's own, an autopilot's export, or Gyroflow's .gcsv."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlda_engine.errors import InputError
from tracker.logs import csv_units
from tracker.logs.csv_table import CsvTable, parse_number
from tracker.logs.series import CameraGyroLog, GyroLog

GCSV_COLUMNS = ["gx", "gy", "gz"]
GCSV_TITLES = {"gyroflow_imu_log", "camera_imu_log"}
# Betaflight's blackbox_high_resolution multiplies the raw rates by 10, and the CSV export does not say so.
HIGH_RESOLUTION_FACTORS = 0.1, 0.1, 0.1


@dataclass(frozen=True)
class RateColumns:
    names: list[str]
    unit: str  # per second
    time_unit: str | None = None  # if the exporter determines it


RATE_COLUMNS = [
    *(RateColumns([f"{axis}_{unit}_s" for axis in "pqr"], unit) for unit in ("rad", "deg")),
    *(RateColumns([f"gyroadc_{axis}_{unit}_s" for axis in "012"], unit) for unit in ("rad", "deg")),
    RateColumns(["gyroadc_0", "gyroadc_1", "gyroadc_2"], "deg"),
    RateColumns(["gyrx", "gyry", "gyrz"], "rad"),  # ArduPilot's IMU and GYR
    RateColumns(["rollspeed", "pitchspeed", "yawspeed"], "rad"),  # MAVLink's ATTITUDE
    RateColumns(["gyro_rad_0", "gyro_rad_1", "gyro_rad_2"], "rad", "us"),  # PX4's sensor_combined
    RateColumns(["xyz_0", "xyz_1", "xyz_2"], "rad", "us"),  # PX4's vehicle_angular_velocity
    RateColumns(GCSV_COLUMNS, "rad"),
]


def find_rate_columns(names: list[str]) -> RateColumns | None:
    return next((columns for columns in RATE_COLUMNS if set(columns.names) <= set(names)), None)


def is_gcsv(table: CsvTable) -> bool:
    return not GCSV_TITLES.isdisjoint(table.metadata)


def parse_rates(table: CsvTable) -> GyroLog:
    columns = find_rate_columns(table.names)
    if columns is None or (columns.names == GCSV_COLUMNS and not is_gcsv(table)):
        raise InputError("no CSV header with gyro rates: name the columns time_s, p_deg_s, q_deg_s and r_deg_s")
    time_column, stated_unit = csv_units.find_time_column(table.names)
    line_numbers, timestamps, rates = table.read_numbers(time_column, columns.names, columns.names == GCSV_COLUMNS)
    is_timed = np.isfinite(timestamps)
    line_numbers, timestamps, rates = line_numbers[is_timed], timestamps[is_timed], rates[is_timed]
    if is_gcsv(table):
        return _convert_gcsv(table.metadata, timestamps, rates)
    if len(np.unique(timestamps)) < 2:
        raise InputError("it has fewer than two rows with different times")
    if not (time_unit := stated_unit or columns.time_unit or csv_units.infer_time_unit(timestamps)):
        raise InputError(f"{time_column} is in no stated unit: name it time_s, time_ms or time_us")
    description = f"{time_column} in {time_unit}, {', '.join(columns.names)} in"
    signs = (1, -1, -1) if csv_units.is_blackbox(columns.names) else (1, 1, 1)
    log = GyroLog.from_samples(
        csv_units.convert_timestamps(timestamps, time_unit, line_numbers),
        rates * signs * csv_units.RADIANS_PER[columns.unit],
        f"{description} {columns.unit}/s",
    )
    if csv_units.is_blackbox(columns.names):
        return replace(log, alternative=(HIGH_RESOLUTION_FACTORS, f"{description} 0.1 {columns.unit}/s"))
    return replace(log, is_native=time_column == "time_s")


def _convert_gcsv(metadata: dict[str, tuple[int, str]], timestamps: np.ndarray, rates: np.ndarray) -> CameraGyroLog:
    """`orientation` selects a column for each of Gyroflow's axes, and lower case negates it.

    Those axes are the camera's up, left and backward.
    """
    if missing := [key for key in ("orientation", "tscale", "gscale") if key not in metadata]:
        raise InputError(f"the .gcsv header has no {missing[0]}")
    line_number, orientation = metadata["orientation"]
    if sorted(orientation.lower()) != ["x", "y", "z"]:
        raise InputError(f"line {line_number}: orientation must have x, y and z once each, not {orientation[:40]!r}")
    time_scale, rate_scale = (_parse_scale(*metadata[key]) for key in ("tscale", "gscale"))
    up, left, backward = (rates[:, "xyz".index(axis.lower())] * (1 if axis.isupper() else -1) for axis in orientation)
    return CameraGyroLog.from_samples(
        timestamps * time_scale, -rate_scale * np.column_stack([backward, left, up]), f"Gyroflow log, {orientation}"
    )


def _parse_scale(line_number: int, cell: str) -> float:
    if not 0 < (scale := parse_number(cell.replace(",", "."), line_number)) < math.inf:
        raise InputError(f"line {line_number}: the scale must be a positive number, not {cell[:40]!r}")
    return scale
