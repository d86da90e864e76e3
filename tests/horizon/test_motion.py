"""Image motion through the public tracker: coasting, rates, gyro faults and the consistency checks."""

import functools
import itertools
import math
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.horizon.scenes import FIELDS, SIZE, compute_error_deg, render_scene
from tracker import Camera, HorizonTracker, InputError
from tracker.drawing import draw_overlay
from tracker.horizon.detect.candidate_generator import NO_PREDICTION
from tracker.horizon.detect.detector import Detector
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.motion.freeze import FreezeDetector
from tracker.horizon.motion.sync import SyncMonitor
from tracker.horizon.projection import SIDE
from tracker.horizon.tracking.track_manager import TrackManager
from tracker.simulator.flight import Flight
from tracker.video.files import read_video

CLIPS = Path(__file__).parents[2] / "replay_videos"
FPS = 30
WIDTH, HEIGHT = SIZE
scene = functools.cache(render_scene)
NOISE = np.random.default_rng(0).normal(0, 2, (7, HEIGHT, WIDTH, 1)).astype(np.float32)
CLOUD = np.full((HEIGHT, WIDTH, 3), 190, np.uint8)


def get_attitude(index):
    """S-turns with a period of 2 s, in degrees."""
    phase = math.tau * (index % 60) / 60
    return 15 * math.sin(phase), 6 * math.sin(phase + 1)


def get_rates(index):
    """Body rates in rad/s, at a constant heading."""
    phase, roll = math.tau * index / 60, math.radians(get_attitude(index)[0])
    roll_rate, pitch_rate = np.radians([15 * math.cos(phase), 6 * math.cos(phase + 1)]) * math.pi
    return np.array([roll_rate, pitch_rate * math.cos(roll), -pitch_rate * math.sin(roll)])


def render_turns(count):
    return [scene(*get_attitude(index)) for index in range(count)]


def add_noise(frame, index, gain=1):
    return np.clip(frame + gain * np.roll(NOISE[index % len(NOISE)], 41 * index, axis=0), 0, 255).astype(np.uint8)


def track_frames(frames, rates=lambda index: None, camera=None, **options):
    tracker = HorizonTracker(camera or Camera.from_fov(70), **options)
    return [tracker.update(frame, index / FPS, rates(index)) for index, frame in enumerate(frames)], tracker


def count_wrong_fixes(fixes):
    return sum(fix.valid and compute_error_deg(fix, *get_attitude(index)) > 10 for index, fix in enumerate(fixes))


@pytest.mark.parametrize("fisheye", [False, True])
def test_motion_carries_the_attitude_through_a_dive(fisheye):
    attitudes = [(index, -75 * math.sin(math.pi * index / 100) ** 2) for index in range(70)]
    hfov_deg = 100 if fisheye else 70
    frames = [render_scene(*attitude, hfov_deg=hfov_deg, fisheye=fisheye) for attitude in attitudes]
    fixes, _ = track_frames(frames, camera=Camera.from_fov(hfov_deg, "fisheye" if fisheye else None))
    assert {(fix.status, fix.propagation) for fix in fixes[42:58]} == {("coasting", "motion")}
    assert max(compute_error_deg(fix, *attitude) for fix, attitude in zip(fixes, attitudes, strict=True)) < 1


def test_frames_lost_without_a_gap_in_time_do_not_end_the_track():
    with read_video(CLIPS / "farmland.mp4") as video:
        frames = [cv2.resize(frame.image, SIZE) for frame in itertools.islice(video, 45)]
    expected, _ = track_frames(frames)
    fixes, _ = track_frames(frames[:20] + frames[35:])
    for fix, expected_fix in zip(fixes[21:], expected[36:], strict=True):
        assert fix.valid and math.dist(fix.down, expected_fix.down) < math.radians(1)


@pytest.mark.parametrize("attitude", [(40, 5), (30, -60)], ids=["horizon", "ground_only"])
def test_attitude_is_not_carried_across_a_cut(attitude):
    attitudes = [*map(get_attitude, range(20)), *((attitude[0] + index, attitude[1]) for index in range(6))]
    fixes, _ = track_frames([scene(*attitude) for attitude in attitudes])
    first = 20 + (attitude[1] < -30)  # without a line, only the next frame tells a cut from a corrupt frame
    for fix, expected in zip(fixes[first:], attitudes[first:], strict=True):
        assert fix.down is None or compute_error_deg(fix, *expected) < 1
    assert fixes[-1].valid == (attitude[1] > -30)


def test_two_frames_of_another_video_give_no_fix():
    frames = render_turns(30)
    frames[20:22] = scene(50, 0), scene(55, 0)
    fixes, _ = track_frames(frames)
    assert count_wrong_fixes(fixes) == 0 and fixes[-1].valid


