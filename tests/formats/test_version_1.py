"""Files written by release 0.1.0 must keep opening. Those in version_1/ come from the simulator: never regenerate them.

The recording holds the first frames of replay_videos/farmland.mp4, and frame.png is its frame FRAME_INDEX.
"""

import csv
import math
import tomllib
from pathlib import Path

import msgpack
import numpy as np
import pytest

from mlda_engine import decode, read_picture
from tracker import Camera, HorizonTracker
from tracker.config import load_settings
from tracker.evaluation.dataset import read_labels
from tracker.evaluation.scoring import score_frames
from tracker.factory import create_tracker
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.detector import Detector
from tracker.horizon.detect.model import Model
from tracker.horizon.preprocess.frame_view import create_frame_view
from tracker.stream.wire import decode_fix, encode_fix, unpack_message
from tracker.video.files import read_video

ROOT = Path(__file__).parents[2]
GOLDEN = Path(__file__).with_name("version_1")
SHARED = ROOT.parent / "shared"
RELEASE = SHARED / "releases/b9c968d"
FRAME_INDEX = 60

requires_release = pytest.mark.skipif(not RELEASE.exists(), reason="the release's sample files are absent")


def read_attitudes_deg(path):
    with path.open() as file:
        return np.array([(float(row["roll_deg"]), float(row["pitch_deg"])) for row in csv.DictReader(file)])


def replay_recording(path):
    """Return the roll and pitch of each frame in degrees, with the recording's own settings."""
    with read_video(path) as video:
        tracker = create_tracker(load_settings(base=video.settings))
        fixes = [tracker.update(frame.image, frame.time_s, frame.rates) for frame in video]
    return np.degrees([(fix.roll, fix.pitch) for fix in fixes])


def test_model_measures_the_ground_truth_attitude():
    tracker = HorizonTracker(Camera.from_fov(70), model=GOLDEN / "model.npz")
    fix = tracker.detect(read_picture(GOLDEN / "frame.png"))
    expected = read_attitudes_deg(ROOT / "replay_videos/farmland.csv")[FRAME_INDEX]
    assert np.degrees([fix.roll, fix.pitch]) == pytest.approx(expected, abs=1)


def test_network_inputs_keep_their_indices_and_values():
    """A stored model's weights are meaningful only for these inputs. New inputs may follow them."""
    model, frame = Model.load(GOLDEN / "model.npz"), create_frame_view(read_picture(GOLDEN / "frame.png"))
    detector = Detector(CandidateGenerator(Camera.from_fov(70).for_size(256, 192)))
    generator, refiner = detector.generator, detector.refiner
    generator.preprocess_frame(frame)
    generator.analyze_frame(model.priors)
    plane_normals, candidate_features = generator.generate_candidates(max_count=model.candidate_count)
    detector.queue.fill(model.chooser, plane_normals, candidate_features)
    refiner.refine_line(frame, model.placer, detector.queue.pop_candidate(refiner.line_features))
    actual = {
        "prior_features": generator.features[:, ::7],
        "candidate_features": candidate_features[:, : 2 * len(plane_normals)],
        "skyline_features": refiner.skyline_features[:, ::7],
        "verifier_features": refiner.line_features,
    }
    with np.load(GOLDEN / "features.npz") as golden:
        for name, expected in golden.items():
            np.testing.assert_allclose(actual[name][: len(expected)], expected, rtol=0.01, atol=0.02, err_msg=name)


def test_recording_replays_to_the_ground_truth():
    expected = read_attitudes_deg(ROOT / "replay_videos/farmland.csv")[:12]
    assert replay_recording(GOLDEN / "recording.mcap") == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("directory", [GOLDEN, pytest.param(RELEASE, marks=requires_release)])
def test_every_setting_keeps_its_value(directory):
    settings = load_settings(directory / "settings.toml")
    for name, value in tomllib.loads((directory / "settings.toml").read_text()).items():
        actual = getattr(settings, name)
        assert ({key: getattr(actual, key) for key in value} if isinstance(value, dict) else actual) == value


@pytest.mark.parametrize(
    ("encoded_path", "image_path"),
    [
        (GOLDEN / "collage.wdg", GOLDEN / "collage.png"),
        pytest.param(RELEASE / "cartoon.wdg", RELEASE / "cartoon_decoded.png", marks=requires_release),
    ],
)
def test_codec_file_decodes_exactly(encoded_path, image_path):
    pytest.importorskip("constriction")
    assert np.array_equal(decode(encoded_path.read_bytes()), read_picture(image_path))


def test_wire_message_round_trips_with_every_key():
    data = (GOLDEN / "fix.msgpack").read_bytes()
    envelope, message = unpack_message(data)
    fix = decode_fix(message)
    assert (fix.valid, round(math.degrees(fix.roll), 2)) == (True, 9.16)
    actual = {name: getattr(envelope, name) for name in envelope.__struct_fields__} | encode_fix(fix)
    expected = msgpack.unpackb(data, use_list=False)
    assert {key: actual[key] for key in expected} == expected


@requires_release
def test_released_recording_replays_within_one_degree():
    expected = read_attitudes_deg(RELEASE / "recording_replay.csv")
    assert replay_recording(RELEASE / "recording.mcap") == pytest.approx(expected, abs=1)


@requires_release
def test_released_thermal_model_keeps_its_hit_rate():
    labels = read_labels(SHARED / "data/sets/thermal")
    scores = score_frames(labels, lambda camera: HorizonTracker(camera, model=RELEASE / "thermal_model.npz"))
    assert np.mean([score.is_hit for score in scores]) >= 0.9
