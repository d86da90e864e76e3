"""Calibration files of OpenCV, ROS, Kalibr, VINS and Gyroflow, identified by their keys."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from mlda_engine.errors import InputError
from tracker.camera.lens import MAX_COEFFICIENT_COUNT, Lens, LensKind

MAX_BYTES = 4 << 20  # OpenCV may store every chessboard corner, which comes to some hundred kB
OPENCV_COUNTS = (0, 4, 5, 8, 12, 14)
LENS_KINDS: dict[str, LensKind] = {
    **dict.fromkeys(["plumb_bob", "rational_polynomial", "radtan", "none", "opencv_standard"], "pinhole"),
    **dict.fromkeys(["equidistant", "equi", "fisheye", "opencv_fisheye"], "fisheye"),
}


class CalibrationMapping:
    """A mapping whose keys match in any style: camera_matrix, cameraMatrix, Camera_Matrix."""

    def __init__(self, mapping: dict[str, Any]) -> None:
        self._values = {
            self._normalize_key(key): value for key, value in mapping.items() if value not in (None, "", "null")
        }

    @staticmethod
    def _normalize_key(key: str) -> str:
        return key.replace("_", "").lower()

    def get(self, *names: str) -> Any:
        return next((self._values[key] for key in map(self._normalize_key, names) if key in self._values), None)

    def get_required(self, *names: str) -> Any:
        if (value := self.get(*names)) is None:
            raise InputError(f"it has no {names[0]}")
        return value

    def get_numbers(self, *names: str, count: int | None = None) -> list[float]:
        """A number, a list, a list of rows, or a matrix with its `data`, as one flat list."""
        value = self.get_required(*names)
        value = value.get("data") if isinstance(value, dict) else value
        rows: list[Any] = value.split() if isinstance(value, str) else value if isinstance(value, list) else [value]
        try:
            numbers = [float(item) for row in rows[:64] for item in (row[:64] if isinstance(row, list) else [row])]
        except TypeError, ValueError:
            raise InputError(f"its {names[0]} is not made of numbers") from None
        if count not in (None, len(numbers)):
            raise InputError(f"its {names[0]} has {len(numbers)} numbers instead of {count}")
        return numbers

    def get_scalars(self, *names: str) -> list[float]:
        """One number for each of `names`."""
        return [self.get_numbers(name, count=1)[0] for name in names]

    def get_mapping(self, name: str) -> CalibrationMapping:
        if not isinstance(value := self.get_required(name), dict):
            raise InputError(f"its {name} has no keys")
        return CalibrationMapping(value)


def read_lens(path: Path) -> Lens:
    try:
        file = _parse_file(path)
        if file.get("fisheye_params"):
            return _read_gyroflow(file)
        if file.get("cam0"):
            return _read_kalibr(file.get_mapping("cam0"))
        if file.get("projection_parameters"):
            return _read_vins(file)
        return _read_opencv_or_ros(file)
    except OSError as error:
        raise InputError(f"lens file {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"lens file {path}: {error}") from None


def write_ros(lens: Lens, path: Path, name: str = "camera") -> None:
    """Write the lens as a ROS camera_info file."""
    count = 4 if lens.kind == "fisheye" else next(n for n in (5, 8, 12) if n >= len(lens.distortion))
    model = {4: "equidistant", 5: "plumb_bob"}.get(count, "rational_polynomial")
    rows: list[list[float]] = [[lens.fx, lens.skew, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]
    document = {
        "image_width": lens.width,
        "image_height": lens.height,
        "camera_name": name,
        "camera_matrix": _format_ros_matrix(rows),
        "distortion_model": model,
        "distortion_coefficients": _format_ros_matrix([[*lens.distortion, *[0] * count][:count]]),
        "rectification_matrix": _format_ros_matrix([[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
        "projection_matrix": _format_ros_matrix([[*row, 0] for row in rows]),
    }
    path.write_text(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=200))


def _format_ros_matrix(rows: Sequence[Sequence[float]]) -> dict[str, Any]:
    return {"rows": len(rows), "cols": len(rows[0]), "data": [round(float(x), 10) for row in rows for x in row]}


def _parse_file(path: Path) -> CalibrationMapping:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"it is over {MAX_BYTES >> 20} MB, too large for a calibration")
    text = content.decode(json.detect_encoding(content), errors="replace").strip()
    try:
        if text.startswith("<"):
            document = _convert_xml(ElementTree.fromstring(text))
        elif text.startswith("{"):
            document = json.loads(text)
        else:  # OpenCV's first line is not YAML, and the base loader ignores its tags
            document = next(yaml.load_all(text.replace("%YAML", "#", 1), yaml.BaseLoader), None)
    except (ValueError, RecursionError, yaml.YAMLError, ElementTree.ParseError) as error:
        raise InputError(f"it is not valid YAML, JSON or XML ({_format_parse_error(error)})") from None
    if not isinstance(document, dict):
        raise InputError("it is not an OpenCV, ROS, Kalibr, VINS or Gyroflow calibration")
    return CalibrationMapping(document)


def _format_parse_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"[:160]
    return " ".join(str(error).split())[:160]


def _convert_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _convert_xml(child) for child in element} or (element.text or "").strip()


def _read_opencv_or_ros(file: CalibrationMapping) -> Lens:
    matrix = file.get_numbers("camera_matrix", "K", count=9)
    distortion = file.get_numbers("distortion_coefficients", "dist_coeffs", "distortion_coeffs", "D")
    if len(distortion) not in OPENCV_COUNTS:
        raise InputError(f"it has {len(distortion)} distortion coefficients, where OpenCV has 4, 5, 8, 12 or 14")
    if file.get("xi"):
        raise InputError("OpenCV's omnidir model is not supported: calibrate as a fisheye")
    if model := file.get("distortion_model"):
        kind = _get_lens_kind(model)
    elif file.get("fisheye_model") is not None:
        kind = "fisheye" if file.get_numbers("fisheye_model", count=1)[0] else "pinhole"
    elif len(distortion) == 4:
        raise InputError("four coefficients fit two models: add distortion_model: equidistant (fisheye) or plumb_bob")
    else:
        kind = "pinhole"
    if file.get("camera_resolution"):
        return _build_lens(file.get_numbers("camera_resolution", count=2), matrix, kind, distortion)
    size = file.get_numbers("image_width", "width", count=1) + file.get_numbers("image_height", "height", count=1)
    return _build_lens(size, matrix, kind, distortion)


def _read_kalibr(camera: CalibrationMapping) -> Lens:
    if (model := camera.get_required("camera_model")) != "pinhole":
        raise InputError(
            f"Kalibr's {_format_model_name(model)} model is not supported: use pinhole-equi or pinhole-radtan"
        )
    fx, fy, cx, cy = camera.get_numbers("intrinsics", count=4)
    kind = _get_lens_kind(camera.get_required("distortion_model"))
    distortion = [] if camera.get("distortion_model") == "none" else camera.get_numbers("distortion_coeffs", count=4)
    return _build_lens(camera.get_numbers("resolution", count=2), [fx, 0, cx, 0, fy, cy, 0, 0, 1], kind, distortion)


def _read_vins(file: CalibrationMapping) -> Lens:
    """The camera files of VINS-Mono and VINS-Fusion, which are CamOdoCal's."""
    model, projection = file.get_required("model_type"), file.get_mapping("projection_parameters")
    kind: LensKind
    if str(model).upper() == "PINHOLE":
        kind, (fx, fy, cx, cy) = "pinhole", projection.get_scalars("fx", "fy", "cx", "cy")
        distortion = file.get_mapping("distortion_parameters").get_scalars("k1", "k2", "p1", "p2")
    elif str(model).upper() == "KANNALA_BRANDT":
        kind, (fx, fy, cx, cy) = "fisheye", projection.get_scalars("mu", "mv", "u0", "v0")
        distortion = projection.get_scalars("k2", "k3", "k4", "k5")  # OpenCV's k1 to k4
    else:
        raise InputError(f"the {_format_model_name(model)} model is not supported: use PINHOLE or KANNALA_BRANDT")
    return _build_lens(
        file.get_scalars("image_width", "image_height"), [fx, 0, cx, 0, fy, cy, 0, 0, 1], kind, distortion
    )


