"""Columns of numbers from a CSV file, as programs write it and as spreadsheets save it."""

import _csv
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from mlda_engine.errors import InputError

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 500  # Blackbox Explorer writes every setting of the flight controller above the header
MAX_LINE_LENGTH = 65_536
MAX_ROW_COUNT = 20_000_000  # over five hours at 1 kHz
CHUNK_LENGTH = 1 << 20
MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "none", "null", "nan"}
NUMBER_TRANSLATION = str.maketrans(
    "\N{MINUS SIGN}", "-", " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{DEGREE SIGN}"
)
TIME_OF_DAY = re.compile(r"\s*(?:(\d{1,2}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d*)?)\s*")


def open_text(path: Path) -> TextIO:
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")


def normalize_column_name(title: str, *, keep_prefix: bool = False) -> str:
    """`Roll (°)`, `roll_deg` and `ATT.Roll [deg]` are all `roll_deg`; `q[0]` is `q_0`."""
    field = (title if keep_prefix else re.sub(r"^\w+\.(?=\w)", "", title.strip())).lower()
    return "_".join(re.findall(r"[a-z0-9]+", re.sub("[°\N{REPLACEMENT CHARACTER}]", " deg", field).replace("µ", "u")))


class CsvTable:
    """The table below the first line whose column names satisfy `is_header`. Without one, `names` is empty."""

    def __init__(self, file: TextIO, is_header: Callable[[list[str]], bool]) -> None:
        self.names: list[str] = []
        self.qualified_names: list[str] = []  # with the prefix: `osd_roll` for `OSD.roll`
        self.metadata: dict[str, tuple[int, str]] = {}  # the line number and value of each key above the header
        self.has_time_of_day = False  # whether `read_numbers` has converted times such as 12:30:05.1 to seconds
        self._file, self._decimal_mark = file, ""
        lines: list[str] = []
        for line in islice(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), MAX_HEADER_LINE):
            for self._delimiter in DELIMITERS:
                titles = self._split_line(line)
                if is_header(names := [normalize_column_name(title) for title in titles]):
                    self.names, self._header_line = names, len(lines) + 1
                    self.qualified_names = [normalize_column_name(title, keep_prefix=True) for title in titles]
                    for line_number, cells in enumerate(map(self._split_line, lines), 1):
                        key, value, *_ = *cells, "", ""
                        self.metadata[normalize_column_name(key)] = line_number, value.strip()
                    return
            lines.append(line)

    def rows(self, columns: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its cells in `columns`."""
        return self._select_cells(self._file, self._header_line, self._find_indices(columns))

    def read_numbers(
        self, time_column: str, columns: list[str], has_large_values: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Line numbers (n,), `time_column` (n,) and `columns` (n, k). A blank cell is NaN.

        Unless `has_large_values`, the cells in `columns` have no digit grouping, so a comma in one is the decimal mark.
        That resolves `1,234` in the time column.
        """
        indices, line_count, row_count = self._find_indices([time_column, *columns]), self._header_line, 0
        chunks = [np.zeros((0, len(indices) + 1))]
        while text := self._file.read(CHUNK_LENGTH):
            text += (line_end := self._file.readline(MAX_LINE_LENGTH))
            lines = text.removesuffix("\n").split("\n")
            if len(line_end) == MAX_LINE_LENGTH:
                raise InputError(f"line {line_count + len(lines)} is over {MAX_LINE_LENGTH} characters long")
            chunk = self._parse_plain_chunk(text, lines, line_count, indices)
            chunks.append(self._parse_chunk(lines, line_count, indices, has_large_values) if chunk is None else chunk)
            line_count, row_count = line_count + len(lines), row_count + len(chunks[-1])
            if row_count > MAX_ROW_COUNT:
                raise InputError(f"it has over {MAX_ROW_COUNT} rows: keep one flight in the file")
        numbers = np.concatenate(chunks)
        return numbers[:, 0].astype(np.int64), numbers[:, 1], numbers[:, 2:]

    def _parse_plain_chunk(self, text: str, lines: list[str], line_count: int, indices: list[int]) -> np.ndarray | None:
        """`_parse_chunk` at NumPy's speed, or None unless every line is a full row of plain numbers."""
        is_rectangular = text.count(self._delimiter) == len(lines) * (len(self.names) - 1)
        has_commas = "," in text and self._delimiter != ","
        if not is_rectangular or has_commas or "#" in text or self._get_decimal_mark() == ",":
            return None
        try:
            numbers = np.loadtxt(lines, delimiter=self._delimiter, usecols=indices, quotechar='"', ndmin=2)
        except ValueError:
            return None
        line_numbers = line_count + 1 + np.arange(len(lines))
        return np.column_stack([line_numbers, numbers]) if len(numbers) == len(lines) else None

    def _parse_chunk(self, lines: list[str], line_count: int, indices: list[int], has_large_values: bool) -> np.ndarray:
        """(n, 1 + len(indices)): each row's line number, then its cells. `line_count` lines precede `lines`."""
        rows = list(self._select_cells(lines, line_count, indices))
        if not (self._decimal_mark or has_large_values):
            marks = (mark for _, cells in rows for mark in ",." if mark in "".join(cells[1:]))
            self._decimal_mark = next(marks, "")
        decimal_mark = self._get_decimal_mark()
        header, numbers = [self.names[index] for index in indices], []
        for line_number, cells in rows:
            try:
                values = [
                    _parse_grouped_number(cell, decimal_mark, line_number)
                    if has_large_values
                    else parse_number(cell.replace(",", "."), line_number)
                    for cell in cells[1:]
                ]
            except InputError:
                if [normalize_column_name(cell) for cell in cells] == header:  # a repeated header
                    continue
                raise
            numbers.append([line_number, self._parse_time(cells[0], decimal_mark, line_number), *values])
        return np.array(numbers).reshape(-1, len(indices) + 1)

    def _get_decimal_mark(self) -> str:
        """Until a value shows it, a semicolon as the delimiter implies a comma."""
        return self._decimal_mark or ("," if self._delimiter == ";" else ".")

    def _parse_time(self, cell: str, decimal_mark: str, line_number: int) -> float:
        if ":" in cell and (match := TIME_OF_DAY.fullmatch(cell)):
            self.has_time_of_day = True
            return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
        return _parse_grouped_number(cell, decimal_mark, line_number)

    def _find_indices(self, columns: list[str]) -> list[int]:
        if duplicates := [name for name in columns if self.names.count(name) > 1]:
            raise InputError(f"two columns are called {duplicates[0]}: keep one")
        return [(self.names if name in self.names else self.qualified_names).index(name) for name in columns]

    def _select_cells(
        self, lines: Iterable[str], line_count: int, indices: list[int]
    ) -> Iterator[tuple[int, list[str]]]:
        reader, width, min_width = self._create_reader(lines), len(self.names), max(indices) + 1
        try:
            for row in reader:
                line_number = line_count + reader.line_num
                if len(row) > width and any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"line {line_number} has {len(row)} cells under {width} columns: is a comma unquoted?"
                    )
                if len(row) >= min_width and not row[0].startswith("#"):
                    yield line_number, [row[index] for index in indices]
        except csv.Error as error:
            raise InputError(f"line {line_count + reader.line_num}: {error}") from error

    def _split_line(self, line: str) -> list[str]:
        return next(self._create_reader([line]), [])

    def _create_reader(self, lines: Iterable[str]) -> _csv.Reader:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)


def _parse_grouped_number(cell: str, decimal_mark: str, line_number: int) -> float:
    separator = "." if decimal_mark == "," else ","
    if separator in cell:
        if not re.fullmatch(rf"\s*-?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([{decimal_mark}]\d*)?\s*", cell):
            raise InputError(
                f"line {line_number}: {cell[:40]!r} does not use the file's decimal mark, {decimal_mark!r}"
            )
        cell = cell.replace(separator, "")
    return parse_number(cell.replace(decimal_mark, "."), line_number)


def parse_number(cell: str, line_number: int) -> float:
    try:
        return float(cell)
    except ValueError:
        pass  # `translate` is several times slower than `float`
    try:
        return float(cell.translate(NUMBER_TRANSLATION))
    except ValueError:
        if cell.strip().lower() in MISSING_VALUES:
            return math.nan
        raise InputError(f"line {line_number}: {cell[:40]!r} is not a number") from None
