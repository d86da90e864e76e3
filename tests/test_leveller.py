"""The example controller's signs and failsafe. tests/sitl flies it."""

import math

import pytest

from tracker.fix import Fix
from tracker.leveller import Leveller

PERIOD_S = 0.02


def build_fix(status="tracking", **fields):
    return Fix(status, **{"roll": 0.2, "pitch": 0.0, "roll_sigma": 0.01, "pitch_sigma": 0.01, "age_s": 0.0} | fields)


def run_leveller(fixes):
    leveller = Leveller()
    return [leveller(fix, index * PERIOD_S) for index, fix in enumerate(fixes)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"roll": 0.5}, (-0.35, 0)),
        ({"roll": 0.0, "pitch": -0.1}, (0, 0.4)),
        ({"roll": 0.0, "rates": (1.0, 1.0, 0.0)}, (-0.06, -0.2)),
        ({"roll": -math.pi, "pitch": -1.0}, (1, -0.8)),  # inverted, a push raises the nose
        ({"roll": math.pi / 2, "pitch": -1.0}, (-1, 0)),
        ({"roll": 0.5, "pitch": None, "pitch_sigma": None}, (-0.35, 0)),
        ({"roll": 0.0, "pitch": -1.55, "roll_sigma": 1.0}, (0, 0.8)),  # 1.2° of gravity direction
    ],
)
def test_controls_oppose_attitude_and_rates(fields, expected):
    assert run_leveller([build_fix(**fields)] * 10)[-1][:2] == pytest.approx(expected)


@pytest.mark.parametrize(
    "fix",
    [
        None,
        Fix("no_horizon"),
        build_fix("coasting"),
        build_fix(roll_sigma=0.1),
        build_fix(pitch_sigma=0.1),
        build_fix("coasting", propagation="gyro", pitch_sigma=0.1),
    ],
)
def test_control_is_released_when_last_usable_frame_expires(fix):
    engaged = [controls is not None for controls in run_leveller([build_fix()] * 10 + [fix] * 30)]
    assert all(engaged[9:22]) and not any(engaged[22:])  # 0.25 s after frame 9


@pytest.mark.parametrize(
    "fixes",
    [
        [build_fix(age_s=0.26)] * 30,
        [build_fix("coasting", propagation="gyro")] * 30,
        ([build_fix()] * 3 + [None] * 15) * 3,
    ],
    ids=["stale", "coasting_without_measurement", "intermittent"],
)
def test_controller_does_not_engage(fixes):
    assert not any(run_leveller(fixes))


@pytest.mark.parametrize("propagation", ["gyro", "motion"])
def test_coasting_is_used_for_at_most_six_seconds(propagation):
    controls = run_leveller([build_fix()] * 10 + [build_fix("coasting", propagation=propagation, roll=-0.5)] * 400)
    assert [c.aileron for c in controls[10:309]] == pytest.approx([0.35] * 299)
    assert not any(controls[323:])
