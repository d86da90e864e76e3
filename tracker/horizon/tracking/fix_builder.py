"""Converts gravity in optical axes to a Fix in body axes."""

import functools
import math
from typing import Any

import numpy as np

from mlda_engine import sphere
from mlda_engine.errors import InputError
from mlda_engine.runtime.jit import get_python_function, kernel
from mlda_engine.types import Vector
from tracker.attitude import compute_roll_and_pitch
from tracker.camera import Lens, Mount
from tracker.fix import Fix, Status
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.verification import Measurement, compute_centre_ray
from tracker.horizon.great_circle import SAMPLE_COUNT, X, Y, allocate_sample_points, sample_great_circle
from tracker.horizon.motion.lens_check import LensCheck
from tracker.horizon.projection import SIDE, ProjectionTable
from tracker.horizon.rotation import ZERO_VECTOR, Matrix, transform_vector
from tracker.horizon.tracking.sigmas import OFFSET_CALIBRATION, ROTATION_CALIBRATION, compute_terrain_sigma, widen_sigma
from tracker.horizon.tracking.track import MAX_COASTING_SIGMA
from tracker.horizon.tracking.track_manager import TrackManager

READOUT_SIGMA_S = 0.0015  # a rolling shutter reads the horizon's rows before or after the frame's time
GYRO_SCALE_SIGMA = 0.005  # a scale error adds up over a rotation, which the filter's white noise does not
STEEP_PITCH = math.radians(75)

_NO_ERROR: Matrix = (ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR)
_dot, _transform_vector = get_python_function(sphere.dot), get_python_function(transform_vector)


