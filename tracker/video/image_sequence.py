"""Still images as a video."""

import re
from collections.abc import Iterator
from pathlib import Path

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings
from tracker.video.conversion import correct_image
from tracker.video.frame import DEFAULT_FPS, Frame, LostFrame, Video

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class ImageSequence(Video):
    """One image, or those of a directory with 2.png before 10.png."""

    def __init__(self, path: Path, capture: CaptureSettings) -> None:
        self._files = (
            sorted(filter(_is_image_file, path.iterdir()), key=_get_natural_sort_key) if path.is_dir() else [path]
        )
        if not self._files:
            newest = max(path.glob("*.mcap"), key=_get_natural_sort_key, default=None)
            hint = f"; name a recording in it, such as {newest}" if newest else ""
            raise InputError(f"{path}: the directory holds no images{hint}")
        self._capture = capture
        self.fps, self.frame_count = capture.fps or DEFAULT_FPS, len(self._files)

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.read_timeline() if isinstance(frame, Frame))

    def read_timeline(self) -> Iterator[Frame | LostFrame]:
        return self._report_damage(self._read_images())

    def _read_images(self) -> Iterator[Frame | LostFrame]:
        """An unreadable image is a lost frame. If none is readable, the first one's error is raised."""
        from mlda_engine.io.images import read_bgr  # heavy, and no other source needs it

        errors = []
        for index, file in enumerate(self._files):
            try:
                image = read_bgr(file)
            except (InputError, OSError) as error:
                errors.append(str(error) if isinstance(error, InputError) else f"{file}: {error.strerror}")
                if len(errors) == len(self._files):
                    raise InputError(errors[0]) from None
                yield LostFrame(index, index / self.fps, f"{file.name} cannot be decoded")
            else:
                yield Frame(correct_image(image, self._capture), index, index / self.fps)


def _is_image_file(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".")


def _get_natural_sort_key(file: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", file.name.lower()))]
