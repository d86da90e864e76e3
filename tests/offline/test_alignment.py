import math
from dataclasses import replace

import numpy as np
import pytest

from tracker import Fix, InputError
from tracker.logs.series import AttitudeLog, GyroLog
from tracker.offline.alignment import align_log
from tracker.offline.comparison import compare_with_ground_truth
from tracker.offline.fix_table import FixTable


def fly_aperiodic(t):
    return 0.6 * np.sin(0.9 * t + 2 * np.sin(0.13 * t)) + 0.2 * np.sin(2.3 * t), 0.2 * np.sin(0.57 * t)


def fly_periodic(t):
    return 0.5 * np.sin(t), 0 * t


def fly_level(t):
    return 0 * t, 0 * t


def make_fixes(flight, offset_s, *, seed=0, noise=0.005, pitch_bias=0.0, with_pitch=True):
    rng, fixes = np.random.default_rng(seed), FixTable()
    for time_s in np.arange(600) / 30:
        roll, pitch = flight(time_s + offset_s) + noise * rng.normal(size=2) + [0, pitch_bias]
        fix = Fix("tracking", time_s, roll, pitch if with_pitch else None, 0.005, 0.005)
        fixes.add(Fix("no_horizon") if 8 < time_s < 11 else fix, len(fixes), time_s, 0)
    return fixes


def make_attitude_log(flight, rate_hz=10, **fields):
    times = np.arange(0, 300, 1 / rate_hz)
    return AttitudeLog(times, np.column_stack(flight(times)), **fields)


def make_gyro_log(flight):
    """The body rates of the Euler angles, in coordinated turns, with a bias and vibration."""
    times = np.arange(0, 300, 0.01)
    roll, pitch = flight(times)
    roll_rate, pitch_rate, yaw_rate = np.gradient(roll, times), np.gradient(pitch, times), np.tan(roll)
    p = roll_rate - yaw_rate * np.sin(pitch)
    q = pitch_rate * np.cos(roll) + yaw_rate * np.sin(roll) * np.cos(pitch)
    r = yaw_rate * np.cos(roll) * np.cos(pitch) - pitch_rate * np.sin(roll)
    return GyroLog(times, np.c_[p, q, r] + np.random.default_rng(0).normal(0.02, 0.1, (len(times), 3)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("drift_rate", [0.0, 0.3])
def test_offset_estimate_tolerates_noise_outage_mount_bias_and_drift(seed, drift_rate):
    offset_s = np.random.default_rng(seed).uniform(-3, 280)
    fixes = make_fixes(fly_aperiodic, offset_s, seed=seed, pitch_bias=0.1, with_pitch=seed < 5)
    log = make_attitude_log(fly_aperiodic, 10 + 20 * seed)
    log.values[:] += drift_rate * np.c_[log.time_s, np.sin(0.05 * log.time_s)]
    assert align_log(fixes, log, None).offset_s == pytest.approx(offset_s, abs=0.01)


def test_offset_of_slow_shallow_turns_is_estimated():
    def fly_gently(t):
        return 0.1 * np.sin(0.2 * t + 3 * np.sin(0.07 * t)), 0.05 * np.sin(0.23 * t + 2 * np.sin(0.03 * t))

    times = np.arange(50, 120, 0.1)
    log = AttitudeLog(times, np.column_stack(fly_gently(times)))
    assert align_log(make_fixes(fly_gently, 80), log, None).offset_s == pytest.approx(80, abs=0.2)


@pytest.mark.parametrize(("with_pitch", "tolerance_s"), [(True, 0.01), (False, 0.05)])
def test_gyro_log_offset_is_estimated(with_pitch, tolerance_s):
    fixes = make_fixes(fly_aperiodic, 123.456, with_pitch=with_pitch)
    assert align_log(fixes, make_gyro_log(fly_aperiodic), None).offset_s == pytest.approx(123.456, abs=tolerance_s)


@pytest.mark.parametrize("offset_s", [None, 40])
@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize(
    ("log", "factors"), [(make_attitude_log(fly_aperiodic), (1, -1)), (make_gyro_log(fly_aperiodic), (1, -1, -1))]
)
def test_video_resolves_an_ambiguous_sign(log, factors, is_flipped, offset_s):
    ambiguous = replace(log, values=log.values * (factors if is_flipped else 1), alternative=(factors, "flipped"))
    np.testing.assert_array_equal(align_log(make_fixes(fly_aperiodic, 40), ambiguous, offset_s).log.values, log.values)


@pytest.mark.parametrize(("make_log", "option"), [(make_attitude_log, "--truth"), (make_gyro_log, "--gyro")])
@pytest.mark.parametrize(
    ("filmed", "logged"), [(fly_periodic, fly_periodic), (fly_level, fly_level), (fly_aperiodic, fly_level)]
)
def test_ambiguous_offset_is_rejected(filmed, logged, make_log, option):
    with pytest.raises(InputError, match=f"{option}-offset-s"):
        align_log(make_fixes(filmed, 40), make_log(logged), None)


@pytest.mark.parametrize(
    ("flight", "offset_s", "expected"), [(fly_aperiodic, -0.066, 0), (fly_periodic, 0, 0), (fly_aperiodic, 7, 7)]
)
def test_native_clock_keeps_zero_offset_unless_video_is_trimmed(flight, offset_s, expected):
    alignment = align_log(make_fixes(flight, offset_s), make_attitude_log(flight, is_native=True), None)
    assert alignment.offset_s == pytest.approx(expected, abs=0.01)


def test_errors_and_sigmas_are_scored():
    def compute_accuracy(fixes):
        return compare_with_ground_truth(fixes, align_log(fixes, make_attitude_log(fly_aperiodic, 30), 0)).accuracy

    biased = compute_accuracy(make_fixes(fly_aperiodic, 0, noise=0, pitch_bias=math.radians(2)))
    assert (biased.median_error_deg, biased.max_error_deg, biased.pitch_bias_deg) == pytest.approx((2, 2, 2), abs=1e-3)
    assert (biased.compared_frames, biased.within_two_sigmas_percent) == (511, 50)
    assert compute_accuracy(make_fixes(fly_aperiodic, 0)).within_two_sigmas_percent == pytest.approx(95.4, abs=2)
