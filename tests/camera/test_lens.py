"""The lens models against OpenCV's own projections, and the mount against hand-derived cases."""

import math

import cv2
import numpy as np
import pytest

from tracker import Camera, InputError, Mount
from tracker.camera import Lens

PINHOLE_SPREAD = np.array([0.15, 0.03, 0.003, 0.003, 0.003, 0.05, 0.01, 0.001, 0.002, 0.0005, 0.002, 0.0005])


def make_random_lens(rng, kind, count):
    spread = PINHOLE_SPREAD if kind == "pinhole" else np.array([0.03, 0.005, 0.001, 0.0002])
    distortion = tuple(rng.uniform(-1, 1, count) * spread[:count])
    skew = rng.uniform(-2, 2) if kind == "fisheye" else 0.0  # OpenCV's pinhole ignores it
    return Lens(640, 480, *rng.uniform(400, 600, 2), *rng.normal((320, 240), 15), kind, distortion, skew)


def project_with_opencv(lens, rays):
    matrix, zero_vector = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]), np.zeros(3)
    distortion = np.array(lens.distortion or [0.0] * 4)
    if lens.kind == "fisheye":
        return cv2.fisheye.projectPoints(
            rays[None], zero_vector, zero_vector, matrix, distortion, alpha=lens.skew / lens.fx
        )[0][0]
    return cv2.projectPoints(rays, zero_vector, zero_vector, matrix, distortion)[0].reshape(-1, 2)


@pytest.mark.parametrize(("kind", "count"), [*(("pinhole", n) for n in (0, 4, 5, 8, 12)), ("fisheye", 4)])
def test_both_directions_agree_with_opencv(kind, count):
    rng = np.random.default_rng(count)
    for _ in range(20):
        lens, max_tangent = make_random_lens(rng, kind, count), 3 if kind == "fisheye" else 0.6
        rays = np.column_stack([rng.uniform(-max_tangent, max_tangent, (50, 2)), np.ones(50)])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        pixels = project_with_opencv(lens, rays)
        np.testing.assert_allclose(lens.pixels(7 * rays), pixels, atol=1e-6)
        np.testing.assert_allclose(lens.rays(pixels), rays, atol=1e-5)


def test_a_model_that_folds_over_gives_no_ray_and_no_pixel():
    lens = Lens(640, 480, 300, 300, 320, 240, distortion=(-1 / 3,))  # r - r³/3 peaks at r = 1, 200 px out
    assert np.isnan(lens.rays([[519, 240], [521, 240]])[:, 0]).tolist() == [False, True]
    assert np.isnan(lens.pixels([[0.99, 0, 1], [1.01, 0, 1], [0, 0, -1]])[:, 0]).tolist() == [False, True, True]


@pytest.mark.parametrize(("hfov_deg", "kind"), [(70, None), (120, "pinhole"), (140, "fisheye"), (220, "fisheye")])
def test_the_field_of_view_spans_the_outer_edges(hfov_deg, kind):
    lens, half = Camera.from_fov(hfov_deg, kind).for_size(800, 300), math.radians(hfov_deg / 2)
    rays = [[-math.sin(half), 0, math.cos(half)], [0, 0, 1], [math.sin(half), 0, math.cos(half)]]
    np.testing.assert_allclose(lens.rays([[-0.5, 149.5], [399.5, 149.5], [799.5, 149.5]]), rays, atol=1e-6)
    np.testing.assert_allclose(lens.pixels(rays)[:, 0], [-0.5, 399.5, 799.5], atol=1e-6)


@pytest.mark.parametrize(
    ("hfov_deg", "kind", "message"),
    [(140, None, "--lens"), (180, "pinhole", "170"), (1.2, None, "degrees"), (math.nan, None, "nan"), (70, "x", "'x'")],
)
def test_invalid_field_of_view_is_rejected(hfov_deg, kind, message):
    with pytest.raises(InputError, match=message):
        Camera.from_fov(hfov_deg, kind)


def test_a_lens_scales_as_opencv_resizes():
    lens, image = Lens(640, 480, 500, 510, 300, 250, distortion=(-0.2, 0.05)), np.zeros((480, 640), np.float32)
    image[100:104, 520:524] = 1
    y, x = np.argwhere(cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA)).mean(axis=0)
    np.testing.assert_allclose(Camera(lens).for_size(160, 120).rays([x, y]), lens.rays([521.5, 101.5]), atol=1e-9)
    with pytest.raises(InputError, match="640x480.*1280x720"):
        Camera(lens).for_size(1280, 720)


@pytest.mark.parametrize(
    ("mount", "axis", "image_right"),
    [
        (Mount(), (1, 0, 0), (0, 1, 0)),
        (Mount(roll_deg=90), (1, 0, 0), (0, 0, 1)),
        (Mount(pitch_deg=90), (0, 0, -1), (0, 1, 0)),
        (Mount(yaw_deg=90), (0, 1, 0), (-1, 0, 0)),
        (Mount(90, -30, 90), (0, math.sqrt(0.75), 0.5), (0, -0.5, math.sqrt(0.75))),
    ],
)
def test_the_mount_in_forward_right_down_axes(mount, axis, image_right):
    np.testing.assert_allclose(mount.body_from_optical.T[[2, 0]], [axis, image_right], atol=1e-12)


def test_mount_rejects_nan():
    with pytest.raises(InputError, match="pitch_deg"):
        Mount(pitch_deg=math.nan)
