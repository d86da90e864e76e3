"""Rendered frames against analytic ground truth. The lens is a 90° pinhole with f = 80 px."""

import math

import cv2
import numpy as np
import pytest

from tracker import Camera, Mount
from tracker.simulator.flight import AnalogChannel, Flight, Landscape

LENS = Camera.from_fov(90).for_size(160, 120)


@pytest.fixture(scope="module")
def render_flight(tmp_path_factory):
    """Flights under a white sky over black ground."""
    path = tmp_path_factory.mktemp("world") / "panorama.png"
    cv2.imwrite(str(path), np.repeat(np.uint8([255, 0]), 360)[:, None].repeat(1440, axis=1))

    def render_flight(manoeuvre, seconds=0.01, **options):
        attitude = manoeuvre if not isinstance(manoeuvre, tuple) else lambda _: manoeuvre
        return list(Flight(attitude, seconds, **{"landscape": Landscape(panorama=path), "lens": LENS} | options))

    return render_flight


def measure_horizon_offset(image):
    """The offset of the upright horizon below the image centre, in pixels, for each column."""
    return image[..., 1].sum(axis=0) / 255 - len(image) / 2


def measure_slope(image):
    return np.polyfit(np.arange(160), measure_horizon_offset(image), 1)[0]


def test_positive_pitch_lowers_horizon(render_flight):
    (frame,) = render_flight((0, 20))
    assert measure_horizon_offset(frame.image) == pytest.approx(80 * math.tan(math.radians(20)), abs=0.3)
    assert (frame.roll, frame.pitch) == pytest.approx((0, math.radians(20)))
    assert frame.sky_share == pytest.approx((60 + 29.1) / 120, abs=0.01)


def test_positive_roll_raises_right_end(render_flight):
    (frame,) = render_flight((30, 0))
    assert measure_slope(frame.image) == pytest.approx(-math.tan(math.radians(30)), abs=0.003)
    assert frame.down == pytest.approx((0, 0.5, math.sqrt(0.75)))


def test_sky_centroid_matches_roll_over_360_degrees(render_flight):
    y, x = np.mgrid[-59.5:60, -79.5:80]
    for frame in render_flight(lambda time_s: (360 * time_s, 0), seconds=1, fps=12):
        sky = frame.image[..., 1] * (np.hypot(x, y) < 55)
        measured_roll = math.atan2(-(sky * x).sum(), -(sky * y).sum())  # right wing down leaves the sky on the left
        for roll in (measured_roll, frame.roll):
            assert abs(math.remainder(roll - math.tau * frame.time_s, math.tau)) < 0.003


def test_fisheye_is_equidistant_and_curves_horizon(render_flight):
    (frame,) = render_flight((0, 30), lens=Camera.from_fov(160, "fisheye").for_size(160, 120))  # 1° a pixel
    rows = measure_horizon_offset(frame.image)
    assert rows[80] == pytest.approx(30, abs=0.3) and rows[5] < 18


def test_mount_changes_image_but_not_ground_truth(render_flight):
    (frame,) = render_flight((20, 0), mount=Mount(yaw_deg=90))  # looking along the lowered right wing
    assert measure_horizon_offset(frame.image) == pytest.approx(-80 * math.tan(math.radians(20)), abs=0.3)
    assert (frame.roll, frame.pitch) == pytest.approx((math.radians(20), 0))


def test_body_rates_match_gravity_derivative(render_flight):
    assert render_flight(lambda time_s: (40 * time_s, 0))[0].rates == pytest.approx((math.radians(40), 0, 0), abs=0.01)
    frames = render_flight("aerobatics", seconds=9, fps=50, lens=LENS.resize(16, 12))
    down, rates = np.array([frame.down for frame in frames]), np.array([frame.rates for frame in frames])
    np.testing.assert_allclose(np.gradient(down, 1 / 50, axis=0)[1:-1], np.cross(down, rates)[1:-1], atol=0.06)


def test_rolling_shutter_reads_lower_rows_later(render_flight):
    # Row y is read y/120 × 0.1 s late, when the nose has risen a further y/120 rad × 0.5: y = 80 tan(10° + y/240).
    (frame,) = render_flight(lambda time_s: (0, 10 + math.degrees(5 * time_s)), readout_s=0.1)
    assert measure_horizon_offset(frame.image) == pytest.approx(21.7, abs=0.4)
    assert frame.pitch == pytest.approx(math.radians(10))


def test_motion_blur_is_centred_on_ground_truth(render_flight):
    (frame,) = render_flight(lambda time_s: (0, math.degrees(5 * time_s)), exposure_s=0.02)  # 0.1 rad is 8 px
    assert np.count_nonzero((frame.image[:, 80, 1] > 10) & (frame.image[:, 80, 1] < 245)) == pytest.approx(7, abs=1)
    assert measure_horizon_offset(frame.image) == pytest.approx(0, abs=0.3)


def test_vibration_changes_image_but_not_ground_truth(render_flight):
    frames = render_flight("level", seconds=1, vibration_deg=2)
    assert np.degrees(np.abs([measure_slope(frame.image) for frame in frames]).max()) == pytest.approx(2, abs=0.2)
    assert {frame.roll for frame in frames} == {0}


def test_overlays_are_static_and_link_noise_varies_deterministically(render_flight):
    first, second = render_flight("level", seconds=2, fps=1, airframe=True, text=True)
    assert np.array_equal(first.image, second.image) and (first.sky == 128).any()
    noisy = [
        [frame.image for frame in render_flight("level", seconds=2, fps=1, link=AnalogChannel.from_strength())]
        for _ in range(2)
    ]
    assert np.array_equal(*noisy) and not np.array_equal(*noisy[0])


def measure_skyline(frame):
    return (frame.sky / 255).sum(axis=0) - 60


@pytest.mark.parametrize("scenery", ["desert", "sea"])
def test_flat_skyline_matches_ground_truth_horizon(render_flight, scenery):
    (frame,) = render_flight((20, 10), landscape=Landscape(scenery, hills_m=0))
    roll, pitch = np.radians([20, 10])
    assert measure_skyline(frame) == pytest.approx(
        80 * np.tan(pitch) / np.cos(roll) - np.arange(-79.5, 80) * np.tan(roll), abs=1
    )


def test_hills_raise_skyline_and_haze_reduces_contrast(render_flight):
    clear, hazy = (
        render_flight("level", landscape=Landscape("desert", hills_m=1500, visibility_km=km))[0] for km in (100, 2)
    )
    assert measure_skyline(clear).min() < -2 and measure_skyline(clear).max() < 1
    contrast = [abs(frame.image[45:50, :, 0].mean() - frame.image[61:64, :, 0].mean()) for frame in (clear, hazy)]
    assert contrast[1] < contrast[0] / 2
