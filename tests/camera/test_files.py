"""Lens files of each format, as their tools and their users write them."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from tracker import Camera, InputError
from tracker.camera import Lens
from tracker.camera.files import write_ros

SAMPLES = Path(__file__).parents[3] / "shared/data/calibration"
MATRIX = [[500.0, 0.0, 310.5], [0.0, 505.0, 245.0], [0.0, 0.0, 1.0]]
PINHOLE = Lens(640, 480, 500, 505, 310.5, 245, "pinhole", (-0.25, 0.125, 0.001, -1e-05, 0.5))
FISHEYE = replace(PINHOLE, kind="fisheye", distortion=(0.02, -0.01, 0.003, -1e-05))

ROS = """\
image_width: 640
image_height: 480
camera_name: nose
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 310.5, 0, 505, 245, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.25, 0.125, 0.001, -1e-05, 0.5]
"""
VINS = """\
%YAML:1.0
---
model_type: PINHOLE
image_width: 640
image_height: 480
distortion_parameters: {k1: -0.25, k2: 0.125, p1: 0.001, p2: -1.0e-05}
projection_parameters: {fx: 500, fy: 505, cx: 310.5, cy: 245}
"""
VINS_FISHEYE = """\
%YAML:1.0
model_type: KANNALA_BRANDT
image_width: 640
image_height: 480
projection_parameters: {k2: 0.02, k3: -0.01, k4: 0.003, k5: -1.0e-05, mu: 500, mv: 505, u0: 310.5, v0: 245}
"""
KALIBR = """\
cam0:
  camera_model: pinhole
  intrinsics: [500, 505, 310.5, 245]
  distortion_model: equidistant
  distortion_coeffs: [0.02, -0.01, 0.003, -1.0e-05]
  resolution: [640, 480]
cam1:
  camera_model: omni
