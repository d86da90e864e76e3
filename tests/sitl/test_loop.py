"""The flight dynamics against physics, and the loop with sensors that need no rendering."""

import dataclasses
import math
from collections import deque

import numpy as np
import pytest

from tracker import InputError
from tracker.leveller import Controls
from tracker.sitl.lockstep import observe_ground_truth
from tracker.sitl.loop import FPS, fly, is_recovered
from tracker.sitl.scenarios import Scenario, build_scenario
from tracker.sitl.summary import format_totals, summarize_flight

CALM = Scenario(gust_m_s=0, min_duration_s=3)


def get_controlled_states(samples):
    return [sample.state for sample in samples if sample.state.time_s >= 0]


def build_delayed_sensor(period_count):
    fixes = deque(maxlen=period_count + 1)

    def observe(state):
        fixes.append(observe_ground_truth(state))
        return dataclasses.replace(fixes[0], age_s=state.time_s - fixes[0].time_s)

    return observe


def test_trimmed_aircraft_moves_at_airspeed_plus_wind():
    samples = fly(dataclasses.replace(CALM, heading_deg=90, wind_m_s=(5, -3)), lambda state: None)
    velocities = FPS * np.diff([sample.state.pose[3:] for sample in samples], axis=0)
    np.testing.assert_allclose(velocities, np.broadcast_to((5, 19, 0), velocities.shape), atol=0.2)


def test_rates_match_gravity_derivative():
    states = get_controlled_states(fly(dataclasses.replace(CALM, roll_deg=150, pitch_deg=-40), observe_ground_truth))
    down, rates = np.array([state.down for state in states]), np.array([state.rates for state in states])
    assert np.degrees(states[0].pose[:2]) == pytest.approx((150, -40)) and np.abs(rates).max() > 3
    np.testing.assert_allclose(np.gradient(down, 1 / FPS, axis=0)[1:-1], np.cross(down, rates)[1:-1], atol=0.15)


def test_custom_controller_gives_theoretical_roll_rate():
    states = get_controlled_states(fly(CALM, observe_ground_truth, lambda fix, now_s: Controls(aileron=0.5)))
    # p·b/2V = -Clδ·δ/Clp, which leaves out the sideslip that opposes the roll
    assert states[15].rates[0] == pytest.approx(0.5 * 0.05 / 0.45 * 2 * 22 / 1.2, rel=0.15)


def test_aircraft_does_not_recover_without_controller():
    scenario = dataclasses.replace(CALM, roll_deg=120, pitch_deg=-30, height_m=100)
    samples = fly(scenario, lambda state: None)
    summary = summarize_flight(scenario, samples, fly(scenario, observe_ground_truth))
    assert samples[-1].state.pose.height_m <= 0 < samples[-2].state.pose.height_m
    assert (summary.recovered, summary.recovery_time_s, summary.engaged_percent) == (False, None, 0)
    assert summary.height_loss_m > 80 > 30 > summary.ideal_height_loss_m > 5


def test_ideal_sensor_recovers_from_random_upsets():
    for seed in range(25):
        samples = fly(build_scenario("upset", seed), observe_ground_truth)
        roll, pitch = np.degrees(samples[-1].state.pose[:2])
        assert is_recovered(samples) and math.hypot(roll, pitch) < 3.01 and samples[-1].state.time_s < 8, seed


@pytest.mark.parametrize(("roll_deg", "pitch_deg"), [(180, -60), (60, 0), (-120, 30)])
def test_oscillation_decays_with_167_ms_of_delay(roll_deg, pitch_deg):
    scenario = dataclasses.replace(CALM, roll_deg=roll_deg, pitch_deg=pitch_deg, min_duration_s=5)
    states = get_controlled_states(fly(scenario, build_delayed_sensor(5)))
    assert np.degrees([state.rates[:2] for state in states[4 * FPS :]]).std(axis=0).max() < 2


def test_flight_without_entry_starts_in_the_upset():
    first = fly(Scenario(roll_deg=100, pitch_deg=-20, level_s=0, rotation_s=0), observe_ground_truth)[0].state
    assert first.time_s == 0 and np.degrees(first.pose[:2]) == pytest.approx((100, -20))
    assert math.hypot(*first.rates) < 0.5


def test_upsets_cover_inverted_flight_and_steep_dives():
    upsets = [build_scenario("upset", seed) for seed in range(100)]
    assert sum(abs(upset.roll_deg) > 150 for upset in upsets) >= 10
    assert sum(upset.pitch_deg == -60 for upset in upsets) >= 10
    assert len({upset.landscape for upset in upsets}) > 30


def test_non_finite_controls_are_rejected():
    with pytest.raises(InputError, match="elevator=nan"):
        fly(CALM, observe_ground_truth, lambda fix, now_s: Controls(elevator=math.nan))


def test_totals_report_the_worst_flights():
    samples = fly(CALM, observe_ground_truth)
    summary = summarize_flight(CALM, samples, samples)
    summaries = [
        dataclasses.replace(summary, seed=seed, recovered=seed != 2, height_loss_m=loss_m, ideal_height_loss_m=ideal_m)
        for seed, (loss_m, ideal_m) in enumerate([(19, 19), (30, 20), (31, 1)])
    ]
    text = format_totals(summaries)
    for expected in "2 of 3", "30.0 m (seed 2)", "2.00 in total", "at worst 1.50 (seed 1) in the 2 flights":
        assert expected in text
