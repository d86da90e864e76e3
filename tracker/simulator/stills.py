"""Random labelled stills, for training."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from tracker.camera import Camera, Lens, Mount
from tracker.simulator import flat_scenes
from tracker.simulator.effects.link import add_link_noise
from tracker.simulator.effects.obstructions import add_decoder_fill, add_menu, add_obstruction
from tracker.simulator.effects.overlays import add_airframe, add_backdrop, add_text
from tracker.simulator.effects.sensor import apply_auto_exposure, compress_randomly, convert_to_thermal, vary_camera
from tracker.simulator.random_worlds.builder import SceneBuilder
from tracker.simulator.random_worlds.families import populate_scene
from tracker.simulator.renderer import Renderer
from tracker.simulator.sampling import choose_uniform, choose_weighted, sample_log_uniform
from tracker.simulator.scenery.library import AssetLibrary, Photo
from tracker.simulator.world.texels import GROUND, UNKNOWN

KIND_WEIGHTS = {
    "panorama": 14,  # a photo whose skyline is level
    "panorama_cluttered": 8,  # trees and buildings stand on the horizon
    "recombined": 12,  # any sky over real ground
    "real_skyline": 9,  # the upper half of one photo over the lower half of another
    "photo_wrapped": 3,  # a photo, mirrored to fill any lens
    "land": 5,
    "snow": 3,
    "snow_terrain": 4,  # under haze, the faintest horizon and the likeliest to be inverted
    "terrain": 2,  # height-mapped terrain, whose skyline is mostly within 1° of the horizon
    "hilly_terrain": 2.5,  # near slopes that are smooth, straight and several degrees off level
    "mountains": 1.5,
    "low_flight": 6,  # beside trees
    "sea": 6,
    "shore": 6,
    "high_altitude": 1.5,
    "photo": 4,  # yields photo_flat or photo_rugged; `down` is estimated from the skyline
    "thermal": 4,
    "ground_only": 5,
    "straight_down": 2,
    "panorama_ground": 4,
    "photo_half": 6,  # cloud banks and shores, whose edges imitate a horizon
    "photo_horizonless": 8,
    "patchwork": 6,  # two ground images joined along a nearly straight line
    "sky_only": 2,
    "panorama_sky": 1.5,
    "enclosed": 3.5,
    "panels": 1.5,
    "test_card": 3.5,
    "static": 0.2,
}
REQUIRED_ASSETS = {
    "panorama": "open_panoramas",
    "panorama_cluttered": "panoramas",
    "recombined": "panoramas",
    "real_skyline": "panoramas",
    "panorama_sky": "panoramas",
    "panorama_ground": "panoramas",
    "photo": "masked_photos",
    "photo_wrapped": "level_photos",
    "photo_half": "photo_halves",
    "photo_horizonless": "horizonless_photos",
    "enclosed": "enclosed",
}
FLAT_GENERATORS = {
    "panels": flat_scenes.generate_panels,
    "test_card": flat_scenes.generate_test_card,
    "static": flat_scenes.generate_static,
}
# For views of the ground or the sky alone: the range of the angle from the image border to the horizon, in radians.
GROUND_MARGINS = {
    "ground_only": (0.03, 1.2),
    "panorama_ground": (0.06, 1.2),
    "straight_down": (0.4, 1.2),
}
SKY_MARGINS = {"sky_only": (0.03, 0.8), "panorama_sky": (0.02, 0.25)}
# For crops without a horizon: the minimum zoom, and the range of the stretch. Stretched clouds become banks.
CROP_RANGES = {"photo_horizonless": (0.35, (1, 4)), "photo_half": (0.8, (0.35, 1))}
OCCLUDERS = {add_airframe: 0.1, add_obstruction: 0.05}  # in front of the lens, with their probabilities
OVERLAYS = {add_backdrop: 0.03, add_menu: 0.015, add_text: 0.12, add_decoder_fill: 0.015}  # added to the signal
LINK_NOISE_PROBABILITY, COMPRESSION_PROBABILITY = 0.38, 0.4
LENS_COUNT, FISHEYE_COUNT = 48, 9
WIDTHS = (320, 320, 320, 352, 400, 400, 480, 640)  # of the random lenses; rendering time is proportional to the area
MAX_PITCH = math.radians(70)  # with the horizon in view


@dataclass(frozen=True)
class Still:
    image: np.ndarray  # BGR
    sky: np.ndarray  # 255 sky, 0 ground, 128 unknown
    lens: Lens
    down: np.ndarray | None  # gravity in optical axes; None if the attitude is not observable
    kind: str
    occlusion: np.ndarray | None = None  # true where an occluder or an overlay covers the scene
    has_link_noise: bool = False


def generate_still(library: AssetLibrary, rng: Generator, lens: Lens | None = None) -> Still:
    """A random scene with random degradations, through `lens` or through a random lens."""
    return degrade_still(generate_clean_still(library, rng, lens), rng)


def degrade_still(still: Still, rng: Generator, camera_probability: float = 1.0) -> Still:
    """Add random occluders, camera response, overlays, link noise and compression."""
    image, visibility = _apply_overlays(OCCLUDERS, still.image, np.zeros_like(still.sky), rng)
    if rng.random() < camera_probability:
        image = vary_camera(image, rng)
    if still.kind == "thermal":
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    image, visibility = _apply_overlays(OVERLAYS, image, visibility, rng)
    if has_link_noise := rng.random() < LINK_NOISE_PROBABILITY:
        image = add_link_noise(image, rng)
    if rng.random() < COMPRESSION_PROBABILITY:
        image = compress_randomly(image, rng)
    occlusion = visibility == UNKNOWN
    sky = np.where(occlusion, UNKNOWN, still.sky)
    return replace(still, image=image, sky=sky, occlusion=occlusion, has_link_noise=has_link_noise)


def _apply_overlays(
    probabilities: Mapping[Any, float], image: np.ndarray, labels: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    for add_overlay, probability in probabilities.items():
        if rng.random() < probability:
            image, labels = add_overlay(image, labels, rng)
    return image, labels


def _has_assets(library: AssetLibrary, kind: str) -> bool:
    return kind not in REQUIRED_ASSETS or bool(getattr(library, REQUIRED_ASSETS[kind]))


def generate_clean_still(
    library: AssetLibrary, rng: Generator, lens: Lens | None = None, kind: str | None = None
) -> Still:
    """A scene of `kind`, or of a random kind, through `lens` or through a random lens."""
    weights = {kind: weight for kind, weight in KIND_WEIGHTS.items() if _has_assets(library, kind)}
    if lens and (lens.kind == "fisheye" or any(lens.distortion)):
        weights.pop("photo", None)
    kind = kind or choose_weighted(rng, weights)
    needs_pinhole = kind in ("photo", "patchwork", *GROUND_MARGINS, *SKY_MARGINS)  # a fisheye sees the horizon
    lens = lens or _get_random_lens(int(rng.integers(FISHEYE_COUNT if needs_pinhole else 0, LENS_COUNT)))
    if kind == "photo":
        photo, lens = _choose_photo(library.masked_photos, rng), replace(lens, distortion=())
        image, sky, down = flat_scenes.crop_photo(photo, lens, rng)
        return Still(image=image, sky=sky, lens=lens, down=down, kind="photo_flat" if photo.is_flat else "photo_rugged")
    if kind in CROP_RANGES:
        photo, (min_zoom, stretches) = choose_uniform(rng, getattr(library, REQUIRED_ASSETS[kind])), CROP_RANGES[kind]
        stretch = 1.0 if rng.random() < 0.5 else sample_log_uniform(rng, *stretches)
        image, sky, _ = flat_scenes.crop_photo(photo, lens, rng, min_zoom, stretch)
        image = flat_scenes.recolour_image(image, rng) if rng.random() < 0.4 else image
    elif kind == "patchwork":
        first, second = (_generate_ground(library, rng, lens) for _ in range(2))
        image = flat_scenes.join_photos(
            first, flat_scenes.fade_ground(second, rng) if rng.random() < 0.65 else second, rng
        )
        sky = np.full(image.shape[:2], GROUND, np.uint8)
    elif kind in FLAT_GENERATORS:
        image = FLAT_GENERATORS[kind](lens.size, rng)
        sky = np.full(image.shape[:2], GROUND if kind == "panels" else UNKNOWN, np.uint8)
    else:
        return _render_world(kind, library, rng, _get_renderer(lens))
    return Still(image=image, sky=sky, lens=lens, down=None, kind=kind)


def _generate_ground(library: AssetLibrary, rng: Generator, lens: Lens) -> np.ndarray:
    kinds = [kind for kind in ("straight_down", "panorama_ground") if _has_assets(library, kind)]
    if library.horizonless_photos and rng.random() < 0.6:
        image, sky, _ = flat_scenes.crop_photo(choose_uniform(rng, library.horizonless_photos), lens, rng, 0.4)
        if sky.max() == GROUND:
            return image
    return generate_clean_still(library, rng, lens, choose_uniform(rng, kinds)).image


def _render_world(kind: str, library: AssetLibrary, rng: Generator, renderer: Renderer) -> Still:
    roll, pitch = _sample_attitude(kind, renderer, rng)
    world_from_optical = Mount(math.degrees(roll), math.degrees(pitch), 180).body_from_optical
    builder = SceneBuilder(library, rng)
    populate_scene(builder, kind, pitch, 1 / renderer.lens.fx)
    image, sky = renderer.render(builder.layers, world_from_optical)
    if kind == "thermal":
        image = convert_to_thermal(image, sky, rng)
    if kind != "high_altitude":  # where a camera exposes for the earth, not for the black sky
        image = apply_auto_exposure(image)
    has_attitude = kind not in ("enclosed", "straight_down", "panorama_ground")
    down = world_from_optical[2] if has_attitude else None
    return Still(image=image, sky=sky, lens=renderer.lens, down=down, kind=kind)


def _choose_photo(photos: list[Photo], rng: Generator) -> Photo:
    """Choose flat and rugged skylines equally often: flat ones are rarer and have more accurate labels."""
    is_flat = rng.random() < 0.5
    return choose_uniform(rng, [photo for photo in photos if photo.is_flat == is_flat] or photos)


@functools.cache
def _get_random_lens(lens_index: int) -> Lens:
    rng, width = np.random.default_rng([3, lens_index]), WIDTHS[lens_index % len(WIDTHS)]
    height = round(width / choose_uniform(rng, (4 / 3, 4 / 3, 4 / 3, 1.5, 16 / 9, 16 / 9, 1 if width < 400 else 2)))
    distortion: tuple[float, ...] = ()
    if lens_index < FISHEYE_COUNT:
        camera, distortion = Camera.from_fov(rng.uniform(110, 170), "fisheye"), (rng.uniform(-0.03, 0.02), 0.003)
    else:
        camera = Camera.from_fov(rng.triangular(45, 68, 100))
        if rng.random() < 0.25:
            k1 = rng.uniform(-0.3, 0.05)
            distortion = (k1, k1 * k1)
    return replace(camera.for_size(width, height), distortion=distortion)


_get_renderer = functools.lru_cache(maxsize=LENS_COUNT)(Renderer)


def _sample_attitude(kind: str, renderer: Renderer, rng: Generator) -> tuple[float, float]:
    """A random roll, and a pitch that puts the horizon in the image, or outside it for negative examples."""
    roll = rng.uniform(-math.pi, math.pi)
    if rng.random() < 0.25:  # near level, the horizon is parallel to rows, text and noise bands
        roll = rng.normal(0, 0.12) + choose_uniform(rng, (0, 0, 0, 1, 2, 3)) * math.pi / 2
    x, y, z = renderer.border
    crossings = np.arctan2(x * math.sin(roll) + y * math.cos(roll), z)  # pitch at which each ray is level
    min_pitch, max_pitch = float(crossings.min()), float(crossings.max())
    if kind in GROUND_MARGINS:
        return roll, max(min_pitch - sample_log_uniform(rng, *GROUND_MARGINS[kind]), -math.pi / 2)
    if kind in SKY_MARGINS:
        return roll, min(max_pitch + sample_log_uniform(rng, *SKY_MARGINS[kind]), math.pi / 2)
    fraction = rng.uniform(0.03, 0.97) if rng.random() < 0.4 else rng.beta(3, 3)
    min_pitch, max_pitch = max(min_pitch, -MAX_PITCH), min(max_pitch, MAX_PITCH)
    return roll, min_pitch + fraction * (max_pitch - min_pitch)