class FixBuilder:
    def __init__(self, mount: Mount, has_lens: bool, dip: float) -> None:
        if not has_lens and (mount.pitch_deg or mount.yaw_deg):
            raise InputError("a camera that is tilted or turned needs its lens: give a lens file or a field of view")
        self._has_lens, self._dip = has_lens, dip
        self._to_body: Matrix = mount.body_from_optical.tolist()
        self._to_optical: Matrix = mount.body_from_optical.T.tolist()
        self._sample_points, self._horizon = allocate_sample_points(), np.zeros((SAMPLE_COUNT, 2))
        self._point_count = 0

    @property
    def horizon(self) -> np.ndarray:
        """The last fix's horizon, as a polyline in the frame's pixels."""
        return self._horizon[: self._point_count].copy()

    def rotate_to_optical(self, body: Vector) -> Vector:
        return _transform_vector(self._to_optical, body)

    def project_horizon(self, generator: CandidateGenerator, down: Vector) -> np.ndarray:
        """The horizon for the gravity `down`, in body axes, as a polyline in the frame's pixels."""
        gravity, points = self.rotate_to_optical(down), np.zeros((SAMPLE_COUNT, 2))
        size = generator.lens.size
        return points[: _project_horizon(generator.projection, gravity, self._dip, size, self._sample_points, points)]

    def build_invalid_fix(
        self, time_s: float | None, confidence: float, reason: str | None, status: Status = "no_horizon", **fields: Any
    ) -> Fix:
        self._point_count = 0
        return Fix(status=status, time_s=time_s, confidence=confidence, reason=reason, **fields)

    def build_frame_fix(
        self, generator: CandidateGenerator, time_s: float | None, measurement: Measurement, confidence: float
    ) -> Fix:
        """The fix of one measurement alone."""
        variances = (
            widen_sigma(measurement.offset_sigma, *OFFSET_CALIBRATION) ** 2,
            widen_sigma(measurement.rotation_sigma, *ROTATION_CALIBRATION) ** 2,
        )
        attitude = self._build_attitude(generator, measurement.gravity, measurement.centre_ray, variances, _NO_ERROR)
        measured = self._build_measured_attitude(measurement)
        return Fix(status="tracking", time_s=time_s, confidence=confidence, **attitude, **measured)

    def build_track_fix(
        self,
        generator: CandidateGenerator,
        manager: TrackManager,
        lens_check: LensCheck,
        measurement: Measurement | None,
        confidence: float,
        reason: str | None,
    ) -> Fix:
        """The fix of the confirmed track, which is coasting if there is a `reason`."""
        track, fields = manager.track, dict[str, Any]()
        gravity, rates = track.gravity, track.rates
        if self._has_lens:
            zoom = lens_check.zoom
            fields["suggested_hfov"] = zoom and _compute_hfov(generator.lens, round(zoom, 2))
            fields["gyro_bias"] = _transform_vector(self._to_body, track.gyro_bias) if manager.gyro else None
        if not manager.has_attitude or manager.is_ambiguous:
            return self.build_invalid_fix(track.time_s, confidence, reason, **fields)

        common = (READOUT_SIGMA_S * math.hypot(*rates)) ** 2 + compute_terrain_sigma(track.measured_sigma) ** 2
        if reason:
            common += (GYRO_SCALE_SIGMA * math.hypot(*track.gyro_rotation)) ** 2
            common += manager.gyro_monitor.error_variance * (track.propagation == "gyro")
        # A wrong focal length scales the horizon's angle from the optical axis.
        lens_sigma = lens_check.relative_error * math.asin(min(abs(gravity[2]), 1.0)) * self._has_lens
        variances = lens_sigma**2 + common, common
        attitude = self._build_attitude(generator, gravity, track.centre_ray, variances, track.gravity_covariance)
        if measurement and not reason:
            attitude |= self._build_measured_attitude(measurement)
        elif self._is_too_uncertain(attitude):
            return self.build_invalid_fix(track.time_s, confidence, reason, **fields)
        has_rates = self._has_lens and track.has_rates and track.is_observed
        return Fix(
            status="coasting" if reason else "tracking",
            time_s=track.time_s,
            rates=_transform_vector(self._to_body, rates) if has_rates else None,
            confidence=confidence,
            reason=reason,
            propagation=track.propagation if reason else None,
            **attitude,
            **fields,
        )

    def _build_attitude(
        self,
        generator: CandidateGenerator,
        gravity: Vector,
        centre_ray: Vector,
        variances: tuple[float, float],
        covariance: Matrix,
    ) -> dict[str, Any]:
        """The attitude's fields. Its error is the sum of the line's two `variances` and the filter's `covariance`.

        An offset error rotates gravity toward `centre_ray`, and a rotation error rotates it about that ray.
        """
        self._point_count = _project_horizon(
            generator.projection, gravity, self._dip, generator.lens.size, self._sample_points, self._horizon
        )
        down = _transform_vector(self._to_body, gravity)
        roll, pitch = compute_roll_and_pitch(down)
        roll_direction = self.rotate_to_optical((0.0, math.cos(roll), -math.sin(roll)))
        offset_weight, (offset, rotation) = min(_dot(centre_ray, roll_direction) ** 2, 1.0), variances
        across = _dot(roll_direction, _transform_vector(covariance, roll_direction))
        roll_variance = offset_weight * offset + (1 - offset_weight) * rotation + across
        pitch_variance = offset + rotation + covariance[0][0] + covariance[1][1] + covariance[2][2] - roll_variance
        fields = {
            "roll": roll,
            "roll_sigma": min(math.sqrt(roll_variance) / max(math.cos(pitch), 1e-9), math.pi),
            "line": (*self._horizon[0].tolist(), *self._horizon[-1].tolist()) if self._point_count else None,
        }
        if self._has_lens:
            fields |= {"pitch": pitch, "pitch_sigma": math.sqrt(pitch_variance), "down": down}
        return fields

    def _build_measured_attitude(self, measurement: Measurement) -> dict[str, Any]:
        roll, pitch = compute_roll_and_pitch(_transform_vector(self._to_body, measurement.gravity))
        return {"measured_roll": roll, "measured_pitch": pitch if self._has_lens else None}

    def _is_too_uncertain(self, attitude: dict[str, Any]) -> bool:
        """Near the vertical, roll is undefined though `down` is not: there its sigma counts as an error of `down`."""
        pitch = attitude.get("pitch", 0.0)
        roll_sigma = attitude["roll_sigma"] * (math.cos(pitch) if abs(pitch) > STEEP_PITCH else 1)
        return max(roll_sigma, attitude.get("pitch_sigma", 0.0)) > MAX_COASTING_SIGMA


@functools.lru_cache(maxsize=8)
def _compute_hfov(lens: Lens, zoom: float) -> float:
    """The horizontal field of view of `lens` with its focal length multiplied by `zoom`."""
    cosine = lens.rays((lens.cx + lens.width / 2 / zoom, lens.cy))[2]
    return 2 * math.acos(cosine) if math.isfinite(cosine) else math.pi


@kernel
def _project_horizon(
    projection: ProjectionTable,
    down: Vector,
    dip: float,
    size: tuple[int, int],
    sample_points: np.ndarray,
    points: np.ndarray,
) -> int:
    """Fill `points` (SAMPLE_COUNT, 2) with the horizon in frame pixels. Returns the point count, 0 if not visible."""
    if not sample_great_circle(projection, down, sample_points):
        return 0
    if dip and not sample_great_circle(
        projection,
        sphere.normalize_vector(
            sphere.combine_linearly(1.0, down, -dip, compute_centre_ray(projection, sample_points, down))
        ),
        sample_points,
    ):
        return 0
    for i in range(SAMPLE_COUNT):
        points[i, 0], points[i, 1] = (
            sample_points[X, i] * size[0] / SIDE - 0.5,
            sample_points[Y, i] * size[1] / SIDE - 0.5,
        )
    return SAMPLE_COUNT
