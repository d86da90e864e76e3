"""Common inputs and outputs of the experiments: labelled frames, plots and tables."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mlda_engine.errors import InputError
from mlda_engine.io.outputs import validate_output_paths, write_atomically
from tracker.evaluation.dataset import Label, read_labels
from tracker.simulator.effects.link import add_link_noise
from tracker.simulator.flight import Flight
from tracker.simulator.landscape import Landscape

GRID_SIDE = 128  # of the grid on which pixels are counted
SCENERIES = ("fields", "forest", "city", "desert")
NOISY_FLIGHT_S = 8


class LabelledFrame(NamedTuple):
    image: np.ndarray
    sky: np.ndarray  # (GRID_SIDE, GRID_SIDE), true on the sky's side of the horizon


class ExperimentContext:
    def __init__(self, output_directory: Path, dataset_directory: Path | None = None) -> None:
        validate_output_paths([], [output_directory / "plot.png"])
        self._output_directory, self._labels = (
            output_directory,
            [label for label in read_labels(dataset_directory) if label.line] if dataset_directory else None,
        )
        if self._labels is not None and len(self._labels) < 2:
            raise InputError(f"{dataset_directory} needs at least two images whose horizon is labelled with a line")

    @functools.cached_property
    def frames(self) -> list[LabelledFrame]:
        """The frames of the labelled directory or, without one, simulated frames with link noise."""
        if self._labels:
            return [_load_labelled_frame(label) for label in self._labels]
        rng, frames = np.random.default_rng(0), []
        for seed, scenery in enumerate(SCENERIES):
            for frame in Flight(seconds=NOISY_FLIGHT_S, fps=2, landscape=Landscape(scenery), seed=seed):
                frames.append(
                    LabelledFrame(add_link_noise(frame.image, rng), cv2.resize(frame.sky, (GRID_SIDE, GRID_SIDE)) > 127)
                )
        return frames

    def save_figure(self, name: str, figure: Figure) -> None:
        with write_atomically(self._output_directory / name) as temporary_path:
            figure.savefig(temporary_path, dpi=90)

    def save_panels(self, name: str, panels: dict[str, np.ndarray]) -> None:
        """Save the images in `panels` side by side, under their titles."""
        height, width = next(iter(panels.values())).shape[:2]
        figure = Figure((3.6 * len(panels), 3.6 * height / width + 0.3), layout="constrained")
        for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            axes.imshow(image[..., ::-1] if image.ndim == 3 else image, cmap="gray", vmin=0, vmax=255)
            axes.set_title(title, fontsize=11)
            axes.set_axis_off()
        self.save_figure(name, figure)


def compute_left_mask(line: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a (GRID_SIDE, GRID_SIDE) mask of the points of an image of `shape` that are on the left of `line`."""
    x1, y1, x2, y2 = np.asarray(line, float)
    y, x = ((np.arange(GRID_SIDE) + 0.5) * side / GRID_SIDE - 0.5 for side in shape[:2])
    return (x - x1) * (y2 - y1) > (y[:, None] - y1) * (x2 - x1)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _load_labelled_frame(label: Label) -> LabelledFrame:
    image = label.read_image()
    return LabelledFrame(image, compute_left_mask(np.asarray(label.line), image.shape))
