"""The filter's kernels against a textbook Kalman filter, and the track's covariance against its real errors."""

import math

import cv2
import numpy as np
import pytest

from tracker.horizon.detect.detector import Measurement
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.tracking import filter as kalman
from tracker.horizon.tracking import horizon_update
from tracker.horizon.tracking.filter import ACCELERATION, BIAS, DRIFT, GRAVITY, RATES, SCALE, SKYLINE, STATE_SIZE, STEP
from tracker.horizon.tracking.gyro_monitor import GyroSample
from tracker.horizon.tracking.horizon_update import CORRELATION_TIMES_S, SECONDS_PER_RADIAN, WHITE_NOISE_FRACTIONS
from tracker.horizon.tracking.sigmas import compute_skyline_sigma, compute_terrain_sigma
from tracker.horizon.tracking.track import AIDED_JERK, INITIAL_BIAS_SIGMA, INITIAL_SCALE_SIGMA, Track

DT = 1 / 30
IDENTITY = np.eye(3)


def rotate_scene(rotation):
    return cv2.Rodrigues(-np.asarray(rotation, float))[0]


def normalize(vector):
    return vector / np.linalg.norm(vector)


def select_block(start):
    return np.eye(STATE_SIZE)[start : start + 3]


def draw_estimate(rng):
    state = np.r_[normalize(rng.normal(size=3)), rng.normal(0, 0.3, STATE_SIZE - 3)]
    factor = rng.normal(0, 0.02, (STATE_SIZE, STATE_SIZE))
    factor[:3] -= np.outer(state[:3], state[:3] @ factor[:3])
    return state, factor @ factor.T


def update_reference(state, covariance, rows, values, variances, first=GRAVITY, stop=STATE_SIZE):
    """Joseph-form updates, which hold for any gain."""
    for row, value, variance in zip(rows, values, np.broadcast_to(variances, len(rows)), strict=True):
        gain = covariance @ row / (row @ covariance @ row + variance)
        gain[:first] = gain[stop:] = 0
        keep = np.eye(STATE_SIZE) - np.outer(gain, row)
        state = state + gain * (value - row @ state)
        covariance = keep @ covariance @ keep.T + variance * np.outer(gain, gain)
    return np.r_[normalize(state[:3]), state[3:]], covariance


