"""Gating, confirmation and deletion of tracks: one confirmed track, and a tentative one that can replace it."""

import math

from mlda_engine import sphere
from mlda_engine.runtime.jit import get_python_function
from mlda_engine.types import Vector
from tracker.attitude import compute_angle_between
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.analyzer import MAX_INTERVAL_S
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.rotation import ZERO_VECTOR
from tracker.horizon.tracking.confirmation import ESTABLISHED_HIT_COUNT, TentativeTrack, is_weak_inversion
from tracker.horizon.tracking.fixed_lines import FixedLineDetector
from tracker.horizon.tracking.gyro_monitor import GyroMonitor, GyroSample
from tracker.horizon.tracking.sigmas import compute_drift_sigma
from tracker.horizon.tracking.track import (
    AID_TIMEOUT_S,
    EXTRAPOLATION_TIMEOUT_S,
    HIGH_CONFIDENCE_LOG_ODDS,
    MIN_GATE,
    Track,
)

INVERTED = "the sky is on the wrong side"
MAX_MISS_COUNT = 2  # a track outlives this many frames without a measurement, however long they take
CONTEST_TIMEOUT_S = 1.0  # a track that confident lines contradict for this long is deleted
LOG_ODDS_BONUS, BONUS_DURATION_S = 1.5, 0.5
# The bonus applies within this angle of the prediction, plus this rate times the frame interval, up to a maximum.
BONUS_ANGLE, BONUS_RATE, MAX_BONUS_ANGLE = math.radians(3), math.radians(30), math.radians(10)
MAX_STILL_STEP = math.radians(0.2)
FAULT_BIAS_SIGMA = math.radians(30)  # rad/s

_cross = get_python_function(sphere.cross)


