"""The assets of random worlds: procedural scenery, and optional photos."""

import csv
import functools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.io.images import read_bgr
from tracker.simulator.scenery.land import LAND_GENERATORS, generate_waves
from tracker.simulator.scenery.skies import PALETTES, Weather, paint_sky
from tracker.simulator.world.texels import GROUND, SKY, UNKNOWN, build_mipmap, to_channels, to_texels

TILE_SIDE = 512
PANORAMA_WIDTH = 2048
SKY_WIDTH = 1024
PHOTO_WIDTH = 640
DIRECTORY_NAMES = ("panoramas", "skies", "sky_photos", "nadir", "landscapes", "mountains", "enclosed")
CLOUD_PROJECTION_RATES = (0.7, -1.5)  # photo heights for each factor e of elevation; the sign mirrors the photo
LEVEL_TOLERANCE_DEG = 1.0  # in an open sector, the skyline is about this close to the equator


@dataclass(frozen=True)
class Texture:
    texels: np.ndarray
    repeats: float = 1.0  # image widths per 360°
    sky_fraction: float = 1.0  # of the rows, from the top, that may serve as a sky


@dataclass(frozen=True)
class Photo:
    """A perspective photo, with its estimated horizon y = slope·x + offset."""

    texels: np.ndarray
    slope: float
    offset: float
    is_flat: bool


class AssetLibrary:
    """Loads the directories in DIRECTORY_NAMES, of which any may be absent, except for images of `excluded_sites`."""

    def __init__(self, raw_directory: Path | str | None = None, excluded_sites: Collection[str] = ()) -> None:
        self.open_panoramas: list[Texture] = []
        self.panoramas: list[Texture] = []
        self.skies: list[Texture] = []
        self.layered_skies: list[Texture] = []  # clouds in perspective, which become banks and streaks
        self.nadir: list[Texture] = []
        self.enclosed: list[Texture] = []
        self.masked_photos: list[Photo] = []  # with a sky mask, from which the horizon is estimated
        self.level_photos: list[Photo] = []  # with a reliable horizon, and both sky and ground
        self.horizonless_photos: list[Photo] = []
        self.photo_halves: list[Photo] = []  # the sky alone or the ground alone of a level photo
        if raw_directory is None:
            return
        paths = [(name, path) for name in DIRECTORY_NAMES for path in _list_images(Path(raw_directory) / name)]
        if not paths:
            raise InputError(f"{raw_directory} has no images in any of {', '.join(DIRECTORY_NAMES)}")
        sectors = _read_open_sectors(Path(raw_directory) / "panoramas" / "open_yaws.csv")
        for name, path in paths:
            if not belongs_to_sites(path, excluded_sites):
                self._add_image(name, path, sectors.get(path.name))

    def add_level_photo(self, photo: Photo) -> None:
        """Keep `photo` for recombination, if its horizon is nearly level and far from the top and the bottom."""
        height, width = photo.texels.shape
        ends = photo.offset, photo.offset + photo.slope * width
        if abs(photo.slope) < 0.15 and all(0.12 * height < end < 0.88 * height for end in ends):
            self.level_photos.append(photo)
            for half in photo.texels[: int(min(ends) - 0.03 * height)], photo.texels[int(max(ends) + 0.02 * height) :]:
                if len(half) > 0.25 * height:
                    self.photo_halves.append(Photo(half, slope=0.0, offset=0.0, is_flat=False))

    def _add_image(self, directory_name: str, path: Path, sector: tuple[float, float] | None) -> None:
        image = _limit_width(read_bgr(path))
        if directory_name == "panoramas":
            self._add_panorama(image, sector)
        elif directory_name == "skies":
            self.skies.append(Texture(to_texels(image, SKY)))
        elif directory_name == "enclosed":
            self.enclosed.append(Texture(to_texels(image, GROUND)))
        elif directory_name in ("nadir", "sky_photos"):
            texels = to_texels(_limit_width(image, PHOTO_WIDTH), GROUND if directory_name == "nadir" else SKY)
            self.horizonless_photos.append(Photo(texels, slope=0.0, offset=0.0, is_flat=False))
            if directory_name == "nadir":
                side = TILE_SIDE if len(image) > TILE_SIDE // 2 else TILE_SIDE // 2
                self.nadir.append(Texture(build_mipmap(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA))))
            else:
                self.layered_skies += [Texture(_project_clouds(texels, rate)) for rate in CLOUD_PROJECTION_RATES]
        elif photo := _build_photo(path, _limit_width(image, PHOTO_WIDTH)):
            self.masked_photos.append(photo)
            if photo.is_flat:
                self.add_level_photo(photo)

    def _add_panorama(self, image: np.ndarray, sector: tuple[float, float] | None) -> None:
        width, tree_line = image.shape[1], _estimate_tree_line_deg(image)
        self.panoramas.append(Texture(_label_panorama(image, tree_line), sky_fraction=(90 - tree_line) / 180))
        self.skies.append(self.panoramas[-1])
        if sector:  # a sector with a level skyline, mirrored, tiles 360°
            part = image[:, round(sector[0] / 360 * width) : round(sector[1] / 360 * width)]
            ring = part if part.shape[1] == width else np.hstack([part, part[:, ::-1]])
            texels = _label_panorama(ring, LEVEL_TOLERANCE_DEG)
            self.open_panoramas.append(Texture(texels, repeats=width / ring.shape[1], sky_fraction=86 / 180))
            self.skies.append(self.open_panoramas[-1])


