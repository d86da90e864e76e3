"""Whether the gyro may be trusted. It must agree with the camera, and the camera is always taken to be right."""

import math
from typing import NamedTuple

from mlda_engine.types import Vector
from tracker.horizon.rotation import ZERO_VECTOR

NOISE_SIGMA = math.radians(0.1)  # rad/s, at least
NOISE_TIME_S = 1.0  # time constant of the noise estimate
SCALE_SIGMA = 0.02  # of the rates: the gyro's scale, its alignment and the frames' timestamps
LATENCY_SIGMA_S = 0.01
STUCK_TIMEOUT_S = 0.12  # a sample may repeat for this long, as it does from a gyro that is slower than the video
MIN_CHANGE_COUNT = 5  # a source that has changed less often than this is a constant, not a stuck sensor
RESIDUAL_TIME_S = 1.0  # time constant of the sum of the differences from the camera's rotation
MIN_RESIDUAL_LIMIT, LIMIT_SIGMAS = math.radians(1), 3.0
MAX_BIAS_SIGMA = math.radians(2)  # rad/s; a bias that is less well known excuses no more
ERROR_TIME_S = 10.0  # time constant of the residual's mean square
PROBATION_S, MAX_PROBATION_S = 2.0, 20.0  # of agreement with the camera that each fault adds, and in all


class GyroSample(NamedTuple):
    rates: Vector  # rad/s, in optical axes
    variance: float
    is_trusted: bool


class GyroMonitor:
    def __init__(self) -> None:
        self.error_variance = 0.0  # rad²: how far the gyro's integral has lately been from the camera's
        self._rates: Vector | None = None
        self._previous: Vector | None = None
        self._change = ZERO_VECTOR
        self._change_count, self._repeat_s, self._dt = 0, 0.0, 0.0
        self._noise_variance = self._probation_s = 0.0
        self._residual = self._rotation = ZERO_VECTOR  # decaying sums
        self._residual_variance = self._bias_drift = self._tolerance = 0.0

    def restart(self, rates: Vector | None) -> GyroSample | None:
        """`add_sample` for a sample that does not follow the last one."""
        self._rates, self._residual = None, ZERO_VECTOR
        return self.add_sample(rates, 0.0, 0.0)

    def add_sample(self, rates: Vector | None, dt: float, lens_error: float) -> GyroSample | None:
        """None if there are no `rates`, or the gyro is stuck. `lens_error` is the focal length's relative error."""
        previous, self._previous, self._rates, self._dt = self._rates, self._rates, rates, dt
        if rates is None:
            return None
        if previous == rates:
            self._repeat_s += dt
            if self._repeat_s > STUCK_TIMEOUT_S and self._change_count >= MIN_CHANGE_COUNT:
                self._previous = None
                return None
        elif previous:
            change = rates[0] - previous[0], rates[1] - previous[1], rates[2] - previous[2]
            # White noise gives second differences of six times its variance, on each of three axes.
            variance = math.dist(change, self._change) ** 2 / 18
            self._noise_variance += min(dt / NOISE_TIME_S, 1) * (variance - self._noise_variance)
            self._change, self._change_count, self._repeat_s = change, self._change_count + 1, 0.0
        scale_variance = (SCALE_SIGMA * math.hypot(*rates)) ** 2 + (3 * lens_error * math.hypot(*rates[:2])) ** 2
        return GyroSample(rates, NOISE_SIGMA**2 + self._noise_variance + scale_variance, self._probation_s <= 0)

    def check_rotation(
        self, rotation: Vector, variance: float, tolerance: float, blind_axis: Vector, bias: Vector, bias_sigma: float
    ) -> bool:
        """Compare the last two samples with the camera's `rotation` between them. Returns whether they agree.

        `variance` is that of `rotation`, which says nothing about `blind_axis`. `tolerance` is a further sigma of
        the summed residual, in radians.
        """
        if not (self._rates and self._previous):
            return True
        dt, decay = self._dt, math.exp(-self._dt / RESIDUAL_TIME_S)
        difference = [
            ((first + second) / 2 - offset) * dt - measured
            for first, second, offset, measured in zip(self._previous, self._rates, bias, rotation, strict=True)
        ]
        blind = math.sumprod(difference, blind_axis)
        x, y, z = (decay * self._residual[k] + difference[k] - blind * blind_axis[k] for k in range(3))
        self._residual, residual = (x, y, z), math.hypot(x, y, z)
        x, y, z = (decay * self._rotation[k] + rotation[k] for k in range(3))
        self._rotation = x, y, z
        self._residual_variance = decay**2 * self._residual_variance + variance + 3 * self._noise_variance * dt * dt
        self._bias_drift = decay * self._bias_drift + min(bias_sigma, MAX_BIAS_SIGMA) * dt
        self._tolerance = max(decay * self._tolerance, tolerance)  # it lasts as long as its error stays in the sum
        tolerance = math.hypot(self._tolerance, self._bias_drift)
        latency = LATENCY_SIGMA_S * math.dist(self._rates, [total / RESIDUAL_TIME_S for total in self._rotation])
        sigma = math.hypot(math.sqrt(self._residual_variance), tolerance, SCALE_SIGMA * math.hypot(x, y, z), latency)
        if residual > MIN_RESIDUAL_LIMIT + LIMIT_SIGMAS * sigma:
            self._residual, self._probation_s = ZERO_VECTOR, min(self._probation_s + PROBATION_S, MAX_PROBATION_S)
            return False
        self._probation_s = max(self._probation_s - dt, 0.0)
        excess = max(residual**2 - tolerance**2, 0.0) / 3
        self.error_variance += min(dt / ERROR_TIME_S, 1) * (excess - self.error_variance)
        return True

    def get_turn_angle(self) -> float:
        """Radians that the camera has lately rotated across its optical axis."""
        return math.hypot(*self._rotation[:2])
