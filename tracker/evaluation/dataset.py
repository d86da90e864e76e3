"""A labelled directory: images, `labels.csv`, and `camera.yaml` if the lens is known."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.images import read_bgr
from mlda_engine.types import Line
from tracker.attitude import compute_gravity
from tracker.camera import Camera, Lens, Mount
from tracker.logs.csv_table import CsvTable, open_text, parse_number

LABELS_NAME, CALIBRATION_NAME = "labels.csv", "camera.yaml"
LINE_COLUMNS, ANGLE_COLUMNS = ["x1", "y1", "x2", "y2"], ["roll_deg", "pitch_deg"]
BOOLEANS = {"1": True, "true": True, "0": False, "false": False}


@dataclass(frozen=True)
class Label:
    directory: Path
    path: Path
    camera: Camera | None
    has_horizon: bool
    line: Line | None
    attitude: tuple[float, float] | None  # roll and pitch in radians

    @property
    def scene(self) -> str:
        """The file's name without its frame number."""
        return re.sub(r"[_-]?\d+$", "", self.path.stem)

    def read_image(self) -> np.ndarray:
        return read_bgr(self.path)

    def compute_gravity(self, lens: Lens) -> np.ndarray | None:
        """Gravity in optical axes."""
        if self.attitude and self.camera:
            return Mount().body_from_optical.T @ compute_gravity(*self.attitude)
        if self.line:
            plane_normal = np.cross(*lens.rays(np.reshape(self.line, (2, 2))))
            return plane_normal / np.linalg.norm(plane_normal)
        return None


def read_labels(directory: Path) -> list[Label]:
    table, calibration = directory / LABELS_NAME, directory / CALIBRATION_NAME
    if not table.is_file():
        raise InputError(f"{directory} has no labels.csv")
    camera = Camera.from_file(calibration) if calibration.exists() else None
    try:
        with open_text(table) as file:
            csv_table = CsvTable(file, lambda names: {"file", "has_horizon"} <= set(names))
            if not csv_table.names:
                raise InputError("it needs the columns file and has_horizon")
            columns = [
                "file",
                "has_horizon",
                *(name for name in LINE_COLUMNS + ANGLE_COLUMNS if name in csv_table.names),
            ]
            rows = [(line, dict(zip(columns, cells, strict=True))) for line, cells in csv_table.rows(columns)]
        labels = [_parse_label(directory, camera, line, row) for line, row in rows if any(row.values())]
        if not labels:
            raise InputError("it has no rows")
    except InputError as error:
        raise InputError(f"{table}: {error}") from None
    return labels


def list_input_paths(labels: list[Label]) -> set[Path]:
    """Return every file that reading these labels and their images opens."""
    return {
        path
        for label in labels
        for path in (label.path, label.directory / LABELS_NAME, label.directory / CALIBRATION_NAME)
    }


def _parse_label(directory: Path, camera: Camera | None, line_number: int, row: dict[str, str]) -> Label:
    path = directory / row["file"].strip()
    has_horizon = BOOLEANS.get(re.sub(r"[.,]0+$", "", row["has_horizon"].strip().lower()))  # pandas writes 1.0 for 1
    if has_horizon is None:
        raise InputError(f"line {line_number}: has_horizon must be 1 or 0")
    if not path.is_file():
        raise InputError(f"line {line_number}: there is no image {row['file']!r}")
    if not has_horizon:
        return Label(directory=directory, path=path, camera=camera, has_horizon=False, line=None, attitude=None)
    x1, y1, x2, y2, roll, pitch = (
        parse_number(row.get(name, "").replace(",", "."), line_number) for name in LINE_COLUMNS + ANGLE_COLUMNS
    )
    line = (x1, y1, x2, y2) if 0 < math.hypot(x2 - x1, y2 - y1) < math.inf else None
    attitude = (math.radians(roll), math.radians(pitch)) if camera and math.isfinite(roll + pitch) else None
    if not (line or attitude):
        raise InputError(f"line {line_number}: a horizon needs two points, or roll and pitch with a camera.yaml")
    return Label(directory=directory, path=path, camera=camera, has_horizon=True, line=line, attitude=attitude)
