"""A simulated flight: frames with their ground-truth attitude."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.types import Vector
from tracker.attitude import compute_roll_and_pitch
from tracker.camera import Camera, Lens, Mount
from tracker.camera.mount import build_rotation_matrix
from tracker.simulator.effects.link import AnalogChannel
from tracker.simulator.effects.overlays import add_airframe, add_text
from tracker.simulator.landscape import SUN_AZIMUTH, Landscape
from tracker.simulator.manoeuvres import MANOEUVRES, Manoeuvre, Trajectory
from tracker.simulator.renderer import Renderer
from tracker.simulator.world.rays import World
from tracker.simulator.world.texels import GROUND, SKY

DEFAULT_LENS = Camera.from_fov(70).for_size(640, 480)
MIN_HEIGHT_M, MAX_CLIMB_M = 40.0, 400.0  # a long dive stops at this height, a long climb at this height gain
VIBRATION_HZ = np.array([43.0, 71.0, 57.0])  # about the three axes
SHUTTER_KNOT_COUNT = 25  # a rolling shutter's attitude is interpolated between this many rows
MAX_BLUR_SAMPLES = 8


@dataclass(frozen=True)
class SimulatedFrame:
    """An image, and the aircraft's ground-truth state when its middle row was exposed. Angles are in radians."""

    image: np.ndarray
    sky: np.ndarray  # 255 sky, 0 ground, 128 unknown
    index: int
    time_s: float
    roll: float
    pitch: float
    down: Vector  # gravity in body axes
    rates: Vector
    sky_share: float  # fraction of the image that is sky, before overlays


@dataclass(frozen=True)
class Flight:
    """An iterable of frames. Equal parameters give identical frames."""

    manoeuvre: str | Manoeuvre = "turns"  # a name in MANOEUVRES, or a function from seconds to (roll°, pitch°)
    seconds: float = 8.0
    fps: float = 30.0
    height_m: float = 120.0
    landscape: Landscape = Landscape()
    lens: Lens = DEFAULT_LENS
    mount: Mount = Mount()
    exposure_s: float = 0.0  # gives motion blur
    readout_s: float = 0.0  # of a rolling shutter, from the top row to the bottom one
    vibration_deg: float = 0.0  # of the camera relative to the airframe, so excluded from the ground truth
    airframe: bool = False
    text: bool = False
    link: AnalogChannel | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.manoeuvre) and self.manoeuvre not in MANOEUVRES:
            raise InputError(f"manoeuvre must be one of {', '.join(MANOEUVRES)}, not {self.manoeuvre!r}")

    def __len__(self) -> int:
        return max(1, round(self.seconds * self.fps))

    def __iter__(self) -> Iterator[SimulatedFrame]:
        manoeuvre = self.manoeuvre if callable(self.manoeuvre) else MANOEUVRES[self.manoeuvre]
        trajectory = Trajectory(manoeuvre, self.seconds, heading=SUN_AZIMUTH - (0.5 if self.landscape.glare else 1.4))
        renderer, get_world = (
            Renderer(self.lens),
            self.landscape.build(np.random.default_rng(self.seed), 1 / self.lens.fx),
        )
        for index in range(len(self)):
            time_s = index / self.fps
            north, east, climb = trajectory.get_displacement_m(time_s)
            height = float(
                np.clip(self.height_m + climb, min(MIN_HEIGHT_M, self.height_m), self.height_m + MAX_CLIMB_M)
            )
            image, sky = self._render_exposure(renderer, get_world(north, east, height), trajectory, time_s)
            sky_pixels, ground_pixels = (int(np.count_nonzero(sky == label)) for label in (SKY, GROUND))
            sky_share = sky_pixels / max(sky_pixels + ground_pixels, 1)
            image, sky = self._apply_degradations(image, sky, index)
            down = tuple(trajectory.get_world_from_body(time_s)[2].tolist())
            roll, pitch = compute_roll_and_pitch(down)
            yield SimulatedFrame(
                image=image,
                sky=sky,
                index=index,
                time_s=time_s,
                roll=roll,
                pitch=pitch,
                down=down,
                rates=trajectory.get_body_rates(time_s),
                sky_share=sky_share,
            )

    def _render_exposure(
        self, renderer: Renderer, world: World, trajectory: Trajectory, time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Motion blur: average one rendering per pixel of image motion during the exposure."""
        rate = (
            math.hypot(*trajectory.get_body_rates(time_s))
            + math.radians(self.vibration_deg) * math.tau * VIBRATION_HZ.max()
        )
        sample_count = min(1 + int(rate * self.exposure_s * self.lens.fx), MAX_BLUR_SAMPLES)
        times = time_s + self.exposure_s * ((np.arange(sample_count) + 0.5) / sample_count - 0.5)
        image, sky = renderer.render(world, self._get_row_rotations(trajectory, times[sample_count // 2]))
        if sample_count == 1:
            return image, sky
        total = image.astype(np.float32)
        for sample_time_s in np.delete(times, sample_count // 2):
            cv2.accumulate(renderer.render(world, self._get_row_rotations(trajectory, sample_time_s))[0], total)
        return cv2.convertScaleAbs(total, alpha=1 / sample_count), sky

    def _get_row_rotations(self, trajectory: Trajectory, time_s: float) -> np.ndarray:
        if not self.readout_s:
            return self._get_world_from_optical(trajectory, time_s)
        knots, rows = np.linspace(-0.5, 0.5, SHUTTER_KNOT_COUNT), np.linspace(-0.5, 0.5, self.lens.height)
        rotations = np.array(
            [self._get_world_from_optical(trajectory, time_s + knot * self.readout_s).ravel() for knot in knots]
        )
        return np.column_stack([np.interp(rows, knots, entry) for entry in rotations.T]).reshape(-1, 3, 3)

    def _get_world_from_optical(self, trajectory: Trajectory, time_s: float) -> np.ndarray:
        vibration = math.radians(self.vibration_deg) * np.sin(math.tau * VIBRATION_HZ * time_s)
        return trajectory.get_world_from_body(time_s) @ build_rotation_matrix(*vibration) @ self.mount.body_from_optical

    def _apply_degradations(self, image: np.ndarray, sky: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        if self.airframe:
            image, sky = add_airframe(image, sky, np.random.default_rng([self.seed, 1]))
        if self.text:
            image, sky = add_text(image, sky, np.random.default_rng([self.seed, 2]))
        if self.link:
            image = self.link.transmit(image, np.random.default_rng([self.seed, 3, index]))
        return image, sky
