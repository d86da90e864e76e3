"""The detector's search: its passes, its local search on a locked track, and the verifier's features."""

import dataclasses
import math

import numpy as np
import pytest

from tests.horizon.scenes import SIZE, compute_gravity, render_scene
from tracker import Camera
from tracker.horizon.detect import segment_features
from tracker.horizon.detect.candidate_generator import NO_PREDICTION, CandidateGenerator
from tracker.horizon.detect.detector import FULL_SEARCH_INTERVAL, MAX_PASS_COUNT, Detector
from tracker.horizon.detect.model import Model
from tracker.horizon.preprocess.frame_view import create_frame_view

MODEL = Model.load()


@pytest.fixture
def detector():
    return Detector(CandidateGenerator(Camera.from_fov(70).for_size(*SIZE)))


def compute_optical_gravity(roll_deg, pitch_deg):
    return tuple(np.roll(compute_gravity(roll_deg, pitch_deg), -1).tolist())


def detect(detector, image, prediction=NO_PREDICTION, model=MODEL):
    detector.generator.preprocess_frame(frame := create_frame_view(image), detector.is_locked)
    return detector.detect(frame, model, model.priors, prediction)


def compute_error_deg(measurement, roll_deg, pitch_deg):
    return math.degrees(math.acos(min(1, np.dot(measurement.gravity, compute_optical_gravity(roll_deg, pitch_deg)))))


def record_calls(monkeypatch, instance, name):
    calls, method = [], getattr(instance, name)
    monkeypatch.setattr(instance, name, lambda *arguments: calls.append(arguments) or method(*arguments))
    return calls


def test_locked_track_gets_a_tree_on_every_frame_and_a_full_search_at_intervals(detector, monkeypatch):
    trees = record_calls(monkeypatch, detector.generator, "analyze_frame")
    full_searches = record_calls(monkeypatch, detector.generator, "generate_candidates")
    for roll_deg in range(2 * FULL_SEARCH_INTERVAL):
        measurement = detect(detector, render_scene(roll_deg, 3), compute_optical_gravity(roll_deg + 1, 2.5))
        assert compute_error_deg(measurement, roll_deg, 3) < 0.4
    assert (len(trees), len(full_searches)) == (2 * FULL_SEARCH_INTERVAL, 2)


@pytest.mark.parametrize("attitude_deg", [(10, 8), (50, -10), (-170, -3)])
def test_locked_track_finds_a_horizon_that_jumps_in_the_same_frame(detector, attitude_deg):
    prediction = compute_optical_gravity(10, 3)
    detect(detector, render_scene(10, 3), prediction)
    assert detector.is_locked
    assert compute_error_deg(detect(detector, render_scene(*attitude_deg), prediction), *attitude_deg) < 0.5
    assert not detector.is_locked


def test_refinements_of_one_frame_are_bounded(detector, monkeypatch):
    refinements, rng = record_calls(monkeypatch, detector.refiner, "refine_line"), np.random.default_rng(0)
    counts, model = [], dataclasses.replace(MODEL, hypothesis_count=32)
    for _ in range(20):
        image = render_scene(rng.uniform(-180, 180), 0) // 2 + render_scene(rng.uniform(-180, 180), 10) // 2
        refinements.clear()
        detect(detector, image, model=model)
        counts.append(len(refinements))
    assert max(counts) == MAX_PASS_COUNT


def test_signed_orientation_measures_the_rotation_of_texture_against_the_line(detector):
    """Training mirrors the features by negating the ODD_FEATURES, which must agree with mirroring the image."""
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    image = render_scene(0, 0)
    image[125:] = np.uint8(80 + 40 * np.sin(0.25 * y + 0.08 * x))[125:, :, None]
    means = []
    for frame in (image, image[:, ::-1]):
        detect(detector, frame, model=dataclasses.replace(MODEL, hypothesis_count=1))
        means.append(detector.refiner.segment_features[segment_features.ODD_FEATURES[6:10]].mean())
    assert abs(means[0]) > 1 and means[0] == pytest.approx(-means[1], rel=0.25)
