import functools
import math

import numpy as np
import pytest

from tests.horizon import scenes
from tests.horizon.scenes import compute_error_deg
from tracker import Camera, HorizonTracker, Mount
from tracker.horizon.detect.detector import Detector
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.tracking.track_manager import TrackManager

FPS = 30
scene = functools.cache(scenes.render_scene)
CLOUD = np.full_like(scene(), 190)


def track_frames(frames, rates=lambda i: None, times=None, **options):
    tracker = HorizonTracker(Camera.from_fov(70), **options)
    return [tracker.update(frame, times[i] if times else i / FPS, rates(i)) for i, frame in enumerate(frames)]


def format_statuses(fixes):
    return "".join(fix.status[0] for fix in fixes)


ROLLS = [0] * 5 + [1.5, 4.5] + list(range(9, 375, 6))  # into 180°/s within three frames, and right round
TRUE_RATES = np.radians(np.gradient(ROLLS) * FPS)


@pytest.mark.parametrize(
    "gyro",
    [
        lambda i: None,
        lambda i: (TRUE_RATES[i], 0, 0),
        lambda i: (0, 0, 0),
        lambda i: (-TRUE_RATES[i], 0, 0),
        lambda i: (TRUE_RATES[i] + 1, -1, 0),
        lambda i: (math.nan, 0, 0),
        lambda i: (TRUE_RATES[i], 0, 0) if i % 7 else None,
    ],
    ids=["none", "true", "stuck", "reversed", "biased", "nan", "patchy"],
)
def test_fast_roll_has_no_lag_with_any_gyro_fault(gyro):
    fixes = track_frames([scene(roll, 0) for roll in ROLLS], gyro)
    assert format_statuses(fixes).count("t") >= len(ROLLS) - 2
    assert max(compute_error_deg(fix, roll, 0) for fix, roll in zip(fixes, ROLLS, strict=True) if fix.valid) < 0.6
    assert np.degrees(np.median([fix.rates[0] for fix in fixes[12:]])) == pytest.approx(180, abs=4)


def test_rates_use_the_timestamps_and_the_mount():
    times = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.06, 16)).tolist()
    frames = [scene(180, -10 + 25 * time) for time in times]
    fixes = track_frames(frames, times=times, mount=Mount(roll_deg=180))
    assert np.degrees(np.mean([fix.rates for fix in fixes[4:]], axis=0)) == pytest.approx([0, 25, 0], abs=3)
    assert fixes[0].rates is None


@pytest.mark.parametrize("glitch", [(25, 0), (180, 0), (0, 15)])
def test_single_outlier_is_rejected(glitch):
    fixes = track_frames([scene(0, 0)] * 5 + [scene(*glitch)] + [scene(0, 0)] * 2)
    assert format_statuses(fixes) == "tttttctt"
    assert compute_error_deg(fixes[5], 0, 0) < 0.5 and "jumped" in fixes[5].reason


def test_consistent_frames_overrule_a_wrong_first_lock():
    fixes = track_frames([scene(180, 0)] * 5 + [scene(10, 0)] * 5)
    assert format_statuses(fixes) == "tttttcnttt"
    assert compute_error_deg(fixes[7], 10, 0) < 0.5


def associate_measurements(measurements, fps=FPS):
    """For each level line, given as its sigma and log odds: the track's sigma, or None."""
    manager = TrackManager()
    for i, (sigma, log_odds, *gravity) in enumerate(measurements):
        manager.predict_tracks(i / fps, None, None, 0.0)
        reason = manager.associate_measurement(
            Measurement(tuple(gravity) or (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), sigma, sigma, log_odds)
        )
        manager.end_frame()
        yield None if reason else manager.track.tilt_sigma


@pytest.mark.parametrize(("fps", "step_deg", "count"), [(30, 2, 3), (3, 0, 3), (3, 2, 2), (2, 2, 2)])
def test_weak_lines_start_a_track_after_three_frames_or_two_distinct_ones_at_a_low_rate(fps, step_deg, count):
    rolls = np.radians(step_deg * np.arange(4))
    sigmas = associate_measurements([(0.01, 1.5, math.sin(roll), math.cos(roll), 0.0) for roll in rolls], fps)
    assert [sigma is not None for sigma in sigmas] == [False] * (count - 1) + [True] * (5 - count)


def test_distant_weak_line_does_not_confirm_a_track_whose_rates_are_unknown():
    lines = [(0.04, 1.5, math.sin(roll), math.cos(roll), 0.0) for roll in np.radians([0, 12, 24])]
    assert list(associate_measurements(lines)) == [None] * 3


@pytest.mark.parametrize(("log_odds", "is_replaced"), [(1.0, False), (9.0, True)])
def test_inverted_line_replaces_only_a_less_confident_track(log_odds, is_replaced):
    sigmas = list(associate_measurements([(0.01, 4.0)] * 20 + [(0.01, log_odds, 0.0, -1.0, 0.0)] * 4))
    assert (sigmas[-1] is not None) == is_replaced


@pytest.mark.parametrize(("log_odds", "roll_deg", "is_joined"), [(1.5, 8, False), (1.5, 3, True), (9.0, 8, True)])
def test_low_confidence_line_joins_a_blind_track_only_near_its_prediction(log_odds, roll_deg, is_joined):
    level, roll = Measurement((0.0, 1.0, 0.0), (0.0, 0.0, 1.0), 0.04, 0.04, 9.0), math.radians(roll_deg)
    manager = TrackManager()
    for index in range(15):
        manager.predict_tracks(index / FPS, None, None, 0.0)
        if index < 10:
            manager.associate_measurement(level)
        manager.end_frame()
    manager.predict_tracks(15 / FPS, None, None, 0.0)
    line = level._replace(gravity=(math.sin(roll), math.cos(roll), 0.0), log_odds=log_odds)
    assert (manager.associate_measurement(line) is None) == is_joined


