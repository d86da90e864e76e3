"""One hypothesis about the attitude: a filter, the noise levels that it is given, and its history."""

import copy
import math
from typing import Self

import numpy as np

from mlda_engine.types import Vector
from tracker.attitude import compute_angle_between
from tracker.fix import Propagation
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.rotation import ZERO_VECTOR, Matrix
from tracker.horizon.tracking import filter as kalman
from tracker.horizon.tracking.filter import ACCELERATION, BIAS, DRIFT, GRAVITY, RATES, SCALE, STATE_SIZE
from tracker.horizon.tracking.gyro_monitor import GyroSample
from tracker.horizon.tracking.horizon_update import MANOEUVRE_ACCELERATION, SECONDS_PER_RADIAN, fuse_horizon
from tracker.horizon.tracking.sigmas import compute_relief_drift, compute_skyline_sigma

EXTRAPOLATION_TIMEOUT_S = 0.21  # of coasting on the last rates alone
AID_TIMEOUT_S = 0.11  # until then the rates from a gyro or image motion hold, and a jump of the line is no manoeuvre
MAX_COASTING_SIGMA = math.radians(5)
INITIAL_RATE_SIGMA = math.radians(150)  # rad/s
INITIAL_VERTICAL_RATE_SIGMA = math.radians(20)  # rad/s; lines hardly show it, so their noise would set a wider one
INITIAL_BIAS_SIGMA = math.radians(2)  # rad/s
INITIAL_SCALE_SIGMA = 0.012
# The sigma of white angular acceleration in a frame, in rad/s²: with the horizon alone, and with nothing observed.
UNAIDED_ACCELERATION, BLIND_ACCELERATION = math.radians(60), math.radians(250)
AIDED_JERK = math.radians(400)  # rad/s³; times the frame interval, it is that sigma with a gyro or image motion
GYRO_NOISE_RATIO = 3.0  # of the rates' change in a frame to a gyro's sigma: its errors persist, so smoothing only lags
HIGH_CONFIDENCE_LOG_ODDS = math.log(0.95 / 0.05)
MANOEUVRE_RATE = math.radians(40)  # rad/s; the gate also allows for MANOEUVRE_ACCELERATION, up to this mean rate
MAX_MEASURED_INTERVAL_S = 0.07  # for which it does so when image motion has measured the step
GATE_SIGMAS, MIN_GATE, MAX_GATE = 3.0, math.radians(2), math.radians(75)
# The gate of a line with low confidence is at most this angle, or this rate times the frame interval if that is more;
# and less after two frames in which nothing was observed.
MAX_WEAK_GATE, MAX_WEAK_RATE, MAX_BLIND_GATE = math.radians(8), math.radians(80), math.radians(4)
MAX_MOTION_SIGMA = math.radians(0.5)  # of the tilt in one frame, for image motion to count as carrying the attitude
LOG_ODDS_FRAME_COUNT = 100  # over which the mean is taken
VERTICAL_RATE_TIME_S = 0.5  # time constant with which the rate about gravity decays while nothing observes it


