import dataclasses
import math

import cv2
import numpy as np
import pytest

from tests.horizon.scenes import SIZE, compute_error_deg, render_scene
from tracker import Camera, HorizonTracker, InputError, Mount

LENS = Camera.from_fov(70)


@pytest.fixture(scope="module")
def detect():
    return HorizonTracker(LENS).detect


def test_nose_up_puts_the_horizon_below_the_centre(detect):
    frame = np.roll(render_scene(), 40, axis=0)
    frame[:40] = frame[40]
    fix = detect(frame)
    focal = 160 / math.tan(math.radians(35))
    assert math.degrees(fix.pitch) == pytest.approx(math.degrees(math.atan(40 / focal)), abs=0.2)
    assert fix.line == pytest.approx((-0.5, 159.5, 319.5, 159.5), abs=0.8)


def test_right_bank_raises_the_right_end(detect):
    anticlockwise = cv2.getRotationMatrix2D((239.5, 179.5), 20, 1)
    fix = detect(cv2.warpAffine(render_scene(size=(480, 360)), anticlockwise, (480, 360))[60:300, 80:400])
    x1, y1, x2, y2 = fix.line
    assert x1 < x2 and y2 < y1
    assert math.degrees(fix.roll) == pytest.approx(20, abs=0.3)


@pytest.mark.parametrize(("fisheye", "hfov_deg"), [(False, 70), (True, 140)])
def test_every_roll_angle(fisheye, hfov_deg):
    tracker = HorizonTracker(Camera.from_fov(hfov_deg, "fisheye" if fisheye else "pinhole"))
    for roll in range(-180, 180, 15):
        pitch = hfov_deg / 5 * math.sin(roll)
        fix = tracker.detect(render_scene(roll, pitch, hfov_deg=hfov_deg, fisheye=fisheye))
        assert fix.valid, (roll, fix.reason)
        assert compute_error_deg(fix, roll, pitch) < hfov_deg / 150
        assert abs(math.remainder(math.degrees(fix.roll) - roll, 360)) < 0.6


def test_the_line_moves_by_fractions_of_a_pixel(detect):
    focal = 160 / math.tan(math.radians(35))
    offsets = np.arange(0, 3, 0.25)
    measured = [detect(render_scene(7, math.degrees(math.atan(offset / focal)))).pitch * focal for offset in offsets]
    assert np.std(measured - offsets) < 0.25


@pytest.mark.parametrize("size", [(160, 120), (333, 251), (240, 320), (1280, 720)])
def test_any_size_in_colour_or_grey(detect, size):
    frame = render_scene(-25, 5, size=size)
    for image in (frame, frame[..., 0], frame[..., :1]):
        assert compute_error_deg(detect(image), -25, 5) < 0.8


def test_memory_layout_does_not_change_the_fix(detect):
    frame = render_scene(10, 3)
    read_only = np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape)
    assert detect(frame) == detect(read_only) == detect(np.asfortranarray(frame))
    assert frame.flags.writeable


def test_without_a_lens_there_is_no_pitch():
    fix = HorizonTracker().detect(render_scene(30, 8, hfov_deg=50))
    assert math.degrees(fix.roll) == pytest.approx(30, abs=0.3)
    assert fix.line and fix.roll_sigma
    assert fix.pitch is fix.pitch_sigma is fix.down is fix.measured_pitch is None


def test_a_skyline_that_bends_more_than_the_lens_explains_is_not_precise():
    for pitch in (-30, -20, 20, 30):
        frame = render_scene(10, pitch, hfov_deg=140, fisheye=True)
        right = HorizonTracker(Camera.from_fov(140, "fisheye")).detect(frame)
        wrong = HorizonTracker(Camera.from_fov(140, "pinhole")).detect(frame)
        assert not wrong.valid or wrong.pitch_sigma > 3 * right.pitch_sigma


@pytest.mark.parametrize(
    ("mount", "camera", "aircraft"),
    [
        (Mount(pitch_deg=-15), (0, -10), (0, 5)),
        (Mount(roll_deg=180), (-170, 4), (10, 4)),
        (Mount(yaw_deg=90), (0, -12), (12, 0)),  # looking along a lowered right wing
        (Mount(yaw_deg=180), (-20, -6), (20, 6)),
    ],
)
def test_mounts(mount, camera, aircraft):
    assert compute_error_deg(HorizonTracker(LENS, mount=mount).detect(render_scene(*camera)), *aircraft) < 0.4


def test_altitude_compensates_for_horizon_dip():
    frame = render_scene(15, 4, dip_deg=1.64)  # 1.76' times the root of 3,100 m, as navigators have it
    assert compute_error_deg(HorizonTracker(LENS).detect(frame), 15, 4) > 1.3
    fix = HorizonTracker(LENS, altitude_m=3100).detect(frame)
    assert compute_error_deg(fix, 15, 4) < 0.35
    assert fix.line == pytest.approx(HorizonTracker(LENS).detect(frame).line, abs=1.5)


