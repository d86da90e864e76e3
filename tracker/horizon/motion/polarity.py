"""Whether a line has the sky on the correct side. The ground shows parallax and the sky does not."""

import math

from mlda_engine.runtime.jit import get_python_function
from mlda_engine.types import Vector
from tracker.horizon import rotation
from tracker.horizon.motion.estimator import Motion, MotionEstimator, Refit
from tracker.horizon.rotation import ZERO_VECTOR

MIN_COSINE = math.cos(math.radians(30))  # between two normals of the same line
LINE_TIMEOUT_S = 0.6  # after a longer time without a line, the aircraft may have rolled over
MIN_INLIER_COUNT = 20
ITERATION_COUNT, SUSPECT_ITERATION_COUNT = 3, 5
# The better fit is evidence only within these three limits.
MIN_SPEED = 0.1  # heights per second; clouds pass more slowly
MAX_VELOCITY_CHANGE = 0.5  # relative, between samples; vibration under a rolling shutter mimics an erratic translation
MAX_MEAN_COST = 0.6  # of a match; it is higher with parallax on both sides, as under trees
# A sample is the log ratio of the two fits' costs. The score is their decaying sum.
MAX_SAMPLE, FORGETTING_FACTOR, SCORE_TIME_S = 0.7, 0.95, 10.0
VERIFIED_SCORE, SUSPECT_SCORE, INVERTED_SCORE = 0.5, -0.1, -1.5
# A new or suspect line is sampled in every frame, a verified one in none, and others at this interval in frames.
INITIAL_SAMPLE_COUNT, SETTLED_INTERVAL = 8, 60

_build_scene_rotation = get_python_function(rotation.build_scene_rotation)
_transform_vector = get_python_function(rotation.transform_vector)


class PolarityCheck:
    """The evidence belongs to the last line, and changes its sign if the next has sky and ground exchanged."""

    def __init__(self) -> None:
        self._gravity, self._time_s = ZERO_VECTOR, 0.0
        self._score, self._frame_count = 0.0, 0
        self._velocities = [ZERO_VECTOR, ZERO_VECTOR]  # of the last sample's upright and inverted fits

    @property
    def is_suspect(self) -> bool:
        return self._score < SUSPECT_SCORE

    @property
    def is_inverted(self) -> bool:
        return self._score < INVERTED_SCORE

    def add_line(self, gravity: Vector, time_s: float, estimator: MotionEstimator, motion: Motion | None) -> None:
        """`motion` is the estimator's last, and ends at the frame of the line `gravity`."""
        cosine, interval_s = math.sumprod(gravity, self._gravity), abs(time_s - self._time_s)
        if cosine < MIN_COSINE or interval_s > LINE_TIMEOUT_S:
            is_exchanged = cosine < -MIN_COSINE and interval_s <= LINE_TIMEOUT_S
            self._score, self._frame_count = -self._score * is_exchanged, 0
            self._velocities.reverse()
        self._score *= math.exp(-interval_s / SCORE_TIME_S)
        self._gravity, self._time_s = gravity, time_s
        if self._score < VERIFIED_SCORE and motion and motion.inlier_count >= MIN_INLIER_COUNT:
            self._frame_count += 1
            if self.is_suspect or self._frame_count <= INITIAL_SAMPLE_COUNT or not self._frame_count % SETTLED_INTERVAL:
                self._score = FORGETTING_FACTOR * self._score + self._compute_sample(estimator, motion)

    def _compute_sample(self, estimator: MotionEstimator, motion: Motion) -> float:
        """Positive if the matches fit better with the ground on the line's own side."""
        p, q, r = motion.rotation
        x, y, z = _transform_vector(_build_scene_rotation((-p, -q, -r)), self._gravity)  # in the first frame's axes
        normals = (x, y, z), (-x, -y, -z)
        iteration_count = SUSPECT_ITERATION_COUNT if self.is_suspect else ITERATION_COUNT
        fits = [estimator.refit_matches(1.0, normal, iteration_count) for normal in normals]
        is_evidence = list(map(_is_evidence, fits, self._velocities, strict=True))
        self._velocities = [fit.velocity for fit in fits]
        if not any(is_evidence):
            return 0.0
        upright, inverted = (
            1 + fit.cost + float(estimator.compute_relief_cost(normal, fit.velocity))
            for normal, fit in zip(normals, fits, strict=True)
        )
        return min(max(math.log(inverted / upright), -MAX_SAMPLE), MAX_SAMPLE) * is_evidence[inverted < upright]


def _is_evidence(fit: Refit, last_velocity: Vector) -> bool:
    speed = math.hypot(*fit.velocity)
    is_steady = math.dist(fit.velocity, last_velocity) < MAX_VELOCITY_CHANGE * speed
    return is_steady and speed > MIN_SPEED and fit.cost < MAX_MEAN_COST * fit.match_count
