"""`Fuser` against hand-derived cases and Monte Carlo samples."""

import math

import numpy as np
import pytest

from tracker.attitude import compute_angle_between, compute_gravity, compute_roll_and_pitch
from tracker.camera.mount import build_rotation_matrix
from tracker.fix import Fix
from tracker.fusion.fuser import Fuser

NO_HORIZON = Fix("no_horizon")


def build_fix(roll_deg, pitch_deg=0.0, sigmas_deg=(0.5, 0.5), status="tracking", rates=(0.0, 0.0, 0.0), **fields):
    roll, pitch, roll_sigma, pitch_sigma = map(math.radians, (roll_deg, pitch_deg, *sigmas_deg))
    return Fix(status, roll=roll, pitch=pitch, roll_sigma=roll_sigma, pitch_sigma=pitch_sigma, rates=rates, **fields)


def fuse_fixes(fixes, time_s=0.0, fuser=None):
    fuser = fuser or Fuser(len(fixes))
    for index, fix in enumerate(fixes):
        if fix:
            fuser.add_fix(index, fix, time_s)
    return fuser.fuse(time_s)


def run_fuser(*phases):
    """Each phase is (seconds, fixes) at 50 Hz. Returns the fused roll in degrees, or None, for each period."""
    fuser = Fuser(len(phases[0][1]))
    steps = [fixes for duration_s, fixes in phases for _ in range(round(50 * duration_s))]
    results = [fuse_fixes(fixes, index / 50, fuser) for index, fixes in enumerate(steps)]
    return [round(math.degrees(r.fix.roll)) if r and r.fix.roll is not None else None for r in results]


def test_each_axis_is_weighted_by_inverse_variance():
    fix = fuse_fixes([build_fix(1, 1, (0.5, 1)), build_fix(0, 0, (1, 0.5))]).fix
    assert np.degrees([fix.roll, fix.pitch]) == pytest.approx((0.8, 0.2), abs=0.01)
    assert math.degrees(fix.roll_sigma) == pytest.approx(math.hypot(0.6, 0.4), abs=0.01)
    assert fix.down == pytest.approx(compute_gravity(fix.roll, fix.pitch))


@pytest.mark.parametrize(
    ("first", "second", "expected"), [((179, 0), (-179, 0), (0, 0, -1)), ((0, -89), (180, -89), (1, 0, 0))]
)
def test_mean_has_no_singularity(first, second, expected):
    fixes = [build_fix(*angles, (0.5 / math.cos(math.radians(angles[1])), 0.5)) for angles in (first, second)]
    assert fuse_fixes(fixes).fix.down == pytest.approx(expected, abs=1e-3)


def test_older_fix_is_propagated_with_its_rates():
    rng = np.random.default_rng(0)
    for _ in range(50):
        angles, euler_rates = rng.uniform(-1.2, 1.2, 3), rng.uniform(-3, 3, 3)
        rotations = [build_rotation_matrix(*angles + time_s * euler_rates) for time_s in (0, 1e-6, 0.03)]
        rates = tuple((1e6 * rotations[0].T @ rotations[1])[[2, 0, 1], [1, 2, 0]].tolist())
        fuser = Fuser(2)
        for index, rotation, time_s, sigma in (0, rotations[0], 0.0, 0.1), (1, rotations[2], 0.03, 4.0):
            roll, pitch = np.degrees(compute_roll_and_pitch(rotation[2]))
            fuser.add_fix(index, build_fix(roll, pitch, (sigma, sigma), rates=rates), time_s)
        fused = fuser.fuse(0.04)
        assert fused.capture_time_s == 0.03 and fused.input_states == ("tracking", "tracking")
        assert math.degrees(compute_angle_between(fused.fix.down, rotations[2][2])) < 0.4  # up to 9° if not aligned


