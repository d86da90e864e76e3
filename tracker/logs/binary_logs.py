"""ArduPilot's .bin, MAVLink's .tlog and PX4's .ulg, through pymavlink and pyulog (the `logs` extra)."""

import multiprocessing
import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlda_engine.errors import InputError
from tracker.logs.series import MAX_REORDERING_S, AttitudeLog, GyroLog, TimeSeries, convert_quaternions

# The packet headers of message 30 in MAVLink 1 and 2: marker, payload length, (flags,) sequence, source and ID.
ATTITUDE_HEADER = re.compile(rb"\xfe\x1c.{3}\x1e|\xfd[\x01-\x1c][\0\1].{4}\x1e\0\0", re.DOTALL)
type LogReader = Callable[[Path, bool], TimeSeries]  # reads the gyro rates if its second argument is true


def run_isolated(read_log: LogReader, path: Path, read_gyro: bool) -> TimeSeries:
    """Read in a child process: on damaged input the libraries print from Python and from C, and may call `exit`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _discard_output) as pool:
        try:
            return pool.submit(read_log, path, read_gyro).result()
        except ModuleNotFoundError as error:
            raise InputError(f"reading it needs {error.name}: pip install 'mav-horizon[logs]'") from None
        except BrokenProcessPool:
            raise InputError("its reader was terminated: the log is damaged, or too large for memory") from None
        except InputError, OSError, MemoryError:
            raise
        except Exception as error:  # the libraries raise every kind, including Exception itself
            raise InputError(f"the log is damaged ({type(error).__name__}: {str(error)[:80]})") from error


def read_dataflash(path: Path, read_gyro: bool) -> TimeSeries:
    from pymavlink.DFReader import DFReader_binary

    class DataFlashIndex(DFReader_binary):
        def init_clock(self) -> None:
            """Skip the search for GPS time, which decodes a whole log that has none."""

    index = DataFlashIndex(str(path))
    names = ("IMU", "GYR") if read_gyro else ("ATT",)
    if not (name := next((name for name in names if index.counts[index.name_to_id.get(name, 0xFF)]), None)):
        raise InputError(f"this ArduPilot log has no {' or '.join(names)} messages: check LOG_BITMASK")
    message_format = index.formats[index.name_to_id[name]]
    offsets = np.array(index.offsets[message_format.type])
    offsets = offsets[offsets + message_format.len <= index.data_len]

    def read_fields(*fields: str) -> np.ndarray:
        return np.column_stack([_gather_field(index.data_map, offsets, message_format, field) for field in fields])

    if "I" in message_format.colhash:  # every IMU shares one message type
        instances = read_fields("I")[:, 0]
        offsets = offsets[instances == instances.min()]
    time_s = 1e-6 * read_fields("TimeUS") if "TimeUS" in message_format.colhash else 1e-3 * read_fields("TimeMS")
    if read_gyro:
        return GyroLog.from_samples(time_s[:, 0], read_fields("GyrX", "GyrY", "GyrZ"), f"ArduPilot {name}")
    return AttitudeLog.from_samples(time_s[:, 0], np.radians(read_fields("Roll", "Pitch")), f"ArduPilot {name}")


def read_tlog(path: Path, read_gyro: bool) -> TimeSeries:
    fields = ("rollspeed", "pitchspeed", "yawspeed") if read_gyro else ("roll", "pitch")
    samples = defaultdict(list)
    for received_us, message in _find_attitude_messages(path.read_bytes()):
        sample = 1e-6 * received_us, 1e-3 * message.time_boot_ms, *(getattr(message, field) for field in fields)
        samples[message.get_srcSystem(), message.get_srcComponent()].append(sample)
    if not samples:
        raise InputError("this MAVLink telemetry log has no ATTITUDE messages")
    # Gimbals send ATTITUDE too. An autopilot is component 1.
    system, component = max(samples, key=lambda source: (source[1] == 1, len(samples[source])))
    received_s, time_s, *values = np.array(samples[system, component]).T
    steps = np.diff(time_s)  # a ground station keeps one log across reboots, which its own clock bridges
    time_s[1:] += np.cumsum(np.where(steps < -MAX_REORDERING_S, np.diff(received_s).clip(0) - steps, 0))
    description = f"MAVLink ATTITUDE of system {system}"
    if not read_gyro:
        return AttitudeLog.from_samples(time_s, np.column_stack(values), description)
    gyro_log = GyroLog.from_samples(time_s, np.column_stack(values), description)
    return replace(gyro_log, alternative=((1.0, -1.0, -1.0), f"{description}, with INAV's signs of q and r"))


def read_ulog(path: Path, read_gyro: bool) -> TimeSeries:
    from pyulog import ULog

    fields = (
        {"sensor_combined": "gyro_rad", "vehicle_angular_velocity": "xyz"} if read_gyro else {"vehicle_attitude": "q"}
    )
    datasets = [dataset for dataset in ULog(str(path), list(fields)).data_list if dataset.multi_id == 0]
    if not datasets:
        raise InputError(f"this PX4 log has no {' or '.join(fields)} topic")
    dataset = max(datasets, key=lambda dataset: len(dataset.data["timestamp"]))
    time_s = 1e-6 * dataset.data.get("timestamp_sample", dataset.data["timestamp"])
    columns = [dataset.data[f"{fields[dataset.name]}[{axis}]"] for axis in range(3 if read_gyro else 4)]
    values, description = np.column_stack(columns).astype(float), f"PX4 {dataset.name}"
    if read_gyro:
        return GyroLog.from_samples(time_s, values, description)
    return AttitudeLog.from_samples(time_s, convert_quaternions(values), description)


def _find_attitude_messages(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each ATTITUDE of a .tlog after its timestamp. Searching is several times faster than indexing the log."""
    from pymavlink.dialects.v20.common import MAVError, MAVLink

    decoder = MAVLink(None)
    for match in ATTITUDE_HEADER.finditer(data, 8):
        start, header = match.start(), match[0]
        trailer_length = 2 + (13 if header[0] == 0xFD and header[2] else 0)  # the checksum, and a signature if flagged
        with suppress(MAVError):  # a wrong checksum: damage, or a match inside another message
            message = decoder.decode(bytearray(data[start : match.end() + header[1] + trailer_length]))
            yield int.from_bytes(data[start - 8 : start]), message


def _gather_field(data: Any, offsets: np.ndarray, message_format: Any, field: str) -> np.ndarray:
    """One field of the DataFlash messages at `offsets`, scaled. Decoding them one by one is many times slower."""
    from pymavlink.DFReader import FORMAT_TO_STRUCT

    *preceding, (code, scale, _) = (
        FORMAT_TO_STRUCT[character] for character in message_format.format[: message_format.colhash[field] + 1]
    )
    field_offset = 3 + struct.calcsize("<" + "".join(entry[0] for entry in preceding))  # after the message's header
    dtype = np.dtype(f"<{code}")
    unaligned = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
    return unaligned[offsets + field_offset].astype(float) * (scale or 1.0)


def _discard_output() -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