class TrackManager:
    """For each frame: `predict_tracks`, then `associate_measurement` if there is one, then `end_frame`."""

    def __init__(self) -> None:
        self.track = Track()
        self.is_confirmed = False  # whether `track` has an attitude
        self.gyro_monitor = GyroMonitor()
        self.gyro: GyroSample | None = None
        self.is_horizon_still = True  # whether the last two measurements were alike
        self._tentative: TentativeTrack | None = None
        self._high_confidence_time_s = self._motion_time_s = self._motion_gap_time_s = -math.inf
        self._moving_time_s = -math.inf  # when the image or the tracked horizon last clearly moved
        self._cut_time_s = -math.inf
        self._last_hit: tuple[Track, Measurement] | None = None
        self._motion: Motion | None = None
        self._dt = math.inf
        self._fixed_lines = FixedLineDetector()

    @property
    def has_attitude(self) -> bool:
        return self.is_confirmed and self.track.is_current

    @property
    def is_ambiguous(self) -> bool:
        """Whether no line has confirmed the track since a cut, or one contradicts it while nothing supports it."""
        is_contested = self._tentative is not None and self._tentative.is_contested
        return self.track.measurement_time_s < self._cut_time_s or (is_contested and not self.track.is_observed)

    def delete_tracks(self) -> None:
        """The gyro's bias and its record of faults are kept."""
        self.track.reset_rates()
        self.is_confirmed, self._tentative, self._last_hit = False, None, None
        self._fixed_lines, self._cut_time_s = FixedLineDetector(), -math.inf

    def report_cut(self) -> None:
        """The last step was a cut, which matters unless a line or a gyro carried the track across it."""
        if not self.track.is_observed:
            self._cut_time_s = self.track.time_s

    def predict_tracks(self, time_s: float, motion: Motion | None, rates: Vector | None, lens_error: float) -> None:
        """`rates` are the gyro's, in optical axes. `lens_error` is the focal length's relative error."""
        track, monitor = self.track, self.gyro_monitor
        self._dt, self._motion = time_s - track.time_s, motion
        if not 0 < self._dt <= MAX_INTERVAL_S:  # the first frame, a gap, or a step back in time
            self.delete_tracks()
            self._dt, self._motion, self.gyro = math.inf, None, monitor.restart(rates)
            track.restart(time_s, self.gyro)
            return
        self.gyro = gyro = monitor.add_sample(rates, self._dt, lens_error)
        drift_sigma = 0.0
        if motion:
            self._moving_time_s = time_s if motion.is_clear else self._moving_time_s
            self._motion_time_s, drift_sigma = time_s, compute_drift_sigma(motion, lens_error)
            if gyro and not self._check_gyro(motion.rotation, motion.variance, lens_error * monitor.get_turn_angle()):
                gyro = gyro._replace(is_trusted=False)
        else:
            self._motion_gap_time_s = time_s
        track.predict_state(time_s, motion, gyro, drift_sigma)
        if self._tentative:  # it has no gyro, so that no fault of the gyro can keep it from being confirmed
            self._tentative.track.predict_state(time_s, motion, None, drift_sigma)
        self._fixed_lines.rotate_scene(time_s, motion, drift_sigma)

    def needs_second_search(self, measurement: Measurement) -> bool:
        """At a low frame rate the prediction is poor, so a weak line is also sought from the last frame's."""
        return EXTRAPOLATION_TIMEOUT_S < self._dt < math.inf and measurement.log_odds < HIGH_CONFIDENCE_LOG_ODDS

    def get_log_odds_bonus(self, measurement: Measurement) -> float:
        """The temporal prior for a measurement in the gate of a recent one that had high confidence without it."""
        track, duration_s = self.track, max(BONUS_DURATION_S, (MAX_MISS_COUNT + 1.5) * self._dt)
        is_recent = self.is_confirmed and track.time_s - self._high_confidence_time_s <= duration_s
        angle = compute_angle_between(measurement.gravity, track.gravity) if is_recent else math.inf
        limit = min(BONUS_ANGLE + BONUS_RATE * self._dt, MAX_BONUS_ANGLE)
        is_near = angle < MIN_GATE or (angle < limit and self._is_expected(measurement))
        return LOG_ODDS_BONUS if is_near else 0.0

    def associate_measurement(self, measurement: Measurement, may_be_inverted: bool = False) -> str | None:
        """Returns None if it updated the track, or else the reason. One that `may_be_inverted` starts no track."""
        time_s, is_expected = self.track.time_s, self._is_expected(measurement)
        is_confident = measurement.log_odds >= HIGH_CONFIDENCE_LOG_ODDS
        if self._fixed_lines.is_fixed(measurement, is_expected):
            self.reject_line(measurement)
            return "the line is fixed to the camera"
        if is_expected:
            self._update_track(self.track, measurement)
        elif self.has_attitude and is_weak_inversion(self.track, measurement):
            return INVERTED
        else:
            tentative = self._update_tentative_track(measurement)
            is_suspect = may_be_inverted or self._fixed_lines.is_suspect
            if not tentative.is_confirmable(measurement, self.has_attitude, is_suspect, self._moving_time_s, self._dt):
                if is_confident and tentative.age_s >= CONTEST_TIMEOUT_S:
                    self.is_confirmed = False
                return "horizon jumped" if self.is_confirmed else "track not yet confirmed"
            self.track, self.is_confirmed, self._high_confidence_time_s = tentative.track, True, -math.inf
        self._tentative = None
        if is_confident:
            self._high_confidence_time_s = time_s
        return None

    def reject_line(self, measurement: Measurement) -> None:
        """`measurement` is no horizon, so a track that expects it is deleted too."""
        self.is_confirmed, self._tentative = self.is_confirmed and not self._is_expected(measurement), None

    def end_frame(self) -> None:
        track = self.track
        track.end_frame()
        if track.miss_count > MAX_MISS_COUNT and not track.is_current:
            self.is_confirmed = False
            if track.time_s - track.observed_time_s > EXTRAPOLATION_TIMEOUT_S:
                track.reset_rates()
        if self._tentative:
            track = self._tentative.track
            track.end_frame()
            if track.miss_count > MAX_MISS_COUNT and track.time_s - track.measurement_time_s > EXTRAPOLATION_TIMEOUT_S:
                self._tentative = None

    def _is_expected(self, measurement: Measurement) -> bool:
        """A line that has jumped does not join the track just because the gate has since grown."""
        if not (self.is_confirmed and self.track.is_within_gate(measurement)):
            return False
        if not (self._tentative and self._tentative.is_contested):
            return True
        angle = compute_angle_between(measurement.gravity, self.track.gravity)
        return angle < 2 * compute_angle_between(measurement.gravity, self._tentative.track.gravity) + measurement.sigma

    def _update_tentative_track(self, measurement: Measurement) -> TentativeTrack:
        if self._tentative and self._tentative.track.is_within_gate(measurement):
            self._update_track(self._tentative.track, measurement)
            return self._tentative
        track = self.track
        is_established = self.is_confirmed and track.hit_count >= ESTABLISHED_HIT_COUNT
        is_carried = self._motion_gap_time_s <= track.measurement_time_s
        was_moving = track.time_s - self._moving_time_s <= EXTRAPOLATION_TIMEOUT_S
        self._tentative = TentativeTrack(
            track=track.start_from(measurement, keep_rates=self._motion is not None or self._dt == math.inf),
            first_measurement=measurement,
            start_time_s=track.time_s,
            is_contested=is_established and (is_carried or was_moving),
        )
        self._last_hit = self._tentative.track, measurement
        return self._tentative

    def _update_track(self, track: Track, measurement: Measurement) -> None:
        """Without image motion, two successive horizons are what the gyro is checked against."""
        needs_check = self.gyro and track.time_s - self._motion_time_s > AID_TIMEOUT_S
        if needs_check and self._last_hit and self._last_hit[0] is track and track.miss_count == 1:
            rotation = _cross(measurement.gravity, self._last_hit[1].gravity)
            if not self._check_gyro(rotation, 0.0, measurement.sigma / 2, measurement.gravity) and track is self.track:
                track.reset_rates()
        if self._last_hit:
            step = compute_angle_between(measurement.gravity, self._last_hit[1].gravity)
            self.is_horizon_still = step < MAX_STILL_STEP + measurement.sigma / 4
            if track is self.track and not self.is_horizon_still:
                self._moving_time_s = track.time_s
        track.update_state(measurement)
        self._last_hit = track, measurement

    def _check_gyro(
        self, rotation: Vector, variance: float, tolerance: float, blind_axis: Vector = ZERO_VECTOR
    ) -> bool:
        bias, bias_sigma = self.track.gyro_bias, self.track.bias_sigma
        if self.gyro_monitor.check_rotation(rotation, variance, tolerance, blind_axis, bias, bias_sigma):
            return True
        self.track.reset_bias(FAULT_BIAS_SIGMA)
        if self._tentative:
            self._tentative.track.reset_bias(FAULT_BIAS_SIGMA)
        return False