def test_corrupt_frame_is_no_cut():
    frames = [scene(index, -2.5 * index) for index in range(25)]
    frames[20] = frames[20][::-1, ::-1]
    fixes, _ = track_frames(frames)
    assert fixes[-1].propagation == "motion" and compute_error_deg(fixes[-1], 24, -60) < 1


def test_motion_follows_an_abrupt_manoeuvre_at_three_frames_a_second():
    attitudes = [(0, -20), (0, -21), (0, -34), (10, -40)]
    tracker = HorizonTracker(Camera.from_fov(70))
    fixes = [tracker.update(scene(*attitude), index / 3) for index, attitude in enumerate(attitudes)]
    for fix, attitude in zip(fixes[2:], attitudes[2:], strict=True):
        assert fix.propagation == "motion" and compute_error_deg(fix, *attitude) < 1


def test_all_three_rates_come_from_the_image():
    fixes, _ = track_frames(render_turns(60))
    errors = [fix.rates - get_rates(index) for index, fix in enumerate(fixes) if index > 3]
    assert np.degrees(np.sqrt(np.mean(np.square(errors), axis=0))).max() < 1.5


def test_low_flight_is_not_taken_for_a_pitch_rate_while_the_track_starts():
    flight = Flight("level", seconds=0.3, height_m=5, lens=Camera.from_fov(70).for_size(*SIZE))
    frames = list(flight)
    fixes, _ = track_frames([CLOUD, *(frame.image for frame in frames)], min_confidence=0.4)  # trees hide much
    errors = [math.dist(fix.rates, frame.rates) for fix, frame in zip(fixes[1:], frames, strict=True) if fix.rates]
    assert len(errors) >= 4 and math.degrees(max(errors)) < 5


def test_biased_gyro_carries_the_attitude_through_cloud():
    bias = np.radians([1, -1, 1])
    fixes, _ = track_frames(render_turns(120) + [CLOUD] * 120, lambda index: get_rates(index) + bias)
    assert np.degrees(fixes[119].gyro_bias) == pytest.approx([1, -1, 1], abs=0.2)
    assert (fixes[-1].status, fixes[-1].propagation) == ("coasting", "gyro")
    assert compute_error_deg(fixes[-1], *get_attitude(239)) < 1


@pytest.mark.parametrize(
    "rates",
    [
        lambda index: get_rates(index) * (1, -1, -1),
        lambda index: get_rates(index - 5),
        lambda index: (0, 0, 0),
        lambda index: get_rates(min(index, 65)),
    ],
    ids=["wrong sign", "delayed", "zero", "stuck in the cloud"],
)
def test_faulty_gyro_does_not_carry_the_attitude(rates):
    fixes, _ = track_frames(render_turns(60) + [CLOUD] * 30, rates)
    assert all(fix.valid for fix in fixes[:60]) and fixes[-1].status == "no_horizon"
    for index, fix in enumerate(fixes):
        if fix.down:
            sigma_deg = math.degrees(math.hypot(fix.roll_sigma, fix.pitch_sigma))
            assert compute_error_deg(fix, *get_attitude(index)) < 0.5 + 3 * sigma_deg


def test_gyro_does_not_affect_the_measured_attitude():
    frames = render_turns(20)
    plain, faulty = (track_frames(frames, rates)[0] for rates in (lambda _: None, lambda index: -get_rates(index)))
    for first, second in zip(plain, faulty, strict=True):
        assert (first.measured_roll, first.measured_pitch) == pytest.approx(
            (second.measured_roll, second.measured_pitch), abs=0.002
        )