@pytest.mark.parametrize("correlation", [0, 1])
def test_sigma_covers_independent_and_correlated_errors(correlation):
    rng, sigmas = np.random.default_rng(1), np.array([0.4, 0.7])
    errors = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 500) * sigmas
    fixes = [fuse_fixes([build_fix(e, 0, (s, s)) for e, s in zip(pair, sigmas, strict=True)]).fix for pair in errors]
    assert np.mean([abs(fix.roll) < 2 * fix.roll_sigma for fix in fixes]) > 0.93
    assert np.degrees(np.median([fix.roll_sigma for fix in fixes])) < 0.6


@pytest.mark.parametrize(
    ("rolls_deg", "expected_rejections"),
    [
        ((0, 4), ""),
        ((0, 8), "01"),
        ((0, 180), "01"),
        ((0, 1, 30), "2"),
        ((0, 30, 60), "012"),
        ((0, 1, 30, 31), "0123"),
    ],
)
def test_minority_and_ties_are_rejected(rolls_deg, expected_rejections):
    fused = fuse_fixes([build_fix(roll_deg) for roll_deg in rolls_deg])
    assert "".join(str(i) for i, state in enumerate(fused.input_states) if state == "rejected") == expected_rejections
    if len(expected_rejections) == len(rolls_deg):
        assert (fused.fix.status, fused.fix.roll, fused.fix.reason) == ("no_horizon", None, "the cameras disagree")
    else:
        assert fused.fix.valid and 0 < math.degrees(fused.fix.roll) < 4


def test_tied_camera_is_withheld_for_as_long_as_the_conflict_lasted():
    rolls = run_fuser((1, [build_fix(0), build_fix(40)]), (2, [build_fix(0), NO_HORIZON]))
    assert set(rolls[:97]) == {None} and set(rolls[100:]) == {0}


def test_agreement_ends_quarantine():
    rolls = run_fuser((1, [build_fix(0), build_fix(40)]), (0.1, [build_fix(0), build_fix(0)]))
    assert rolls[49:] == [None, 0, 0, 0, 0, 0]


def test_outvoted_camera_neither_vetoes_nor_takes_over():
    right, wrong = build_fix(0), build_fix(40)
    rolls = run_fuser((1, [right, right, wrong]), (1, [right, NO_HORIZON, wrong]), (1, [NO_HORIZON] * 2 + [wrong]))
    assert rolls == [0] * 100 + [None] * 50


def test_loss_of_any_camera_leaves_no_gap():
    fix = build_fix(10)
    assert run_fuser((0.5, [fix, fix]), (0.5, [None, fix]), (0.5, [fix, None])) == [10] * 75


def test_attitude_is_published_once_with_its_own_time_and_then_expires():
    fuser = Fuser(2)
    fuser.add_fix(0, build_fix(10), 1.0)
    fuser.add_fix(1, NO_HORIZON, 1.1)
    assert fuser.fuse(1.1).capture_time_s == 1.0
    assert fuser.fuse(1.15) is None
    assert [fuser.fuse(now_s).fix.status for now_s in (1.21, 1.31)] == ["no_horizon", "no_video"]


@pytest.mark.parametrize(("lag_s", "expected"), [(0.05, ("tracking", None, -0.05)), (0.15, ("coasting", "gyro", 0))])
def test_output_is_valid_only_at_the_time_of_a_recent_measurement(lag_s, expected):
    fuser = Fuser(2)
    fuser.add_fix(0, build_fix(10), -lag_s)
    fuser.add_fix(1, build_fix(10, status="coasting", propagation="gyro"), 0.0)
    fused = fuser.fuse(0.0)
    assert (fused.fix.status, fused.fix.propagation, fused.capture_time_s) == expected


def test_camera_without_lens_is_reported_and_ignored():
    fused = fuse_fixes([Fix("tracking", roll=1.0, roll_sigma=0.01), build_fix(10)])
    assert fused.input_states == ("no_lens", "tracking") and math.degrees(fused.fix.roll) == pytest.approx(10)
