"""The simulated camera, video link and gyro, with the faults of a scenario."""

import math

import cv2
import numpy as np

from mlda_engine.types import Vector
from tracker.camera import Lens
from tracker.drawing import downscale_image
from tracker.simulator.camera import SimulatedCamera
from tracker.simulator.effects.link import AnalogChannel
from tracker.simulator.noise import add_noise
from tracker.sitl.aircraft import AircraftState
from tracker.sitl.scenarios import Scenario

SENSOR_NOISE_SIGMA = 2.0  # grey levels
CLOUD_LEVEL, CLOUD_EDGE_S = 205, 0.3
MEAN_DROPOUT_FRAME_COUNT = 3
GYRO_NOISE_SIGMA, GYRO_BIAS, FAULTY_GYRO_BIAS = 0.005, math.radians(1), 0.3  # rad/s on each axis
THUMBNAIL_WIDTH = 320


class Instruments:
    """Call `capture_frame` and `read_gyro` once per period, in time order."""

    def __init__(self, scenario: Scenario, lens: Lens) -> None:
        self.scenario, self.lens = scenario, lens
        self.thumbnails: dict[float, np.ndarray] = {}  # by capture time
        self._camera = SimulatedCamera(lens, scenario.landscape, seed=scenario.seed, noise_sigma=0)
        self._channel = AnalogChannel.from_strength(scenario.link_noise) if scenario.link_noise else None
        self._video_rng, self._gyro_rng = np.random.default_rng([scenario.seed, 7]).spawn(2)
        self._bias_signs = self._gyro_rng.choice([-1, 1], 3)
        self._is_dropping = False

    def capture_frame(self, state: AircraftState) -> np.ndarray | None:
        """The frame as the link delivers it, or None if the link loses it."""
        return None if self._advance_dropout_state() else self.render_frame(state)

    def render_frame(self, state: AircraftState) -> np.ndarray:
        image = self._camera.render(state.pose)
        if self.scenario.cloud_s:
            depth_s = min(state.time_s, self.scenario.cloud_s - state.time_s)
            opacity = min(max(1 + depth_s / CLOUD_EDGE_S, 0), 1)
            image = cv2.convertScaleAbs(image, alpha=1 - opacity, beta=opacity * CLOUD_LEVEL)
        image = add_noise(image, self._video_rng, SENSOR_NOISE_SIGMA)
        if self._channel:
            image = self._channel.transmit(image, self._video_rng)
        self.thumbnails[state.time_s] = downscale_image(image, THUMBNAIL_WIDTH)
        return image

    def read_gyro(self, state: AircraftState) -> Vector | None:
        if self.scenario.gyro == "absent":
            return None
        rates = self._gyro_rng.normal(state.rates, GYRO_NOISE_SIGMA) + GYRO_BIAS * self._bias_signs
        fault = FAULTY_GYRO_BIAS * self._bias_signs
        readings = {"healthy": rates, "stuck": fault, "biased": rates + fault, "reversed": -rates}
        p, q, r = readings[self.scenario.gyro if state.time_s >= 0 else "healthy"].tolist()
        return p, q, r

    def _advance_dropout_state(self) -> bool:
        """A two-state Markov chain (the Gilbert model) whose stationary loss rate is `dropout_fraction`."""
        fraction, exit_probability = self.scenario.dropout_fraction, 1 / MEAN_DROPOUT_FRAME_COUNT
        draw = self._video_rng.random()
        if self._is_dropping:
            self._is_dropping = draw >= exit_probability
        else:
            self._is_dropping = draw * (1 - fraction) < exit_probability * fraction
        return self._is_dropping