@pytest.mark.parametrize(("sky", "ground"), [((255, 0, 0), (0, 128, 0)), ((200, 200, 200), (70, 70, 70))])
@pytest.mark.parametrize("roll_deg", [0, 30, 90, -135, 180])
def test_two_colour_card_has_the_correct_polarity(detect, sky, ground, roll_deg):
    down, right = np.mgrid[-119.5:120, -159.5:160]
    below = down * math.cos(math.radians(roll_deg)) + right * math.sin(math.radians(roll_deg)) > 0
    fix = detect(np.uint8(np.where(below[..., None], ground, sky)))
    is_ambiguous = sky[0] == sky[1] and roll_deg == 90  # two upright grey bars are also a test card
    assert (is_ambiguous and not fix.valid) or compute_error_deg(fix, roll_deg, 0) < 1


def test_a_mask_hides_a_false_horizon(tmp_path):
    frame, mask = render_scene(20, 0), np.full(SIZE[::-1], 255, np.uint8)
    frame[:, 140:], mask[:, 138:] = render_scene(-30, -8)[:, 140:], 0
    cv2.imwrite(str(tmp_path / "mask.png"), cv2.resize(mask, (640, 480)))
    for mask_argument in (mask, mask > 0, tmp_path / "mask.png"):
        assert compute_error_deg(HorizonTracker(LENS, mask=mask_argument).detect(frame), 20, 0) < 1


@pytest.mark.parametrize("colour", [0, 128, 255, (235, 180, 130)])
@pytest.mark.parametrize("bars", [np.r_[:30, -30:0], (slice(None), np.r_[:40, -40:0])], ids=["letterbox", "pillarbox"])
def test_bars_are_no_horizon(detect, bars, colour):
    sky, ground, both = render_scene(0, 50), render_scene(0, -50), render_scene(12, 0)
    for frame in (sky, ground, both):
        frame[bars] = colour
    assert not detect(sky).valid and not detect(ground).valid
    assert compute_error_deg(detect(both), 12, 0) < 0.5


@pytest.mark.parametrize("grey", [60, 200, 255])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_a_caption_bar_is_no_horizon(detect, grey, quarter_turns):
    sky, ground, both = render_scene(0, 50), render_scene(0, -50), render_scene(12, 0)
    for frame in (sky, ground, both):
        side = np.rot90(frame, quarter_turns)
        side[:33] = grey
        side[:33] = cv2.putText(side[:33].copy(), "12.4V  ALT 80m", (10, 22), 0, 0.6, (0, 0, 0), 1)
    assert not detect(sky).valid and not detect(ground).valid
    assert compute_error_deg(detect(both), 12, 0) < 0.5


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (np.zeros((240, 320, 3), np.uint8), "black"),
        (np.full((240, 320, 3), 255, np.uint8), "white"),
        (np.full((240, 320, 3), (255, 0, 0), np.uint8), "flat"),
        (np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8), "noise"),
        (np.random.default_rng(1).integers(256, size=(240, 320), dtype=np.uint8), "noise"),
        (render_scene(30, 60), "no "),
        (render_scene(30, -70), "no "),
    ],
)
def test_frames_without_a_horizon_get_a_reason(detect, frame, reason):
    fix = detect(frame)
    assert (fix.status, fix.valid, fix.roll, fix.line) == ("no_horizon", False, None, None)
    assert reason in fix.reason


def test_random_frames_never_give_a_number_that_is_not_finite():
    rng = np.random.default_rng(2)
    tracker = HorizonTracker(Camera.from_fov(200, "fisheye"), min_confidence=0)
    for _ in range(15):
        size = rng.integers(32, 400, 2).tolist()
        for _ in range(10):
            blocks = rng.choice(np.uint8([0, 30, 255]), (*rng.integers(1, 9, 2), 3))
            fix = dataclasses.astuple(tracker.detect(cv2.resize(blocks, size, interpolation=cv2.INTER_NEAREST)))
            assert all(np.isfinite(value).all() for value in fix if isinstance(value, float | tuple))


def test_layers_show_the_tree_and_the_sky():
    tracker = HorizonTracker(LENS, leaves=30)
    tracker.detect(render_scene(0, 5))
    layers = tracker.layers()
    x0, y0, x1, y1 = layers.squares.T
    assert len(x0) <= 30 and ((x1 - x0) * (y1 - y0)).sum() == pytest.approx(320 * 240)
    assert layers.sky_probability[:14].mean() > 0.8 and layers.sky_probability[22:].mean() < 0.2
    assert layers.horizon[:, 1] == pytest.approx(139.5, abs=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: HorizonTracker().detect(None), TypeError, "NumPy array"),
        (lambda: HorizonTracker().detect(render_scene() / 255), InputError, "uint8"),
        (lambda: HorizonTracker().detect(np.zeros((90, 90, 4), np.uint8)), InputError, "90, 4"),
        (lambda: HorizonTracker().detect(np.zeros((8, 90), np.uint8)), InputError, "at least 32"),
        (lambda: HorizonTracker().update(render_scene(), math.nan), InputError, "time_s"),
        (lambda: HorizonTracker().update(render_scene(), 0, rates=(1, 2)), InputError, "three"),
        (lambda: HorizonTracker(70), TypeError, "from_fov"),
        (lambda: HorizonTracker(mount=Mount(pitch_deg=10)), InputError, "needs its lens"),
        (lambda: HorizonTracker(altitude_m=-1), InputError, "altitude_m"),
        (lambda: HorizonTracker(mask=np.zeros((9, 9), np.uint8)), InputError, "whole view"),
        (lambda: HorizonTracker(mask=__file__), InputError, "not an image"),
        (lambda: HorizonTracker(model=__file__), InputError, "not a model"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
