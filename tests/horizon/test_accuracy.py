"""The accuracy floor: on the bundled clips, and on the real imagery where that lies beside the project."""

import csv
import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

from mlda_engine import read_picture
from tests.horizon.scenes import compute_error_deg
from tracker import Camera, HorizonTracker
from tracker.camera import Lens
from tracker.evaluation.dataset import read_labels
from tracker.evaluation.scoring import compute_metrics, score_fix
from tracker.video.files import read_video

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
requires_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real imagery is not part of the project")
MIN_HIT_PERCENT = {"flight": 98.5, "flight_noisy": 96, "views": 98, "views_noisy": 90, "fisheye": 98, "sea": 97}


def replay_video(video, camera=None):
    tracker = HorizonTracker(camera)
    return [tracker.update(frame.image, frame.time_s) for frame in read_video(video)]


@pytest.mark.parametrize(
    "video",
    [
        *sorted((ROOT / "replay_videos").glob("*.mp4")),
        pytest.param(DATA / "videos" / "aerobatic.mp4", marks=requires_data),
    ],
    ids=lambda video: video.stem,
)
def test_flights_with_ground_truth(video):
    fixes = replay_video(video, Camera.from_file(video.with_suffix(".yaml")))
    ground_truth = list(csv.DictReader(video.with_suffix(".csv").read_text().splitlines()))
    sky, valid = np.array([float(row["sky_share"]) for row in ground_truth]), np.array([fix.valid for fix in fixes])
    errors = [
        compute_error_deg(fix, float(row["roll_deg"]), float(row["pitch_deg"]))
        for fix, row in zip(fixes, ground_truth, strict=True)
        if fix.valid
    ]
    in_view = (sky >= 0.08) & (sky <= 0.92)
    assert not valid[(sky == 0) | (sky == 1)].any()
    assert valid[in_view].mean() >= 0.95
    assert max(errors) <= 5 and np.percentile(errors, 95) <= 1.5
    for reentry_index in np.flatnonzero(in_view[1:] & ~in_view[:-1]) + 1:
        assert valid[reentry_index : reentry_index + 5].any()


@requires_data
@pytest.mark.parametrize("number", [1, 2, 3])
def test_real_flights_are_tracked_without_a_flip(number):
    fixes = replay_video(DATA / "videos" / f"flight_{number}.mp4")
    rolls = [math.degrees(fix.roll) for fix in fixes if fix.valid]
    assert len(rolls) >= 0.99 * len(fixes)
    assert np.abs(rolls).max() < 90


@requires_data
def test_black_sky_over_a_bright_earth_is_never_inverted():
    fixes = [HorizonTracker().detect(read_picture(path)) for path in (DATA / "raw" / "high_altitude").glob("*.jpg")]
    rolls = [fix.roll for fix in fixes if fix.valid]
    assert rolls and np.abs(rolls).max() < math.pi / 2


def rotate_quarter_turn(label, frame):
    """The frame a quarter turn anticlockwise, as if the aircraft had rolled right, with its label to match."""
    last, changes = frame.shape[1] - 1, {}
    if label.line:
        x1, y1, x2, y2 = label.line
        changes["line"] = (y1, last - x1, y2, last - x2)
    if label.attitude:
        changes["attitude"] = (label.attitude[0] + math.pi / 2, label.attitude[1])
    if label.camera:
        lens = label.camera.lens
        swapped = Lens(lens.height, lens.width, lens.fy, lens.fx, lens.cy, last - lens.cx, lens.kind, lens.distortion)
        changes["camera"] = Camera(swapped)
    return dataclasses.replace(label, **changes), np.rot90(frame)


def score_set(name, quarter_turns):
    tracker = None
    for label in read_labels(DATA / "sets" / name):
        frame = label.read_image()
        for _ in range(quarter_turns):
            label, frame = rotate_quarter_turn(label, frame)
        tracker = tracker or HorizonTracker(label.camera)
        yield score_fix(label, tracker.detect(frame), frame.shape[1], frame.shape[0])


@requires_data
@pytest.mark.parametrize("quarter_turns", [0, 1, 2])
def test_labelled_sets_at_any_rotation(quarter_turns):
    scores = {name: list(score_set(name, quarter_turns)) for name in (*MIN_HIT_PERCENT, "no_horizon")}
    for name, min_hit_percent in MIN_HIT_PERCENT.items():
        assert compute_metrics(scores[name]).hit_percent >= min_hit_percent, name
    overall = compute_metrics(sum(scores.values(), []))
    assert overall.wrong_percent <= 0.5 and overall.overconfident_percent <= 0.2
    for name in ("indoors", "thermal"):
        assert compute_metrics(list(score_set(name, quarter_turns))).wrong_percent <= 2, name


@requires_data
@pytest.mark.parametrize("name", ["views", "views_noisy", "fisheye"])
def test_two_sigmas_cover_most_errors_but_not_all(name):
    normalized_errors = [
        (math.remainder(fix.roll - roll, math.tau) / fix.roll_sigma, (fix.pitch - pitch) / fix.pitch_sigma)
        for fix, (roll, pitch) in ((score.fix, score.label.attitude) for score in score_set(name, 0))
        if fix.valid
    ]
    assert 0.9 <= np.mean(np.abs(normalized_errors) < 2) <= 0.99