def _read_gyroflow(file: CalibrationMapping) -> Lens:
    if digital_lens := file.get("digital_lens"):
        raise InputError(f"Gyroflow's digital lens {_format_model_name(digital_lens)} is not supported")
    if file.get("interpolations"):
        raise InputError("Gyroflow's zoom profiles (interpolations) are not supported")
    for stretch in ("input_horizontal_stretch", "input_vertical_stretch"):
        if file.get(stretch) and file.get_numbers(stretch) not in ([0], [1]):
            raise InputError(f"Gyroflow's {stretch} is not supported")
    size, params = file.get_mapping("calib_dimension").get_scalars("w", "h"), file.get_mapping("fisheye_params")
    matrix = params.get_numbers("camera_matrix", count=9)
    if file.get("asymmetrical") is not True:  # Gyroflow then ignores the stored principal point
        matrix[2], matrix[5] = size[0] / 2, size[1] / 2
    if file.get("crop"):  # Gyroflow divides the focal lengths by it
        (crop,) = file.get_scalars("crop")
        matrix[0], matrix[4] = matrix[0] / crop, matrix[4] / crop
    return _build_lens(
        size,
        matrix,
        _get_lens_kind(file.get("distortion_model") or "opencv_fisheye"),
        params.get_numbers("distortion_coeffs"),
    )


def _format_model_name(value: Any) -> str:
    return repr(value[:40]) if isinstance(value, str) else "unnamed"


def _get_lens_kind(model: Any) -> LensKind:
    if not isinstance(model, str) or model.lower() not in LENS_KINDS:
        raise InputError(
            f"the {_format_model_name(model)} distortion model is not supported; these are: {', '.join(LENS_KINDS)}"
        )
    return LENS_KINDS[model.lower()]


def _build_lens(size: list[float], matrix: list[float], kind: LensKind, distortion: list[float]) -> Lens:
    fx, skew, cx, _, fy, cy, *last_row = matrix
    if not any(matrix):
        raise InputError("its camera matrix is all zeros: the camera is not calibrated")
    if last_row != [0, 0, 1]:
        raise InputError("its camera matrix must end in the row 0, 0, 1 (is it transposed?)")
    if not (0 < cx < size[0] < 1e6 and 0 < cy < size[1] < 1e6):
        raise InputError(f"its principal point ({cx:g}, {cy:g}) is outside its {size[0]:g}x{size[1]:g} image")
    if kind == "pinhole" and len(distortion) == 14 and any(distortion[12:]):
        raise InputError("OpenCV's tilted-sensor model is not supported")
    while len(distortion) > MAX_COEFFICIENT_COUNT[kind] and distortion[-1] == 0:
        distortion.pop()
    return Lens(round(size[0]), round(size[1]), fx, fy, cx, cy, kind, tuple(distortion), skew)
