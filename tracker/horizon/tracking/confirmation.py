"""When a line that the confirmed track does not expect may start a track of its own."""

import math
from dataclasses import dataclass

from tracker.attitude import compute_angle_between
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.tracking.track import EXTRAPOLATION_TIMEOUT_S, HIGH_CONFIDENCE_LOG_ODDS, Track

CONFIRMATION_HIT_COUNT = 3  # to replace a track, or to start one from low-confidence measurements
# At a low frame rate frames are nearly independent, so two lines are enough if they agree but are no fixed edge.
MIN_PAIR_ANGLE, MAX_PAIR_ANGLE = math.radians(1.5), math.radians(10)
ESTABLISHED_HIT_COUNT = 10
VERIFICATION_TIMEOUT_S = 4.0  # for which a line that may be an obstruction's has to persist, unless it moves
MIN_VERIFYING_ANGLE = math.radians(1.5)  # a line that has moved this far, besides its sigmas, is part of the scene
CERTAIN_LOG_ODDS, CERTAIN_SIGMA = math.log(0.99 / 0.01), math.radians(1)
MAX_INVERSION_ANGLE, INVERSION_MARGIN = math.radians(30), 1.0  # the margin is in log odds


@dataclass(frozen=True, slots=True)
class TentativeTrack:
    track: Track
    first_measurement: Measurement
    start_time_s: float
    is_contested: bool  # it contradicts an established track that the camera itself supports

    @property
    def age_s(self) -> float:
        return self.track.time_s - self.start_time_s

    def is_confirmable(
        self, measurement: Measurement, would_replace: bool, is_suspect: bool, moving_time_s: float, dt: float
    ) -> bool:
        """`measurement` is its latest, which `is_suspect` of being inverted or fixed to the camera.

        `moving_time_s` is when the scene was last seen to move, and `dt` is the frame interval.
        """
        is_confident, first = measurement.log_odds >= HIGH_CONFIDENCE_LOG_ODDS, self.first_measurement
        # A second frame proves nothing at a low frame rate, and the first frame of a video has none before it.
        is_alone = dt > EXTRAPOLATION_TIMEOUT_S
        angle = compute_angle_between(first.gravity, measurement.gravity)
        if self.age_s < VERIFICATION_TIMEOUT_S:
            has_moved = angle > MIN_VERIFYING_ANGLE + first.sigma + measurement.sigma
            if is_suspect or (self.is_contested and not (has_moved and (is_confident or not would_replace))):
                return False
            # When a moving scene has just left the view, what remains may be an obstruction against the sky.
            has_lost_scene = 0 < self.start_time_s - moving_time_s < VERIFICATION_TIMEOUT_S
            is_certain = measurement.log_odds >= CERTAIN_LOG_ODDS and measurement.sigma < CERTAIN_SIGMA
            if has_lost_scene and not (has_moved or is_alone or is_certain):
                return False
        if is_alone and not would_replace and self.track.hit_count > 1 and MIN_PAIR_ANGLE < angle < MAX_PAIR_ANGLE:
            return True
        if would_replace or not is_confident:
            return self.track.hit_count >= CONFIRMATION_HIT_COUNT
        return self.track.hit_count > 1 or is_alone


def is_weak_inversion(track: Track, measurement: Measurement) -> bool:
    """The track's own line with sky and ground exchanged is no manoeuvre: the more confident reading stands."""
    x, y, z = measurement.gravity
    return (
        track.hit_count >= ESTABLISHED_HIT_COUNT
        and measurement.log_odds < max(track.mean_log_odds + INVERSION_MARGIN, HIGH_CONFIDENCE_LOG_ODDS)
        and compute_angle_between((-x, -y, -z), track.gravity) < MAX_INVERSION_ANGLE
    )
