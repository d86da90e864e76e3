"""Flights on the tracker's output: in lockstep, and one through the real service."""

import dataclasses
import json
import math

import cv2
import numpy as np
import pytest

from tests.service.harness import run_horizon
from tracker import Camera
from tracker.simulator.camera import Pose
from tracker.simulator.landscape import Landscape
from tracker.sitl.aircraft import AircraftState
from tracker.sitl.instruments import Instruments
from tracker.sitl.lockstep import LockstepSensor, observe_ground_truth
from tracker.sitl.loop import fly
from tracker.sitl.scenarios import Scenario
from tracker.sitl.summary import summarize_flight

LENS = Camera.from_fov(70).for_size(160, 120)
SEA = Scenario(landscape=Landscape("sea"))  # the fastest scenery to render


def build_state(time_s):
    return AircraftState(time_s=time_s, pose=Pose(), rates=(1.0, 1.0, 1.0), airspeed_m_s=22.0)


def test_lockstep_flight_is_repeatable_and_has_the_stated_delay():
    scenario = dataclasses.replace(SEA, roll_deg=170, pitch_deg=5, delay_s=0.1)
    samples, repeated = (fly(scenario, LockstepSensor(Instruments(scenario, LENS))) for _ in range(2))
    assert samples == repeated
    assert [s.state.time_s - s.fix.time_s for s in samples[4:]] == pytest.approx([4 / 30] * (len(samples) - 4))
    summary = summarize_flight(scenario, samples, fly(scenario, observe_ground_truth))
    assert summary.recovered and summary.median_age_ms == pytest.approx(4000 / 30)


def test_real_service_recovers_from_upset(tmp_path):
    """The horizon stays in view and the flight may take 20 s, so a loaded machine only delays the recovery."""
    arguments = "sitl --seed 4 --size 160x120 --json --report upset.html --filmstrip upset.png"
    result = run_horizon(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    summary = json.loads(result.stdout)
    assert summary["recovered"] and summary["final_error_deg"] <= 3 and summary["initial_roll_deg"] < -90
    assert summary["tracking_percent"] > 0 and summary["median_age_ms"] > 0
    page = (tmp_path / "upset.html").read_text()
    assert f"{summary['height_loss_m']:.1f} m" in page and "data:image/jpeg" in page
    assert cv2.imread(str(tmp_path / "upset.png")).shape == (576, 972, 3)


def test_cloud_hides_the_scene_for_its_duration():
    instruments = Instruments(dataclasses.replace(SEA, cloud_s=2), LENS)
    contrasts = [instruments.capture_frame(build_state(time_s)).std() for time_s in (-0.4, 0, 2, 2.4)]
    assert [contrast < 3 for contrast in contrasts] == [False, True, True, False]


def test_link_loses_the_stated_fraction_of_frames_in_bursts():
    instruments = Instruments(dataclasses.replace(SEA, dropout_fraction=0.2), LENS.resize(16, 12))
    is_lost = np.array([instruments.capture_frame(build_state(0)) is None for _ in range(2000)])
    assert is_lost.mean() == pytest.approx(0.2, abs=0.04)
    assert is_lost[1:][is_lost[:-1]].mean() == pytest.approx(2 / 3, abs=0.08)


@pytest.mark.parametrize(
    ("gyro", "centre", "offset"), [("stuck", 0, 0.3), ("biased", 1, 0.317), ("reversed", -1, 0.017)]
)
def test_gyro_fails_at_handover(gyro, centre, offset):
    instruments = Instruments(dataclasses.replace(SEA, gyro=gyro), LENS.resize(16, 12))
    before, after = (np.mean([instruments.read_gyro(build_state(t)) for _ in range(100)], axis=0) for t in (-0.1, 0))
    assert np.abs(before - 1) == pytest.approx(math.radians(1), abs=0.002)
    assert np.abs(after - centre) == pytest.approx(offset, abs=0.003)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--scenario loop", "lossy_link"),
        ("--view --lockstep", "--lockstep"),
        ("--runs 2 --report a.html", "--runs"),
        ("--report a.txt", ".html"),
        ("--hfov 140", "--lens"),
    ],
)
def test_invalid_input_gives_one_error_line(tmp_path, arguments, expected_message):
    result = run_horizon("sitl", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and expected_message in result.stderr
    assert not any(tmp_path.iterdir())
