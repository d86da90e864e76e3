"""A line that stays where it is in the frame while the scene moves across it is no horizon."""

import math
from dataclasses import dataclass

from mlda_engine.runtime.jit import get_python_function
from mlda_engine.types import Vector
from tracker.attitude import compute_angle_between
from tracker.horizon import rotation
from tracker.horizon.detect.verification import Measurement
from tracker.horizon.motion.estimator import Motion
from tracker.horizon.rotation import ZERO_VECTOR

MAX_ANCHOR_COUNT = 3
ANCHOR_TIMEOUT_S = 1.5  # image motion drifts, so an older anchor proves nothing
FIXED_TIMEOUT_S = 3.0  # a line stays rejected this long after it last failed to move
MATCH_ANGLE, FIXED_MATCH_ANGLE = math.radians(1), math.radians(3)  # within which a line is an anchor's
MIN_SCENE_ANGLE = math.radians(1.2)  # that the scene must have moved, besides SCENE_SIGMAS
SCENE_SIGMAS, SLOPE_SIGMA = 3.0, 0.06
MIN_SUSPECT_ANGLE = math.radians(0.3)
MIN_VOTE_COUNT = 2
MAX_LINE_FRACTION = 0.3  # of the scene's movement, that a fixed line may seem to move

_build_scene_rotation = get_python_function(rotation.build_scene_rotation)
_transform_vector = get_python_function(rotation.transform_vector)


@dataclass(slots=True)
class Anchor:
    """A measured line, as its plane normal in optical axes."""

    in_camera: Vector  # where it is now if it is fixed to the camera
    in_scene: Vector | None = None  # and if it is part of the scene; None after a frame without image motion
    time_s: float = 0.0
    sigma: float = 0.0  # of `in_scene`
    fixed_until_s: float = -math.inf
    # Each measurement votes on whether the line's last step was closer to none (+1) or to the scene's (-1). So a
    # skyline whose error happens to cancel the scene's movement is not taken for a fixed line.
    vote_count: int = 0
    last_line: Vector = ZERO_VECTOR
    last_in_scene: Vector = ZERO_VECTOR

    def restart(self, time_s: float) -> None:
        self.in_scene = self.last_line = self.last_in_scene = self.in_camera
        self.time_s, self.sigma, self.vote_count = time_s, 0.0, 0

    def add_vote(self, line: Vector, in_scene: Vector) -> None:
        expected = [
            last + now - before for last, now, before in zip(self.last_line, in_scene, self.last_in_scene, strict=True)
        ]
        self.vote_count += 1 if math.dist(line, self.last_line) < math.dist(line, expected) else -1
        self.last_line, self.last_in_scene = line, in_scene


class FixedLineDetector:
    def __init__(self) -> None:
        self._anchors: list[Anchor] = []
        self._time_s = 0.0
        self.is_suspect = False  # whether the last line lags behind the scene, though not yet by enough to be rejected

    def rotate_scene(self, time_s: float, motion: Motion | None, drift_sigma: float) -> None:
        self._time_s = time_s
        self._anchors = [
            anchor
            for anchor in self._anchors
            if time_s < anchor.fixed_until_s or (motion and time_s < anchor.time_s + ANCHOR_TIMEOUT_S)
        ]
        matrix = _build_scene_rotation(motion.rotation) if motion else None
        for anchor in self._anchors:
            if motion and matrix and anchor.in_scene and time_s < anchor.time_s + ANCHOR_TIMEOUT_S:
                anchor.in_scene = _transform_vector(matrix, anchor.in_scene)
                # The errors of successive frames may add up, and a sloping skyline changes as the camera pans along it.
                panning = abs(math.sumprod(motion.rotation, anchor.in_scene))
                anchor.sigma += max(math.sqrt(motion.variance) / 2, drift_sigma) + SLOPE_SIGMA * panning
            else:
                anchor.in_scene = None

    def is_fixed(self, measurement: Measurement, is_expected: bool) -> bool:
        """`is_expected` says that a track predicts the line: the horizon may pass behind a fixed edge."""
        gravity, time_s, self.is_suspect = measurement.gravity, self._time_s, False
        for anchor in self._anchors:
            was_fixed = time_s < anchor.fixed_until_s
            angle = compute_angle_between(gravity, anchor.in_camera)
            angle = min(angle, math.pi - angle) if was_fixed else angle
            if angle > (FIXED_MATCH_ANGLE if was_fixed else MATCH_ANGLE) + measurement.sigma:
                continue
            if anchor.in_scene is None:
                anchor.restart(time_s)
                return was_fixed and not is_expected
            anchor.add_vote(gravity, anchor.in_scene)
            scene_angle = compute_angle_between(anchor.in_scene, anchor.in_camera)
            limit = MIN_SCENE_ANGLE + SCENE_SIGMAS * anchor.sigma + measurement.sigma * (2 if is_expected else 1)
            self.is_suspect = anchor.vote_count > 0 and scene_angle > max(MIN_SUSPECT_ANGLE, 2 * angle)
            has_votes = was_fixed or anchor.vote_count >= MIN_VOTE_COUNT
            if has_votes and scene_angle > limit and angle < MAX_LINE_FRACTION * scene_angle:
                anchor.fixed_until_s, anchor.in_scene = time_s + FIXED_TIMEOUT_S, None
                return True
            return was_fixed and not is_expected
        if len(self._anchors) == MAX_ANCHOR_COUNT:
            self._anchors.remove(min(self._anchors, key=lambda anchor: (anchor.fixed_until_s, anchor.time_s)))
        self._anchors.append(Anchor(in_camera=gravity))
        self._anchors[-1].restart(time_s)
        return False