def test_text_over_cloud_does_not_carry_the_attitude():
    text = cv2.putText(CLOUD.copy(), "NO SIGNAL", (40, 130), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
    fixes, _ = track_frames(render_turns(20) + [add_noise(text, index) for index in range(20)])
    assert all(fix.roll is None for fix in fixes[28:])


def test_obstruction_is_masked_and_released():
    covered = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.fillPoly(covered, [np.array([(0, 170), (WIDTH, 215), (WIDTH, HEIGHT), (0, HEIGHT)])], 1)
    frames = render_turns(150)
    frames[:90] = [np.where(covered[..., None], np.uint8(200), frame) for frame in frames[:90]]
    fixes, tracker = track_frames(frames[:90])
    layers = tracker.layers()
    masked = cv2.resize(layers.masked.astype(np.uint8), SIZE, interpolation=cv2.INTER_NEAREST)
    assert masked[covered == 1].mean() > 0.95 and not masked[:140].any() and count_wrong_fixes(fixes) == 0
    assert draw_overlay(frames[89], fixes[-1], layers, show=["horizon"])[-5, 5].tolist() == [130, 120, 215]
    for index in range(90, 150):
        tracker.update(frames[index], index / FPS)
    assert tracker.get_masked_regions().mean() < 0.01


def test_horizon_painted_on_the_lens_is_rejected():
    """The band is a real horizon to the detector, and only its stillness gives it away."""
    frames = [scene(index, -60).copy() for index in range(30)]
    for frame in frames:
        frame[:80] = scene(0, -14)[:80]
    fixes, _ = track_frames(frames)
    assert fixes[0].valid and not any(fix.valid for fix in fixes[12:])


def invert_lines(monkeypatch):
    detect = Detector.detect

    def detect_inverted(self, frame, model, priors, prediction, pass_count):
        line = detect(self, frame, model, priors, NO_PREDICTION, pass_count)
        return line and line._replace(gravity=tuple(-component for component in line.gravity))

    monkeypatch.setattr(Detector, "detect", detect_inverted)


@functools.cache
def render_low_flight():
    return [
        frame.image for frame in Flight("level", seconds=0.7, height_m=40, lens=Camera.from_fov(70).for_size(*SIZE))
    ]


def test_parallax_in_the_sky_deletes_an_inverted_track(monkeypatch):
    assert all(fix.valid for fix in track_frames(render_low_flight())[0])
    invert_lines(monkeypatch)
    fixes, _ = track_frames(render_low_flight())
    assert fixes[0].valid and {(fix.roll, fix.reason) for fix in fixes[8:]} == {(None, "the sky is on the wrong side")}


def test_inverted_line_starts_no_track_in_moving_video(monkeypatch):
    invert_lines(monkeypatch)
    tracker, frames = HorizonTracker(Camera.from_fov(70)), render_low_flight()
    with monkeypatch.context() as patch:
        patch.setattr(Detector, "detect", lambda *arguments: None)
        tracker.update(frames[0], 0.0)
    assert all(tracker.update(frame, index / FPS).roll is None for index, frame in enumerate(frames[1:], 1))


@pytest.mark.parametrize(("speed", "is_rejected"), [(0.05, False), (0.5, True)])
def test_clouds_that_pass_over_smooth_water_are_not_taken_for_ground(speed, is_rejected, monkeypatch):
    """`speed` is in cloud-base heights per second. The faster is a flight at 40 m, seen upside down."""
    monkeypatch.setattr(Detector, "detect", lambda *_: Measurement((0.0, 1.0, 0.0), (0.0, 0.0, 1.0), 0.01, 0.01, 9.0))
    focal, texture = WIDTH / 2 / math.tan(math.radians(35)), cv2.GaussianBlur(FIELDS, (0, 0), 2)
    right, up = np.meshgrid(np.arange(WIDTH) - (WIDTH - 1) / 2, (HEIGHT - 1) / 2 - np.arange(HEIGHT // 2))
    frames = [CLOUD.copy() for _ in range(20)]
    for index, frame in enumerate(frames):
        u, v = (np.float32(40 * position % 511) for position in (right / up, focal / up + speed * index / FPS))
        frame[: HEIGHT // 2] = cv2.remap(texture, u, v, cv2.INTER_LINEAR)
    fixes, _ = track_frames(frames)
    assert [fix.valid for fix in fixes[16:]] == [not is_rejected] * 4


def roll_vertically(frame, index):
    return np.roll(np.vstack([frame[:-12], np.full_like(frame[-12:], 10)]), 2 * index, axis=0)


def tear_rows(frame, _):
    return np.array([np.roll(row, y // 2, axis=0) for y, row in enumerate(frame)])


@pytest.mark.parametrize("alter", [roll_vertically, tear_rows, lambda frame, index: np.roll(frame, 3 * index, axis=1)])
def test_loss_of_sync_is_reported_until_it_returns(alter):
    frames = render_turns(120)
    frames[10:60] = [alter(frame, index) for index, frame in enumerate(frames[10:60])]
    fixes, _ = track_frames(frames)
    assert {(fix.status, fix.reason) for fix in fixes[25:60]} == {("no_video", "video sync is lost")}
    assert count_wrong_fixes(fixes) == 0 and fixes[-1].valid


def test_freeze_behind_a_noisy_link_is_reported_even_with_a_gyro():
    frames = render_turns(70)
    frames[30:60] = [frames[29]] * 30
    fixes, _ = track_frames([add_noise(frame, index, 2) for index, frame in enumerate(frames)], get_rates)
    assert {(fix.status, fix.reason, fix.roll) for fix in fixes[31:60]} == {("no_video", "the video is frozen", None)}
    assert fixes[-1].valid


@pytest.mark.parametrize(
    ("speeds_deg", "moving_count", "is_frozen"),
    [((30, 30, 30), 0, True), ((80, 60, 30), 0, True), ((18, 11, 4), 0, False), ((30, 30, 30), 30, False)],
    ids=["steady", "slowing", "coming to rest", "the fit misses patches that move"],
)
def test_stop_is_a_freeze_only_if_it_is_abrupt_and_no_patch_moves(speeds_deg, moving_count, is_frozen):
    detector, covariance = FreezeDetector(), np.eye(6)
    for index, speed in enumerate(np.radians(speeds_deg)):
        detector.is_repeat(Motion((speed / FPS, 0, 0), (0, 0, 0), covariance, 0, 70, 2e3, 60), 1 / FPS, index / FPS)
    stop = Motion((0, 0, 0), (0, 0, 0.01), covariance, 0, 70, 5.0, moving_count)  # with a stale translation
    assert detector.is_repeat(stop, 1 / FPS, 3 / FPS) == is_frozen


@pytest.mark.parametrize("bar_weight", [0, 1])
def test_masked_bars_that_continue_each_other_are_no_loss_of_sync(bar_weight):
    """Subtracting interference leaves its pattern in a letterbox's bars, where it may wrap around."""
    y, x = np.mgrid[:SIDE, :SIDE]
    luma, weight = np.float32(5 * np.sin(0.27 * x + math.tau * 7 * y / SIDE)), np.ones((SIDE, SIDE), np.float32)
    weight[:16] = weight[-16:] = bar_weight
    assert SyncMonitor().is_sync_lost(luma, weight, np.ones_like(weight), 1 / FPS) == bar_weight


def test_text_that_is_not_yet_masked_does_not_slow_the_rates():
    frames = [scene(0.3 * index, 0).copy() for index in range(8)]
    for frame in frames[3:]:
        frame[140:] //= 3
        for row in range(150, HEIGHT, 20):
            cv2.putText(frame, "SAVE > EXIT > OSD", (70, row), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1)
    fixes, _ = track_frames(frames)
    assert np.degrees(np.mean([fix.rates[0] for fix in fixes[4:]])) == pytest.approx(9, abs=1)


def test_aircraft_that_comes_to_rest_is_not_frozen():
    rolls = [10 * math.cos(math.pi * min(index, 20) / 20) for index in range(60)]
    fixes, tracker = track_frames([add_noise(scene(roll, 0), index) for index, roll in enumerate(rolls)])
    assert all(fix.valid for fix in fixes) and not tracker.get_masked_regions().any()


def test_one_repeated_frame_is_no_fault():
    frames = render_turns(20)
    frames[10] = frames[9]
    assert all(fix.valid for fix in track_frames(frames)[0])


@pytest.mark.parametrize("hfov_deg", [55, 70, 88])
def test_contradicted_lens_is_reported_and_widens_the_sigma(hfov_deg):
    """The bundled clip was rendered through 70°."""
    with read_video(CLIPS / "farmland.mp4") as video:
        fixes, _ = track_frames(
            (frame.image for frame in itertools.islice(video, 150)), camera=Camera.from_fov(hfov_deg)
        )
    if hfov_deg == 70:
        assert all(fix.suggested_hfov is None for fix in fixes)
    else:
        assert math.degrees(fixes[-1].suggested_hfov) == pytest.approx(70, abs=5)
    pitches = np.radians(np.genfromtxt(CLIPS / "farmland.csv", delimiter=",", names=True)["pitch_deg"])
    assert (
        np.mean([abs(fix.pitch - pitch) < 2 * fix.pitch_sigma for fix, pitch in zip(fixes, pitches, strict=False)])
        > 0.85
    )


def test_rolling_shutter_in_a_fast_roll_does_not_contradict_the_lens():
    lens = Camera.from_fov(60).for_size(*SIZE)
    flight = Flight(lambda time_s: (170 * time_s, 0), seconds=1.5, lens=lens, readout_s=0.02)
    _, tracker = track_frames((frame.image for frame in flight), camera=Camera.from_fov(60))
    assert tracker._analyzer.lens_check.relative_error == 0


def test_gyro_is_not_blamed_for_a_jump_of_the_line_in_a_frame_without_motion():
    manager, motion = TrackManager(), Motion((0, 0, 0), (0, 0, 0), 1e-7 * np.eye(6), 3e-7, 60, 5.0)
    for index in range(30):
        roll = math.radians(4 * (index >= 20))
        manager.predict_tracks(index / FPS, None if index == 20 else motion, (0.0, 0.0, 0.0), 0.0)
        manager.associate_measurement(
            Measurement((math.sin(roll), math.cos(roll), 0.0), (0.0, 0.0, 1.0), 0.02, 0.02, 9.0)
        )
        manager.end_frame()
        assert manager.gyro.is_trusted


def test_mask_of_another_aspect_ratio_is_rejected():
    with pytest.raises(InputError, match=r"240x320.* 0\.75.*320x240, 1\.33"):
        HorizonTracker(mask=np.full((320, 240), 255, np.uint8)).update(scene(), 0.0)
