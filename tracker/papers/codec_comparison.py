"""The wedgelet codec against general image codecs, each at the lowest quality that reaches a PSNR."""

import io
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mlda_engine import encode, psnr_db
from mlda_engine.synthetic import draw_collage, draw_lettering, draw_smooth_contour
from tracker.papers.context import ExperimentContext, format_table
from tracker.simulator.flight import Flight

PSNR = 41
CARTOON_SIDE, FRAME_SIZE = 512, (640, 480)

# Pillow's options for each quality from 0 to 100.
BASELINES: dict[str, Callable[[int], dict[str, Any]]] = {
    "JPEG2000": lambda quality: {
        "irreversible": True,
        "no_jp2": True,
        "mct": 1,
        "quality_layers": [2 ** (11 - quality / 12)],
    },
    "WEBP": lambda quality: {"quality": quality, "method": 6, "lossless": quality == 100},
    "AVIF": lambda quality: {"quality": quality, "speed": 2, "subsampling": "4:4:4", "max_threads": 1},
}


def run_experiment(context: ExperimentContext) -> str:
    images = {
        "one smooth contour, grey": draw_smooth_contour(201, CARTOON_SIDE),
        "eight blobs, grey": draw_collage(202, CARTOON_SIDE, corners=False, channels=1),
        "blobs and polygons, grey": draw_collage(203, CARTOON_SIDE, channels=1),
        "blobs and polygons, colour": draw_collage(204, CARTOON_SIDE),
        "lettering and thin lines, grey": draw_lettering(CARTOON_SIDE),
        "a simulated flight frame": cv2.resize(next(iter(Flight())).image, FRAME_SIZE),
    }
    rows = []
    for name, image in images.items():
        wedgelet_size, baseline_sizes = (
            len(encode(image, PSNR).data),
            [find_min_file_size(image, baseline, PSNR) for baseline in BASELINES],
        )
        ratio = wedgelet_size / min(filter(None, baseline_sizes), default=np.inf)
        rows.append([name, wedgelet_size, *(size or "not reached" for size in baseline_sizes), f"{ratio:.2f}"])
    return f"Bytes for {PSNR} dB.\n\n" + format_table(
        ["Image", "Wedgelets", *BASELINES, "Ratio to the best baseline"], rows
    )


def find_min_file_size(image: np.ndarray, name: str, psnr: float) -> int | None:
    """Return the file size in bytes, by bisection on the quality, or None if no quality reaches `psnr`."""
    source = Image.fromarray(image if image.ndim == 2 else image[..., ::-1])
    low, high, size = 0, 100, None
    while low <= high:
        quality, file = (low + high) // 2, io.BytesIO()
        source.save(file, name, **BASELINES[name](quality))
        if psnr_db(np.asarray(source), np.asarray(Image.open(file).convert(source.mode))) >= psnr:
            high, size = quality - 1, len(file.getvalue())
        else:
            low = quality + 1
    return size
