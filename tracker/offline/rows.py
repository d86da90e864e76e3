"""A row for each frame, as CSV or JSON Lines."""

import csv
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from mlda_engine.io.outputs import write_atomically
from tracker.fix import Fix

COLUMNS = (
    *("frame", "time_s", "status", "roll_deg", "pitch_deg", "confidence", "roll_sigma_deg", "pitch_sigma_deg"),
    *("p_deg_s", "q_deg_s", "r_deg_s", "x1", "y1", "x2", "y2", "reason"),
    *("propagation", "p_bias_deg_s", "q_bias_deg_s", "r_bias_deg_s", "masked_percent"),
)
STDOUT_PATH = Path("-")
type AddRow = Callable[[int, Fix, float], None]  # the frame's index, its fix, and its masked fraction


@contextmanager
def open_table(path: Path) -> Iterator[TextIO]:
    if path == STDOUT_PATH:
        yield sys.stdout
        return
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        yield file


def format_header(path: Path, *, with_file_column: bool = False) -> str:
    return "" if _is_json(path) else ",".join(("file",) * with_file_column + COLUMNS) + "\n"


def open_row_writer(file: TextIO, path: Path, name: str | None = None) -> AddRow:
    """Write rows in the format of `path`. With a `name`, they are one video's part of a table, and have no header."""
    writer, pending_header = csv.writer(file, lineterminator="\n"), "" if name else format_header(path)
    file_cell = [_escape_formula(name)] if name else []

    def add_csv_row(frame: int, fix: Fix, masked_fraction: float) -> None:
        nonlocal pending_header
        file.write(pending_header)  # deferred, so that a video that fails to open prints nothing
        pending_header = ""
        writer.writerow(file_cell + _build_cells(frame, fix, masked_fraction))

    def add_json_row(frame: int, fix: Fix, masked_fraction: float) -> None:
        row = dict(zip(COLUMNS, _build_cells(frame, fix, masked_fraction), strict=True))
        file.write(msgspec.json.encode({"file": name} | row if name else row).decode() + "\n")

    return add_json_row if _is_json(path) else add_csv_row


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def _build_cells(frame: int, fix: Fix, masked_fraction: float) -> list[object]:
    angles = fix.roll, fix.pitch, fix.roll_sigma, fix.pitch_sigma, *(fix.rates or [None] * 3)
    roll, pitch, *others = [None if angle is None else round(math.degrees(angle), 4) for angle in angles]
    line = [round(coordinate, 2) for coordinate in fix.line] if fix.line else [None] * 4
    time_s = None if fix.time_s is None else round(fix.time_s, 6)
    bias = [round(math.degrees(rate), 4) for rate in fix.gyro_bias] if fix.gyro_bias else [None] * 3
    cells = [frame, time_s, fix.status, roll, pitch, round(fix.confidence, 4), *others, *line, fix.reason]
    return [*cells, fix.propagation, *bias, round(100 * masked_fraction, 1)]


def _escape_formula(name: str) -> str:
    """Prevent a spreadsheet from evaluating a file name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