class Track:
    """Starts with unknown rates and no attitude. Rates and bias are estimated with or without an attitude."""

    def __init__(self) -> None:
        self._state, self._covariance = np.zeros(STATE_SIZE), np.zeros((STATE_SIZE, STATE_SIZE))
        self._state[GRAVITY + 2], self._covariance[SCALE, SCALE] = 1.0, INITIAL_SCALE_SIGMA**2
        self._manoeuvre = np.zeros(3)  # see `kalman.predict_state`
        self._skyline_variances = np.zeros(2)  # prior variances of the skyline's two states; 0 before a measurement
        self._skyline_age_s = 0.0  # since the last measurement, with changes of heading counted as time
        self._aided_time_s = -math.inf  # of the last gyro sample or image motion
        self._reset_block(DRIFT, 1.0)
        self.reset_rates()
        self.reset_bias(INITIAL_BIAS_SIGMA)
        self.time_s = self.measurement_time_s = -math.inf
        self.observed_time_s = -math.inf  # of the last horizon, gyro sample or image motion
        self.propagation: Propagation | None = None  # what carried the last step
        self.has_rates = False
        self.hit_count, self.miss_count = 0, 1  # frames with a measurement, and frames since the last one
        self.gyro_rotation = ZERO_VECTOR  # what the gyro alone has integrated since the last measurement
        self.measured_sigma = 0.0  # `tilt_sigma` at the last measurement, which tells how rugged the terrain is
        self.mean_log_odds = 0.0  # of its measurements
        self.centre_ray: Vector = (0.0, 0.0, 1.0)
        self._dt = 0.0

    @property
    def gravity(self) -> Vector:
        return self._get_vector(GRAVITY)

    @property
    def rates(self) -> Vector:
        return self._get_vector(RATES)

    @property
    def gyro_bias(self) -> Vector:
        return self._get_vector(BIAS)

    @property
    def gravity_covariance(self) -> Matrix:
        return self._covariance[:3, :3].tolist()

    @property
    def tilt_sigma(self) -> float:
        """Of gravity's direction on each axis."""
        return math.sqrt(_compute_trace(self._covariance, GRAVITY) / 2)

    @property
    def bias_sigma(self) -> float:
        return math.sqrt(_compute_trace(self._covariance, BIAS) / 3)

    @property
    def is_observed(self) -> bool:
        """Whether the latest frame had a horizon, a gyro sample or image motion."""
        return self.observed_time_s == self.time_s

    @property
    def is_current(self) -> bool:
        """Whether its attitude may still be reported."""
        is_recent = self.time_s - self.observed_time_s <= EXTRAPOLATION_TIMEOUT_S
        return is_recent and (not self.miss_count or self.tilt_sigma <= MAX_COASTING_SIGMA)

    def start_from(self, measurement: Measurement, keep_rates: bool) -> Self:
        """A new track at `measurement`, with this one's gyro bias."""
        track = copy.copy(self)
        track._state, track._covariance = self._state.copy(), self._covariance.copy()
        track._manoeuvre = self._manoeuvre.copy()
        track._state[:3], track._skyline_variances, track.hit_count = measurement.gravity, np.zeros(2), 0
        track._reset_block(GRAVITY, 1.0)
        vertical = np.outer(measurement.gravity, measurement.gravity)
        track._covariance[:3, :3] -= vertical
        if not keep_rates:
            track.reset_rates()
            excess = INITIAL_RATE_SIGMA**2 - INITIAL_VERTICAL_RATE_SIGMA**2
            track._covariance[RATES : RATES + 3, RATES : RATES + 3] -= excess * vertical
        track.update_state(measurement)
        return track

    def restart(self, time_s: float, gyro: GyroSample | None) -> None:
        """Continue from `time_s` without a prediction."""
        self.time_s = self.observed_time_s = time_s
        self.propagation, self._dt, self.miss_count = None, 0.0, self.miss_count + 1
        if gyro and gyro.is_trusted:
            kalman.fuse_gyro(self._state, self._covariance, self._manoeuvre, 0.0, gyro.rates, gyro.variance, True)
            self.has_rates = True

    def reset_rates(self) -> None:
        self._state[RATES : RATES + 3], self.has_rates = 0.0, False
        self._aided_time_s = -math.inf
        self._reset_acceleration()
        self._reset_block(RATES, INITIAL_RATE_SIGMA**2)

    def reset_bias(self, sigma: float) -> None:
        self._reset_block(BIAS, sigma**2)

    def predict_state(self, time_s: float, motion: Motion | None, gyro: GyroSample | None, drift_sigma: float) -> None:
        """Advance to `time_s`. `drift_sigma` is the error of `motion` that may persist, in radians."""
        state, covariance, manoeuvre = self._state, self._covariance, self._manoeuvre
        dt, self.time_s = time_s - self.time_s, time_s
        acceleration, self.propagation = min(AIDED_JERK * dt, UNAIDED_ACCELERATION), None
        if motion and motion.variance < MAX_MOTION_SIGMA**2:
            self.propagation = "motion"
        if gyro and gyro.is_trusted:
            self.propagation = "gyro"
            acceleration = max(acceleration, GYRO_NOISE_RATIO * math.sqrt(gyro.variance) / dt)
        if motion:
            rotation = motion.rotation
        elif gyro and gyro.is_trusted:
            p, q, r = ((state[RATES : RATES + 3] + gyro.rates - state[BIAS:]) * (dt / 2)).tolist()
            rotation, total = (p, q, r), self.gyro_rotation
            self.gyro_rotation = total[0] + p, total[1] + q, total[2] + r
        else:
            acceleration = UNAIDED_ACCELERATION
            self._reset_acceleration()  # it is too noisy to extrapolate
            vertical_rate = math.sumprod(self.rates, self.gravity)
            state[RATES : RATES + 3] -= min(dt / VERTICAL_RATE_TIME_S, 1) * vertical_rate * state[:3]
            p, q, r = self.rates
            rotation = p * dt, q * dt, r * dt
        kalman.predict_state(state, covariance, manoeuvre, dt, rotation, acceleration**2)
        if motion:
            drift_sigma += compute_relief_drift(motion, dt, self.measured_sigma)
            kalman.fuse_motion(state, covariance, manoeuvre, dt, rotation, motion.covariance, drift_sigma, bool(gyro))
        if gyro:
            kalman.fuse_gyro(state, covariance, manoeuvre, dt, gyro.rates, gyro.variance, gyro.is_trusted)
        self._dt, self.miss_count = dt, self.miss_count + 1
        self._skyline_age_s += dt + SECONDS_PER_RADIAN * abs(math.sumprod(rotation, self.gravity))
        if self.propagation:
            self.observed_time_s, self._aided_time_s, self.has_rates = time_s, time_s, True

    def is_within_gate(self, measurement: Measurement) -> bool:
        if (angle := compute_angle_between(measurement.gravity, self.gravity)) < MIN_GATE:
            return True
        elapsed_s = max(self.time_s - self.observed_time_s, self._dt)
        if self.propagation == "motion":
            elapsed_s = min(elapsed_s, MAX_MEASURED_INTERVAL_S)
        max_gate = MAX_GATE
        if measurement.log_odds < HIGH_CONFIDENCE_LOG_ODDS:
            max_gate = MAX_BLIND_GATE if elapsed_s > 2.5 * self._dt else max(MAX_WEAK_GATE, MAX_WEAK_RATE * self._dt)
        manoeuvre = min(MANOEUVRE_ACCELERATION * elapsed_s**2 / 4, MANOEUVRE_RATE * elapsed_s)
        sigma = math.hypot(self.tilt_sigma, manoeuvre, measurement.sigma / 2)
        return angle < min(MIN_GATE + GATE_SIGMAS * sigma, max_gate)

    def update_state(self, measurement: Measurement) -> None:
        fuse_horizon(
            self._state,
            self._covariance,
            self._skyline_variances,
            measurement.gravity,
            measurement.centre_ray,
            (compute_skyline_sigma(measurement.offset_sigma), compute_skyline_sigma(measurement.rotation_sigma)),
            self._skyline_age_s,
            0.0 if self.time_s - self._aided_time_s < AID_TIMEOUT_S else self.time_s - self.observed_time_s,
            self.propagation == "gyro",
        )
        self.centre_ray, self.has_rates = measurement.centre_ray, self.has_rates or self.hit_count > 0
        self._skyline_age_s, self.measured_sigma = 0.0, self.tilt_sigma
        self.measurement_time_s = self.observed_time_s = self.time_s
        self.hit_count, self.miss_count, self.gyro_rotation = self.hit_count + 1, 0, ZERO_VECTOR
        self.mean_log_odds += (measurement.log_odds - self.mean_log_odds) / min(self.hit_count, LOG_ODDS_FRAME_COUNT)

    def end_frame(self) -> None:
        """Allow for a manoeuvre if nothing was observed in this frame."""
        if not self.is_observed:
            kalman.add_acceleration_noise(self._covariance, self.gravity, self._dt, BLIND_ACCELERATION**2)

    def _reset_acceleration(self) -> None:
        self._state[ACCELERATION : ACCELERATION + 3] = self._manoeuvre[:] = 0.0
        self._reset_block(ACCELERATION, kalman.ACCELERATION_SIGMA**2)

    def _get_vector(self, start: int) -> Vector:
        item = self._state.item
        return item(start), item(start + 1), item(start + 2)

    def _reset_block(self, start: int, variance: float) -> None:
        block = slice(start, start + 3)
        self._covariance[block] = self._covariance[:, block] = 0
        np.fill_diagonal(self._covariance[block, block], variance)


def _compute_trace(covariance: np.ndarray, start: int) -> float:
    item = covariance.item
    return max(item(start, start) + item(start + 1, start + 1) + item(start + 2, start + 2), 0.0)
