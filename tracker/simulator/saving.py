"""Simulated flights and stills as files."""

import csv
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mlda_engine.io.outputs import write_atomically
from tracker.attitude import compute_roll_and_pitch
from tracker.camera import Lens, Mount
from tracker.camera.files import write_ros
from tracker.simulator.flight import Flight
from tracker.simulator.stills import AssetLibrary, Still, generate_still
from tracker.simulator.world.texels import GROUND, SKY
from tracker.video.writer import open_video_writer

GROUND_TRUTH_COLUMNS = ["frame", "time_s", "roll_deg", "pitch_deg", "sky_share", "p_rad_s", "q_rad_s", "r_rad_s"]
LABEL_COLUMNS = ["file", "has_horizon", "x1", "y1", "x2", "y2", "roll_deg", "pitch_deg"]
NO_HORIZON_KINDS = ("ground_only", "sky_only")
MIN_CLASS_FRACTION = 0.02  # with less sky or ground than this, the label is ambiguous


def get_flight_paths(video: Path) -> tuple[Path, Path, Path]:
    """The paths of the video, the ground truth and the intrinsics."""
    return video, video.with_suffix(".csv"), video.with_suffix(".yaml")


def save_flight(flight: Flight, path: Path, crf: int = 23) -> None:
    video_path, ground_truth_path, lens_path = get_flight_paths(path)
    with (
        write_atomically(video_path) as video,
        write_atomically(ground_truth_path) as ground_truth,
        write_atomically(lens_path) as lens,
    ):
        write_ros(flight.lens, lens, "simulated")
        with (
            open_video_writer(video, flight.lens.size, flight.fps, crf) as write_frame,
            ground_truth.open("w", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(GROUND_TRUTH_COLUMNS)
            for frame in tqdm(flight, unit="frame", disable=None):
                write_frame(frame.image, frame.time_s)
                values = frame.time_s, *np.degrees([frame.roll, frame.pitch]), frame.sky_share, *frame.rates
                writer.writerow([frame.index, *(f"{value:z.4f}" for value in values)])


def save_stills(library: AssetLibrary, lens: Lens, count: int, seed: int, directory: Path) -> None:
    """Write a labelled data set in the layout that `horizon eval` and `horizon train` read."""
    directory.mkdir(parents=True, exist_ok=True)
    write_ros(lens, directory / "camera.yaml", "simulated")
    stills = itertools.islice(_generate_labelled_stills(library, lens, np.random.default_rng(seed)), count)
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(LABEL_COLUMNS)
        for index, (still, label) in enumerate(tqdm(stills, total=count, unit="still", disable=None)):
            name = f"{still.kind}_{index:06}.jpg"
            (directory / name).write_bytes(cv2.imencode(".jpg", still.image)[1].tobytes())
            writer.writerow([name, *label])


def _generate_labelled_stills(
    library: AssetLibrary, lens: Lens, rng: np.random.Generator
) -> Iterator[tuple[Still, list[str]]]:
    """Yield stills with their label columns, skipping those whose label is ambiguous."""
    while True:
        still = generate_still(library, rng, lens=lens)
        sky, ground = (np.count_nonzero(still.sky == label) / still.sky.size for label in (SKY, GROUND))
        if still.down is None or (still.kind in NO_HORIZON_KINDS and min(sky, ground) == 0):
            yield still, ["0", *[""] * 6]
        elif min(sky, ground) >= MIN_CLASS_FRACTION and still.kind != "photo_rugged":
            angles = [
                f"{math.degrees(angle):.3f}" for angle in compute_roll_and_pitch(Mount().body_from_optical @ still.down)
            ]
            yield (
                still,
                ["1", *_format_line_label(lens, still.down), *(["", ""] if still.kind == "photo_flat" else angles)],
            )


def _format_line_label(lens: Lens, down: np.ndarray) -> list[str]:
    """x1, y1, x2, y2 of the horizon with the sky on the left; empty if the lens curves it."""
    if lens.kind == "fisheye" or any(lens.distortion):
        return [""] * 4
    forward = np.array([0, 0, 1]) - down[2] * down
    right = 0.25 * down[:2].dot(down[:2]) * np.cross(down, forward)
    return [f"{value:.3f}" for value in lens.pixels([forward - right, forward + right]).ravel()]