"""


def format_gyroflow_profile(**changes):
    params = {"camera_matrix": MATRIX, "distortion_coeffs": FISHEYE.distortion}
    profile = {"calib_dimension": {"w": 640, "h": 480}, "fisheye_params": params, "input_horizontal_stretch": 1.0}
    return json.dumps(profile | {"distortion_model": None, "digital_lens": None} | changes, indent=2)


@pytest.fixture
def read_lens(tmp_path):
    def read_lens(text, encoding="utf-8"):
        (tmp_path / "lens").write_text(text, encoding)
        return Camera.from_file(tmp_path / "lens").lens

    return read_lens


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize(
    ("text", "lens"),
    [
        (ROS, PINHOLE),
        (ROS + "---\n", PINHOLE),
        (ROS.replace("distortion_model: plumb_bob\n", ""), PINHOLE),
        (KALIBR, FISHEYE),
        ("%YAML:1.0\n" + KALIBR, FISHEYE),
        (KALIBR.replace("equidistant", "radtan"), replace(FISHEYE, kind="pinhole")),
        (VINS, replace(PINHOLE, distortion=PINHOLE.distortion[:4])),
        (VINS_FISHEYE, FISHEYE),
        (format_gyroflow_profile(asymmetrical=True), FISHEYE),
        (format_gyroflow_profile(asymmetrical=False), replace(FISHEYE, cx=320, cy=240)),
        (format_gyroflow_profile(crop=0.5), replace(FISHEYE, fx=1000, fy=1010, cx=320, cy=240)),
    ],
)
def test_text_formats_are_read(read_lens, text, lens, encoding, newline):
    assert read_lens(text.replace("\n", newline), encoding) == lens


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("convert_case", [str.lower, str.title])
@pytest.mark.parametrize("lens", [PINHOLE, FISHEYE])
def test_files_that_opencv_writes(tmp_path, suffix, convert_case, lens):
    storage = cv2.FileStorage(path := str(tmp_path / f"lens.{suffix}"), cv2.FILE_STORAGE_WRITE)
    sizes = {"image_width": 640, "image_height": 480, "fisheye_model": int(lens is FISHEYE)}
    matrices = {"camera_matrix": np.array(MATRIX), "distortion_coefficients": np.array([lens.distortion]).T}
    for key, value in (sizes | matrices).items():
        storage.write(convert_case(key), value)
    storage.release()
    assert Camera.from_file(path).lens == lens


@pytest.mark.parametrize("lens", [PINHOLE, FISHEYE, replace(PINHOLE, distortion=(0.5,) * 8, skew=0.25)])
def test_ros_file_round_trip(tmp_path, lens):
    write_ros(lens, tmp_path / "lens.yaml")
    assert Camera.from_file(tmp_path / "lens.yaml").lens == lens


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((KALIBR.replace("pinhole", model), f"'{model}'") for model in ("omni", "eucm", "ds")),
        (VINS.replace("PINHOLE", "MEI"), "'MEI'"),
        (KALIBR.replace("equidistant", "fov"), "'fov'"),
        (KALIBR.replace("0.02", "0,02"), "5 numbers instead of 4"),
        (format_gyroflow_profile(distortion_model="poly5"), "'poly5'"),
        (format_gyroflow_profile(digital_lens="gopro_superview"), "gopro_superview"),
        (format_gyroflow_profile(input_horizontal_stretch=1.333), "input_horizontal_stretch"),
        (format_gyroflow_profile(interpolations={"24": {}}), "zoom"),
        (ROS + "xi: 1.2\n", "omnidir"),
        (ROS.replace(", 0.5]", ", 0.5, 0, 0, 0, 0, 0, 0, 0, 0.1, 0.1]"), "tilted"),
        (ROS.replace(", 0.5]", "]").replace("distortion_model", "note"), "four coefficients"),
        (ROS.replace("plumb_bob", "equidistant"), "at most 4"),
        (ROS.replace("0.125", "0,125"), "6 distortion coefficients"),
        (ROS.replace("500, 0, 310.5, 0, 505, 245, 0, 0", "500, 0, 0, 0, 505, 0, 310.5, 245"), "transposed"),
        (ROS.replace("500, 0, 310.5, 0, 505, 245, 0, 0, 1", "0, " * 8 + "0"), "not calibrated"),
        (ROS.replace("640", "300"), "principal point"),
        (ROS.replace("500", "nan"), "finite"),
        (ROS.replace("500", "-500"), "positive"),
        (ROS.replace("500", "wide"), "numbers"),
        (ROS.replace("image_height: 480\n", ""), "image_height"),
        (ROS[:-10], "not valid"),
        (ROS.replace("  cols: 3", "\tcols: 3"), "line 6"),
        ("", "not an OpenCV"),
        pytest.param("#" * 5_000_000, "too large", id="large"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_file_is_rejected_with_specific_message(read_lens, text, message):
    with pytest.raises(InputError, match=f"^lens file .*/lens: .*{message}[^\n]*$"):
        read_lens(text)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Camera.from_file(tmp_path / "absent.yaml")


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs real calibrations")
@pytest.mark.parametrize(
    ("tool", "kind", "numbers"),
    [
        ("opencv", "pinhole", (640, 480, 535.916, 342.283, 235.571, -0.266)),
        ("ros", "pinhole", (640, 480, 1168.68, 295.015, 252.247, -1.045)),
        ("kalibr", "fisheye", (752, 480, 461.342, 366.428, 248.842, -0.012)),
        ("gyroflow", "fisheye", (1920, 1080, 963.372, 960, 540, -0.007)),
    ],
)
def test_real_calibrations(tool, kind, numbers):
    lens = Camera.from_file(next(SAMPLES.glob(f"{tool}*"))).lens
    assert lens.kind == kind
    assert (*lens.size, lens.fx, lens.cx, lens.cy, lens.distortion[0]) == pytest.approx(numbers, abs=1e-3)
    pixels = np.random.default_rng(0).uniform(0, lens.size, (500, 2))
    rays = lens.rays(pixels)
    is_valid = ~np.isnan(rays[:, 0])
    assert is_valid.mean() > 0.9 and is_valid.all() == (tool != "gyroflow")  # that model folds over before its corners
    np.testing.assert_allclose(lens.pixels(rays[is_valid]), pixels[is_valid], atol=0.01)