def assert_equal(state, covariance, expected):
    np.testing.assert_allclose(state, expected[0], atol=1e-9)
    np.testing.assert_allclose(covariance, expected[1], atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_prediction_matches_reference(seed):
    state, covariance = draw_estimate(np.random.default_rng(seed))
    decay, drift_decay = math.exp(-DT / kalman.ACCELERATION_TIME_S), math.exp(-DT / kalman.DRIFT_TIME_S)
    rates, acceleration, manoeuvre = select_block(RATES), select_block(ACCELERATION), np.array([0.0, 1.0, 3.0])
    to_step = DT * rates + DT**2 / 2 * decay * acceleration
    step = to_step @ state
    gravity = rotate_scene(step) @ state[:3]
    from_step = select_block(GRAVITY).T @ np.cross(gravity, IDENTITY).T + select_block(STEP).T
    transition = np.diag([0.0] * 6 + [1.0] * 3 + [decay] * 3 + [1.0] * 3 + [drift_decay] * 3 + [1.0] * 3)
    transition += from_step @ to_step + DT * decay * rates.T @ acceleration
    transition[:3, :3] = rotate_scene(step)
    white = DT * np.array([[DT**3 / 3, DT**2 / 2, 0], [DT**2 / 2, DT, 0], [0, 0, 0]])
    noise = np.kron(white, np.diag(2.0 + kalman.WHITE_VARIANCE_RATIO * manoeuvre))
    effect = [DT**2 / 2, DT, 1]
    noise += np.kron(np.outer(effect, effect), np.diag(kalman.ACCELERATION_SIGMA**2 * (1 - decay**2) + manoeuvre))
    inputs = np.hstack([from_step, rates.T, acceleration.T])
    noise = inputs @ noise @ inputs.T
    noise += np.diag([0.0] * DRIFT + [1 - drift_decay**2] * 3 + [kalman.BIAS_WALK**2 * DT] * 3)
    expected = np.r_[gravity, step, (transition @ state)[RATES:]], transition @ covariance @ transition.T + noise
    kalman.predict_state(state, covariance, manoeuvre, DT, tuple(step), 2.0)
    assert_equal(state, covariance, expected)


@pytest.mark.parametrize("is_trusted", [True, False])
def test_gyro_update_matches_reference(is_trusted):
    state, covariance = draw_estimate(np.random.default_rng(3))
    rows = select_block(RATES) + select_block(BIAS)
    rates = tuple(rows @ state + (0.05, -0.1, 0.1))
    expected = update_reference(state, covariance, rows, rates, 1e-4, GRAVITY if is_trusted else BIAS)
    kalman.fuse_gyro(state, covariance, np.zeros(3), DT, rates, 1e-4, is_trusted)
    assert_equal(state, covariance, expected)


@pytest.mark.parametrize("has_gyro", [True, False])
def test_motion_update_matches_reference(has_gyro):
    rng = np.random.default_rng(4)
    state, covariance = draw_estimate(rng)
    factor, rotation = rng.normal(0, 0.02, (6, 6)), np.array([0.1, 0.0, -0.1])
    noise, state[STEP : STEP + 3] = factor @ factor.T, rotation + 0.1
    root = np.linalg.cholesky(noise[:3, :3])
    rows = select_block(STEP) + (kalman.DRIFT_RATIO * root + 0.01 * IDENTITY) @ select_block(DRIFT)
    rows[:, SCALE] = rotation / (1 + rotation @ rotation / kalman.MAX_SCALED_ROTATION**2)
    whitened = np.linalg.solve(root, rows), np.linalg.solve(root, rotation)
    expected = update_reference(state, covariance, *whitened, 1.0, stop=STATE_SIZE if has_gyro else SKYLINE)
    kalman.fuse_motion(state, covariance, np.zeros(3), DT, tuple(rotation), noise, 0.01, has_gyro)
    assert_equal(state, covariance, expected)


def test_small_horizon_update_matches_reference():
    state, covariance = draw_estimate(np.random.default_rng(5))
    state[SKYLINE : SKYLINE + 2], sigma, age_s = (1e-4, -2e-4), 0.1, 2.0
    gravity = normalize(state[:3] + [2e-4, -1e-4, 3e-4])
    centre_ray = normalize(np.cross(gravity, [1.0, 0, 0]))
    rows = np.array([centre_ray, np.cross(gravity, centre_ray)]) @ select_block(GRAVITY) + select_block(SKYLINE)[:2]
    decays = np.ones(STATE_SIZE)
    decays[SKYLINE : SKYLINE + 2] = np.exp(-age_s / np.array(CORRELATION_TIMES_S))
    predicted = decays * state, np.outer(decays, decays) * covariance + np.diag(1 - decays**2) * sigma**2
    expected = update_reference(*predicted, rows, (0, 0), (sigma * np.array(WHITE_NOISE_FRACTIONS)) ** 2)
    horizon_update.fuse_horizon(
        state, covariance, np.full(2, sigma**2), tuple(gravity), tuple(centre_ray), (sigma, sigma), age_s, 0.0, True
    )
    np.testing.assert_allclose(state, expected[0], atol=2e-7)
    np.testing.assert_allclose(covariance, expected[1], atol=1e-5)


def simulate_outage(rng, has_gyro, has_motion):
    """Two seconds of horizons and one without. Returns the squared final errors of gravity and bias, in sigmas."""
    motion_sigma, gyro_sigma, horizon_sigma = 3e-4, 2e-3, 4e-3
    gravity, rates, track = normalize(rng.normal(size=3)), rng.normal(0, 0.3, 3), Track()
    bias, drift, decay = rng.normal(0, INITIAL_BIAS_SIGMA, 3), rng.normal(size=3), math.exp(-DT / kalman.DRIFT_TIME_S)
    scale, skyline, step = rng.normal(0, INITIAL_SCALE_SIGMA), rng.normal(size=2), np.zeros(3)
    acceleration, memory = rng.normal(0, kalman.ACCELERATION_SIGMA, 3), math.exp(-DT / kalman.ACCELERATION_TIME_S)
    track.restart(0.0, None)
    for index in range(90):
        if index:
            change, wiggle = rng.normal(0, AIDED_JERK * DT**2, (2, 3))
            acceleration = rng.normal(memory * acceleration, kalman.ACCELERATION_SIGMA * math.sqrt(1 - memory**2))
            change += acceleration * DT
            step, rates = (rates + change / 2 + wiggle / math.sqrt(12)) * DT, rates + change
            gravity, drift = rotate_scene(step) @ gravity, decay * drift + rng.normal(0, math.sqrt(1 - decay**2), 3)
            measured = step + motion_sigma * (rng.normal(size=3) + kalman.DRIFT_RATIO * drift)
            measured += scale * step / (1 + step @ step / kalman.MAX_SCALED_ROTATION**2)
            motion = Motion(tuple(measured), (0, 0, 0), motion_sigma**2 * np.eye(6), 3 * motion_sigma**2, 50, 1e3)
            gyro = GyroSample(tuple(rates + bias + rng.normal(0, gyro_sigma, 3)), gyro_sigma**2, True)
            track.predict_state(index * DT, motion if has_motion else None, gyro if has_gyro else None, 0.0)
        if index < 60:
            decays = np.exp(-(DT + SECONDS_PER_RADIAN * abs(step @ gravity)) / np.array(CORRELATION_TIMES_S))
            skyline = decays * skyline + rng.normal(0, np.sqrt(1 - decays**2))
            errors = compute_skyline_sigma(horizon_sigma) * rng.normal(skyline, WHITE_NOISE_FRACTIONS)
            centre_ray = normalize(np.cross(gravity, [1.0, 0, 0]))
            noisy = normalize(gravity + errors @ [centre_ray, np.cross(gravity, centre_ray)])
            centre_ray = normalize(np.cross(noisy, [1.0, 0, 0]))
            measurement = Measurement(tuple(noisy), tuple(centre_ray), horizon_sigma, horizon_sigma, 9.0)
            if index:
                track.update_state(measurement)
            else:
                track = track.start_from(measurement, keep_rates=False)
    error = track.gravity - gravity
    inverse = np.linalg.pinv(track.gravity_covariance, rcond=1e-3)
    return error @ inverse @ error / 2, np.mean((track.gyro_bias - bias) ** 2) / track.bias_sigma**2


@pytest.mark.parametrize(("has_gyro", "has_motion"), [(False, True), (True, False), (True, True)])
def test_covariance_is_consistent_after_an_outage(has_gyro, has_motion):
    rng = np.random.default_rng(6)
    mean_squares = np.mean([simulate_outage(rng, has_gyro, has_motion) for _ in range(40)], axis=0)
    assert all(0.6 < mean_square < 1.4 for mean_square in mean_squares)


def track_rolled_lines(rolls_deg, sigma_deg, yaw_rate=0.0):
    """A level camera with exact image motion, whose measured lines are rolled. Returns the final track."""
    motion = Motion((0.0, yaw_rate * DT, 0.0), (0, 0, 0), 1e-8 * np.eye(6), 3e-8, 50, 1e3)
    sigma, track = math.radians(sigma_deg), Track()
    track.restart(0.0, None)
    for index, roll in enumerate(np.radians(rolls_deg)):
        measurement = Measurement((math.sin(roll), math.cos(roll), 0.0), (0.0, 0.0, 1.0), sigma, sigma, 9.0)
        if index:
            track.predict_state(index * DT, motion, None, 0.0)
            track.update_state(measurement)
        else:
            track = track.start_from(measurement, keep_rates=False)
    return track


def test_jump_of_the_line_in_a_frame_without_motion_is_no_rate():
    track, pitch = track_rolled_lines([0] * 30, 1.0), math.radians(4)
    track.predict_state(30 * DT, None, None, 0.0)
    gravity, centre_ray = (0.0, math.cos(pitch), math.sin(pitch)), (0.0, -math.sin(pitch), math.cos(pitch))
    track.update_state(Measurement(gravity, centre_ray, 0.02, 0.02, 9.0))
    assert math.degrees(math.hypot(*track.rates)) < 5


def test_jump_of_an_imprecise_line_after_motion_fails_is_no_manoeuvre():
    track, roll = track_rolled_lines([0] * 30, 1.5), math.radians(7)
    for index in range(30, 36):
        track.predict_state(index * DT, None, None, 0.0)
        gravity = (math.sin(roll), math.cos(roll), 0.0) if index == 35 else (0.0, 1.0, 0.0)
        track.update_state(Measurement(gravity, (0.0, 0.0, 1.0), 0.026, 0.026, 9.0))
    assert math.degrees(track.gravity[0]) < 5 and math.degrees(math.hypot(*track.rates)) < 30


def test_noise_in_the_first_lines_is_no_rate_about_the_vertical():
    track = Track()
    track.restart(0.0, None)
    for index, (roll, pitch) in enumerate(np.radians([(0, -20), (0, -18), (0.6, -16)])):
        gravity = math.sin(roll) * math.cos(pitch), math.cos(roll) * math.cos(pitch), -math.sin(pitch)
        line = Measurement(gravity, (0.0, math.sin(pitch), math.cos(pitch)), 0.002, 0.002, 9.0)
        if index:
            track.predict_state(index * DT, None, None, 0.0)
            track.update_state(line)
        else:
            track = track.start_from(line, keep_rates=False)
    assert abs(math.degrees(np.dot(track.rates, track.gravity))) < 10


def test_sigma_is_not_averaged_away_in_straight_flight():
    straight, turning = (track_rolled_lines([0] * 150, 1.0, rate) for rate in (0.0, 0.5))
    assert 0.9 < math.degrees(math.hypot(straight.tilt_sigma, compute_terrain_sigma(straight.tilt_sigma))) < 1.3
    assert turning.tilt_sigma < 0.95 * straight.tilt_sigma


def track_roll_rates(rates, sigma):
    """The roll rates estimated from image motion with a noise of `sigma`. All are in rad/s."""
    rng, track, covariance = np.random.default_rng(7), Track(), (sigma * DT) ** 2 * np.eye(6)
    track.restart(0.0, None)
    for index, mean_rate in enumerate((rates[1:] + rates[:-1]) / 2, 1):
        rotation = tuple(DT * rng.normal((0, 0, mean_rate), sigma))
        track.predict_state(index * DT, Motion(rotation, (0, 0, 0), covariance, 3 * covariance[0, 0], 50, 1e3), None, 0)
        yield track.rates[2]


def test_noisy_image_motion_is_smoothed_in_calm_flight():
    rates = np.radians(20) * np.sin(1.5 * DT * np.arange(300))
    errors = np.degrees([*track_roll_rates(rates, math.radians(3))] - rates[1:])
    assert np.sqrt(np.mean(errors[10:] ** 2)) < 2


def test_rates_do_not_lag_under_constant_acceleration():
    rates = np.radians(300) * DT * np.maximum(np.arange(40) - 20, 0)
    errors = np.degrees([*track_roll_rates(rates, math.radians(0.1))] - rates[1:])
    assert np.abs(errors[26:]).max() < 1  # the interval's mean is 5°/s behind


@pytest.mark.parametrize(("sigma_deg", "low_deg", "high_deg"), [(1.3, 0.0, 1.0), (0.2, 2.4, 3.1)])
def test_jump_of_the_line_moves_the_attitude_only_if_the_line_is_precise(sigma_deg, low_deg, high_deg):
    track = track_rolled_lines([0] * 60 + [3] * 30, sigma_deg)
    assert low_deg <= math.degrees(track.gravity[0]) < high_deg