def test_lines_overrule_image_motion_that_is_wrong():
    """The image seems still, as behind an on-screen menu, while the horizon rolls at 45°/s."""
    manager, still = TrackManager(), Motion((0, 0, 0), (0, 0, 0), 1e-7 * np.eye(6), 3e-7, 60, 5.0)
    for index in range(40):
        roll = math.radians(1.5 * max(index - 20, 0))
        line = Measurement((math.sin(roll), math.cos(roll), 0.0), (0.0, 0.0, 1.0), 0.02, 0.02, 4.0)
        manager.predict_tracks(index / FPS, still, None, 0.0)
        assert manager.associate_measurement(line) is None
        manager.end_frame()
        assert math.degrees(math.dist(manager.track.gravity, line.gravity)) < 4


@pytest.mark.parametrize(("fps", "is_found"), [(3, True), (30, False)])
def test_weak_line_is_sought_again_from_the_last_one_at_a_low_frame_rate(fps, is_found, monkeypatch):
    """The fake detector is confident only when it starts from the last line, which the prediction overshoots."""
    lines = [(math.sin(roll), math.cos(roll), 0.0) for roll in np.radians([0, 1.5, 1.5])]

    def detect(self, frame, model, priors, prediction, pass_count):
        is_confident = len(fixes) < 2 or prediction == lines[1]
        return Measurement(lines[len(fixes)], (0.0, 0.0, 1.0), 0.01, 0.01, 9.0 if is_confident else -3.0)

    monkeypatch.setattr(Detector, "detect", detect)
    tracker, fixes = HorizonTracker(Camera.from_fov(70)), []
    for index in range(3):
        fixes.append(tracker.update(scene(1.5 * min(index, 1), 0), index / fps))
    assert fixes[-1].valid == is_found


def test_one_frame_does_not_restart_a_track():
    assert format_statuses(track_frames([CLOUD, scene(20, 0), CLOUD] + [CLOUD] * 8 + [scene()] * 2)) == "n" * 12 + "t"


def test_hills_widen_the_sigmas_until_the_skyline_is_flat_again():
    flat, hills = (0.003, 9), (0.03, 9)
    sigmas = list(associate_measurements([flat] * 30 + [hills] * 90 + [flat] * 600))
    assert sigmas[29] < 0.004 and sigmas[119] > 0.02 and sigmas[135] > 1.5 * sigmas[29] and sigmas[-1] < 0.005


def test_coasting_predicts_with_growing_sigmas_until_timeout():
    fixes = track_frames([scene(2 * i, 0) for i in range(10)] + [CLOUD] * 10 + [scene(-40, 5)] * 2)
    assert format_statuses(fixes) == "t" * 10 + "c" * 6 + "n" * 5 + "t"
    assert all(np.diff([fix.roll_sigma for fix in fixes[9:16]]) > 0)
    for i, fix in enumerate(fixes[10:16], 10):
        assert not fix.valid and fix.reason and fix.measured_roll is None and fix.rates is None
        assert compute_error_deg(fix, 2 * i, 0) < 1.5
    assert fixes[16].roll is None


def test_coasting_follows_the_gyro():
    fixes = track_frames([scene(0, 0)] * 8 + [CLOUD] * 4, lambda i: (0, 1.0 * (i >= 8), 0))
    assert fixes[-1].pitch == pytest.approx(3.5 / FPS, abs=0.01) and fixes[-1].propagation == "gyro"


@pytest.mark.parametrize("time_s", [5.0, -1.0, 2 / FPS])
def test_after_a_gap_or_a_step_back_in_time_the_track_is_deleted(time_s):
    times = [0, 1 / FPS, 2 / FPS, time_s]
    assert format_statuses(track_frames([scene(0, 0)] * 3 + [CLOUD], times=times)) == "tttn"
    assert compute_error_deg(track_frames([scene(0, 0)] * 3 + [scene(90, 0)], times=times)[-1], 90, 0) < 0.5


def test_two_frames_with_nearly_one_time_give_bounded_rates():
    times = [0, 1 / FPS, 2 / FPS, 2 / FPS + 1e-7, 3 / FPS]
    fixes = track_frames([scene(10, 0)] * 3 + [scene(11, 0)] * 2, times=times)
    assert format_statuses(fixes) == "ttttt" and abs(fixes[3].rates[0]) < 1


def test_a_nose_straight_up_is_no_singularity():
    """A sideways camera sees the horizon turn as the aircraft loops."""
    loop = range(60, 124, 4)
    fixes = track_frames([scene(angle, 0) for angle in loop], mount=Mount(yaw_deg=90))
    assert format_statuses(fixes) == "t" * len(loop)
    assert max(compute_error_deg(fix, 0, angle) for fix, angle in zip(fixes, loop, strict=True)) < 0.6


def test_priors_adapt_to_a_colour_cast_and_expire():
    tinted = scene(5, 0).copy()
    tinted[..., 1] = tinted[..., 1] * 0.8
    tracker = HorizonTracker(Camera.from_fov(70))

    def compute_prior_error(time_s):
        tracker.update(tinted, time_s)
        sky = tracker.layers().sky_probability
        return (1 - sky[:12]).mean() + sky[20:].mean()

    errors = [compute_prior_error(i / 10) for i in range(20)]
    assert errors[-1] < errors[0]
    assert compute_prior_error(60.0) == errors[0]
