"""Reads a flight log of any supported format, which is identified by the file's content."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from mlda_engine.errors import InputError
from tracker.logs import binary_logs
from tracker.logs.csv_attitude import find_attitude_columns, parse_attitudes
from tracker.logs.csv_gyro import find_rate_columns, is_gcsv, parse_rates
from tracker.logs.csv_table import CsvTable, open_text
from tracker.logs.csv_units import is_blackbox
from tracker.logs.series import AttitudeLog, GyroLog

MAX_FILE_BYTES = 2 << 30
UNSUPPORTED_SIGNATURES = {
    b"H Product:Blackbox": "a raw blackbox log: convert it to CSV with `blackbox_decode --simulate-imu`",
    b"PK\x03\x04": "a ZIP archive or a spreadsheet workbook: extract the log, or save the sheet as CSV",
    b"\x1f\x8b": "a gzip archive: extract the log",
    b"\x89MCAP": "an MCAP file: replay a recording as FILE, which uses its own gyro rates",
    b"FMT,": "an ArduPilot text log: give the .bin file that it was converted from",
}


def read_attitude_log(path: Path, time_unit: str | None = None, angle_unit: str | None = None) -> AttitudeLog:
    """`time_unit` and `angle_unit` apply to a CSV file, and are needed only if it neither states nor implies them."""
    with _name_file_in_errors(path):
        if read_log := _select_binary_reader(path):
            return cast(AttitudeLog, binary_logs.run_isolated(read_log, path, read_gyro=False))
        with open_text(path) as file:
            table = CsvTable(file, _is_log_header)
            if is_gcsv(table):
                raise InputError("a Gyroflow log has rates but no attitude: give it as --gyro-log")
            return parse_attitudes(table, time_unit, angle_unit)


def read_gyro_log(path: Path) -> GyroLog:
    with _name_file_in_errors(path):
        if read_log := _select_binary_reader(path):
            return cast(GyroLog, binary_logs.run_isolated(read_log, path, read_gyro=True))
        with open_text(path) as file:
            return parse_rates(CsvTable(file, _is_log_header))


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except MemoryError:
        raise InputError(f"{path}: too large for the available memory: keep one flight in the file") from None


def _select_binary_reader(path: Path) -> binary_logs.LogReader | None:
    """None for a text file, and for a pipe, which can be read only once."""
    if not path.is_file():
        return None
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(
            f"{byte_count / 2**30:.1f} GiB is over the limit of {MAX_FILE_BYTES >> 30} GiB: keep one flight in the file"
        )
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"ULog\x01\x12\x35"):
        return binary_logs.read_ulog
    if b"\xa3\x95\x80" in head:  # a DataFlash FMT message
        return binary_logs.read_dataflash
    if head[:1] == b"\0" and head[8:9] in (b"\xfd", b"\xfe"):  # a big-endian timestamp, then a MAVLink packet
        return binary_logs.read_tlog
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if head.startswith(signature):
            raise InputError(f"this is {description}")
    text = head.decode(json.detect_encoding(head), errors="replace")
    if "\0" in text or (b"\0" in head and "\N{REPLACEMENT CHARACTER}" in text):  # UTF-16 has zero bytes too
        raise InputError("a binary file of an unknown format: give a .bin, .tlog, .ulg or .gcsv log, or a CSV export")
    return None


def _is_log_header(names: list[str]) -> bool:
    """Both kinds of column count, so that an error can say which kind the file lacks."""
    has_blackbox_header = len(names) > 2 and is_blackbox(names)
    return bool(find_attitude_columns(names) or find_rate_columns(names) or has_blackbox_header)
