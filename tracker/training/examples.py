"""Training examples: simulated stills, and augmented labelled frames."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from tracker.camera import Lens, Mount
from tracker.evaluation.dataset import Label
from tracker.horizon.preprocess.cells import GRID_SIDE
from tracker.horizon.projection import DEFAULT_CAMERA, SIDE
from tracker.simulator.flat_scenes import draw_flat_scene, join_photos, recolour_image
from tracker.simulator.sampling import choose_uniform
from tracker.simulator.scenery.library import AssetLibrary, belongs_to_sites
from tracker.simulator.stills import Still, degrade_still, generate_clean_still
from tracker.training.labelled_frames import augment_labelled_frame, build_photo, read_labelled_frame

VARIANT_COUNT = 3  # examples from each rendered scene, with different mirroring and degradations
DRAWING_PROBABILITY = 0.05  # users try a drawn horizon first
ROOM_PROBABILITY = 0.03  # indoor photos are scarce
UNKNOWN_LENS_PROBABILITY = 0.25  # of a distorted lens: the detector assumes the default pinhole
MASK_PROBABILITY = 0.3  # of an occluder: its outline is masked, as the tracker does with what is fixed to the camera
MAX_LEVEL_PHOTO_COUNT = 400
DRAWING_LENSES = [DEFAULT_CAMERA.for_size(*size) for size in ((320, 240), (480, 270))]


@dataclass(frozen=True)
class Example:
    image: np.ndarray
    lens: Lens
    gravity: np.ndarray | None  # in optical axes
    sky: np.ndarray  # (GRID_SIDE, GRID_SIDE): 255 for a cell that is all sky, 0 for one that is all ground
    kind: str
    usable: np.ndarray | None = None  # (SIDE, SIDE) booleans
    lens_sigma: float = 0.0  # radians of error that `lens` causes, if it is not the true one
    has_link_noise: bool = False


class ExampleGenerator:
    """A scene's examples depend only on its index, the seed and the source images."""

    def __init__(
        self,
        labels: Sequence[Label],
        raw: Path | None,
        labelled_fraction: float,
        seed: int,
        excluded_sites: Collection[str] = (),
    ) -> None:
        self._labels = [label for label in labels if not belongs_to_sites(label.path, excluded_sites)]
        self._library, self._seed = AssetLibrary(raw, excluded_sites), seed
        self._labelled_fraction = labelled_fraction if self._labels else 0
        frame_counts = Counter(label.scene for label in self._labels)
        weights = np.array([frame_counts[label.scene] ** -0.5 for label in self._labels])  # frames of a scene are alike
        self._label_probabilities = weights / weights.sum()
        for label in list({label.scene: label for label in self._labels}.values())[:MAX_LEVEL_PHOTO_COUNT]:
            if photo := build_photo(read_labelled_frame(label)):
                self._library.add_level_photo(photo)

    def generate_examples(self, scene_index: int) -> Iterator[Example]:
        """Yield VARIANT_COUNT examples."""
        rng = np.random.default_rng([self._seed, scene_index])
        if rng.random() < self._labelled_fraction:
            frame = read_labelled_frame(self._labels[rng.choice(len(self._labels), p=self._label_probabilities)])
            for _ in range(VARIANT_COUNT):
                yield _build_example(degrade_still(augment_labelled_frame(frame, rng), rng, 0.75), rng)
            return
        still = self._render_scene(rng)
        for variant in range(VARIANT_COUNT):
            is_pristine = still.kind in ("drawing", "test_card") and rng.random() < 0.7
            example = _build_example(still if is_pristine else degrade_still(still, rng), rng)
            is_distorted = still.lens.kind == "fisheye" or any(still.lens.distortion)
            yield _assume_pinhole(example) if is_distorted and rng.random() < UNKNOWN_LENS_PROBABILITY else example
            still = _mirror_still(still, variant % 2)

    def _render_scene(self, rng: Generator) -> Still:
        if (choice := rng.random()) < DRAWING_PROBABILITY:
            return _generate_drawing(rng)
        if choice < DRAWING_PROBABILITY + ROOM_PROBABILITY and self._library.enclosed:
            return _generate_augmented_room(self._library, rng)
        return generate_clean_still(self._library, rng)


def _build_example(still: Still, rng: Generator) -> Example:
    sky = cv2.resize(cv2.resize(still.sky, (SIDE, SIDE)), (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_AREA)
    usable = None
    if still.occlusion is not None and still.occlusion.any() and rng.random() < MASK_PROBABILITY:
        operation = choose_uniform(rng, (cv2.MORPH_GRADIENT, cv2.MORPH_DILATE))
        occlusion = cv2.resize(still.occlusion.view(np.uint8), (SIDE, SIDE))
        usable = cv2.morphologyEx(occlusion, operation, np.ones((rng.integers(4, 11),) * 2, np.uint8)) == 0
    return Example(
        image=still.image,
        lens=still.lens,
        gravity=still.down,
        sky=sky,
        kind=still.kind,
        usable=usable,
        has_link_noise=still.has_link_noise,
    )


def _mirror_still(still: Still, axis: int) -> Still:
    """Mirror x (`axis` 0) or y (1). The lens must have its principal point at the centre."""
    down = None if still.down is None else still.down * np.where(np.arange(3) == axis, -1, 1)
    return replace(still, image=cv2.flip(still.image, 1 - axis), sky=cv2.flip(still.sky, 1 - axis), down=down)


def _assume_pinhole(example: Example) -> Example:
    """The ground truth becomes the best straight fit to the curved horizon, and the sigmas must cover the residual."""
    lens = DEFAULT_CAMERA.for_size(*example.lens.size)
    if example.gravity is None:
        return replace(example, lens=lens)
    first, second = np.linalg.svd(example.gravity[None])[2][1:]
    angles = np.linspace(0, 2 * np.pi, 120)[:, None]
    pixels = example.lens.pixels(np.cos(angles) * first + np.sin(angles) * second)
    rays = lens.rays(pixels[((pixels >= 0) & (pixels < lens.size)).all(axis=1)])
    if len(rays) < 8:
        return example
    _, singular_values, axes = np.linalg.svd(rays)
    gravity = axes[2] * np.sign(axes[2] @ example.gravity)
    return replace(example, lens=lens, gravity=gravity, lens_sigma=2 * singular_values[2] / np.sqrt(len(rays)))


def _generate_drawing(rng: Generator) -> Still:
    lens = choose_uniform(rng, DRAWING_LENSES)
    roll_deg = rng.uniform(-180, 180) if rng.random() < 0.7 else 90 * int(rng.integers(4))
    gravity = Mount(roll_deg, rng.uniform(-24, 24)).body_from_optical[2]
    image, sky = draw_flat_scene(lens, gravity, rng)
    return Still(image=image, sky=sky, lens=lens, down=gravity, kind="drawing")


def _generate_augmented_room(library: AssetLibrary, rng: Generator) -> Still:
    """An indoor view in other colours and light, often joined to a second one."""
    room = generate_clean_still(library, rng, kind="enclosed")
    image = room.image
    if rng.random() < 0.4:
        image = join_photos(image, generate_clean_still(library, rng, room.lens, "enclosed").image, rng)
    return replace(room, image=recolour_image(image, rng))
