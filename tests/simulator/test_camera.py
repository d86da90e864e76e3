"""`SimulatedCamera` against analytic ground truth. The lens is a 90° pinhole with f = 80 px."""

import math

import cv2
import numpy as np
import pytest

from tracker import Camera, InputError, Mount
from tracker.simulator.camera import Pose, SimulatedCamera
from tracker.simulator.landscape import Landscape

LENS = Camera.from_fov(90).for_size(160, 120)


@pytest.mark.parametrize(
    ("pose", "mount", "expected_offset"),
    [
        (Pose(), Mount(), (0, 0)),
        (Pose(yaw=math.atan(0.5)), Mount(), (-40, 0)),
        (Pose(pitch=math.atan(0.25)), Mount(), (0, 20)),
        (Pose(roll=math.pi, pitch=math.atan(0.25)), Mount(), (0, -20)),
        (Pose(roll=math.atan(0.25), yaw=-math.pi / 2), Mount(yaw_deg=90), (0, -20)),
    ],
)
def test_marker_at_north_projects_to_expected_pixel(tmp_path, pose, mount, expected_offset):
    panorama = np.zeros((360, 720), np.uint8)
    panorama[178:182, np.arange(-2, 3)] = 255
    cv2.imwrite(str(tmp_path / "marker.png"), panorama)
    camera = SimulatedCamera(LENS, Landscape(panorama=tmp_path / "marker.png"), mount=mount, noise_sigma=0)
    moments = cv2.moments(camera.render(pose)[..., 1])
    offset = moments["m10"] / moments["m00"] - 79.5, moments["m01"] / moments["m00"] - 59.5
    assert offset == pytest.approx(expected_offset, abs=0.5)


@pytest.fixture(scope="module")
def camera():
    return SimulatedCamera(LENS, Landscape(hills_m=0))


def test_translation_shifts_nadir_view_by_expected_pixels(camera):
    poses = (Pose(pitch=-math.pi / 2, north_m=north, east_m=east, height_m=400) for north, east in [(0, 0), (50, 25)])
    before, after = (camera.render(pose)[..., 1].astype(np.float32) for pose in poses)
    assert cv2.phaseCorrelate(before, after)[0] == pytest.approx((-5, 10), abs=0.6)  # 5 m per pixel


def test_stationary_camera_on_ground_gives_distinct_frames(camera):
    first, second = (camera.render(Pose(height_m=0)) for _ in range(2))
    assert 1 < cv2.absdiff(first, second).mean() < 4


def test_non_finite_pose_is_rejected(camera):
    with pytest.raises(InputError, match="north_m=nan"):
        camera.render(Pose(north_m=math.nan))