def split_words(path: Path) -> list[str]:
    """Return the lower-case words of the file's name. The first is its site."""
    return re.findall(r"[^\W_]+", path.stem.lower()) or [""]


def belongs_to_sites(path: Path, sites: Collection[str]) -> bool:
    """Any word of the name counts, so that a sky cut from a site's panorama belongs to it. So does the whole name."""
    return any(name in sites for name in (path.stem.lower(), *split_words(path)))


@functools.cache
def get_procedural_sky(index: int) -> Texture:
    rng = np.random.default_rng([1, index])
    names = [*PALETTES, "clear", "hazy", "overcast"]
    return Texture(paint_sky(Weather.random(rng, names[index % len(names)]), rng, SKY_WIDTH))


@functools.cache
def get_procedural_land(name: str, index: int) -> Texture:
    generate = generate_waves if name == "waves" else LAND_GENERATORS[name]
    return Texture(build_mipmap(generate(np.random.default_rng([2, index, *name.encode()]), TILE_SIDE)))


def _list_images(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.glob("[!.]*")):
        if path.suffix.lower() in (".jpg", ".jpeg", ".png") and not path.name.endswith(".sky.png"):
            yield path


def _limit_width(image: np.ndarray, width: int = PANORAMA_WIDTH) -> np.ndarray:
    scale = width / image.shape[1]
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) if scale < 1 else image


def _read_open_sectors(path: Path) -> dict[str, tuple[float, float]]:
    if not path.exists():
        return {}
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        sectors = {row["file"]: (float(row["yaw_from_deg"]), float(row["yaw_to_deg"])) for row in rows}
    except KeyError, TypeError, ValueError:
        raise InputError(f"{path} needs the columns file, yaw_from_deg and yaw_to_deg") from None
    if not all(0 <= start <= end - 1 <= 359 for start, end in sectors.values()):
        raise InputError(f"{path}: yaw_from_deg must be below yaw_to_deg, and both within 0 to 360")
    return sectors


def _label_panorama(panorama: np.ndarray, unknown_deg: float) -> np.ndarray:
    elevation = np.linspace(90, -90, len(panorama))[:, None]
    return to_texels(panorama, np.select([elevation > unknown_deg, elevation > 0], [SKY, UNKNOWN], GROUND))


def _project_clouds(texels: np.ndarray, rate: float) -> np.ndarray:
    """Return the upper half of a panorama, in which the sky photo `texels` is compressed toward the horizon."""
    photo = cv2.resize(to_channels(texels), (SKY_WIDTH // 2, SKY_WIDTH // 8), interpolation=cv2.INTER_AREA)
    rows = -rate * len(photo) * np.log(np.linspace(math.pi / 2, 0, SKY_WIDTH // 2) + 0.1)
    grid = np.stack(np.meshgrid(np.arange(SKY_WIDTH), rows), axis=-1).astype(np.float32)
    return to_texels(cv2.remap(photo, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT), SKY)


def _estimate_tree_line_deg(panorama: np.ndarray) -> float:
    """The elevation above which there is only sky: no row has pixels much less blue than their neighbourhood."""
    blue = cv2.resize(panorama, (720, 360), interpolation=cv2.INTER_AREA)[:180, :, 0]
    surround = cv2.morphologyEx(blue, cv2.MORPH_CLOSE, np.ones((1, 61), np.uint8))
    cluttered = (blue < 0.55 * surround).sum(axis=1) > 2
    clear_rows = np.flatnonzero(~cluttered[:165] & ~cluttered[1:166] & ~cluttered[2:167])
    return min(94 - int(clear_rows.max(initial=0)) / 2, 60)


def _build_photo(path: Path, image: np.ndarray) -> Photo | None:
    """None if the photo has no skyline across most of its width."""
    mask = read_bgr(path.with_suffix(".sky.png"))[..., 0].copy()
    is_sky = cv2.resize(mask, image.shape[1::-1]) > 127
    x = np.flatnonzero(is_sky.any(axis=0))
    if len(x) < 0.6 * image.shape[1]:
        return None
    y = len(image) - 0.5 - is_sky[::-1, x].argmax(axis=0)
    dx, dy, x0, y0 = cv2.fitLine(np.column_stack([x, y]).astype(np.float32), cv2.DIST_L1, 0, 0.01, 0.01).ravel()
    slope = float(dy / dx)
    is_flat = np.quantile(np.abs(y - y0 - slope * (x - x0)), 0.7) < 0.005 * image.shape[1] * math.hypot(1, slope)
    slope = slope if is_flat else 0.0  # a rugged skyline does not determine the roll, so assume zero
    offset = float(np.quantile(y - slope * x, 0.7 if is_flat else 0.95))
    return Photo(to_texels(image, is_sky * SKY), slope=slope, offset=offset, is_flat=bool(is_flat))
