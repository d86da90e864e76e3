"""Thumbnails of notable frames. They are selected after the replay, and decoded a second time."""

from dataclasses import dataclass

import numpy as np

from mlda_engine.types import Colour
from tracker import drawing
from tracker.horizon.tracker import HorizonTracker
from tracker.offline.comparison import Comparison
from tracker.offline.fix_table import FixTable
from tracker.video.frame import Frame, Video

THUMBNAILS_PER_GALLERY, MIN_SEPARATION_S = 4, 1.0
MAX_SIDE_PX = 400


@dataclass(frozen=True)
class Thumbnail:
    jpeg_base64: str | None  # None for a frame that is lost
    frame: int
    time_s: float
    caption: str


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    legend: dict[str, str]  # the CSS colour of everything that is drawn on the thumbnails, by label
    thumbnails: list[Thumbnail]


def build_galleries(video: Video, tracker: HorizonTracker, fixes: FixTable, truth: Comparison | None) -> list[Gallery]:
    """`video` is the replayed one, still open, and `tracker` is the one that replayed it."""
    selections = _select_frames(fixes, truth)
    rows = sorted({row for _, _, captions in selections for row in captions if not fixes.is_lost[row]})
    times = fixes["time_s"]
    images, legends = dict[int, str](), dict[int, dict[str, Colour]]()
    for row, frame in zip(rows, video.read_frames_at(times[rows].tolist()), strict=False):
        images[row], legends[row] = _render_thumbnail(frame, row, tracker, fixes, truth)
    return [
        Gallery(
            title=title,
            note=note,
            legend={
                label: f"rgb({red} {green} {blue})"
                for row in captions
                for label, (blue, green, red) in legends.get(row, {}).items()
            },
            thumbnails=[
                Thumbnail(
                    jpeg_base64=images.get(row), frame=int(fixes["frame"][row]), time_s=times[row], caption=caption
                )
                for row, caption in captions.items()
            ],
        )
        for title, note, captions in selections
        if captions
    ]


def _select_frames(fixes: FixTable, truth: Comparison | None) -> list[tuple[str, str, dict[int, str]]]:
    """Each gallery's title, note, and captions by row."""
    times, confidence, sigma = fixes["time_s"], fixes["confidence"], fixes.sigma_deg
    error = np.degrees(truth.error) if truth else np.zeros(0)
    error_captions = {row: f"{error[row]:.2f}° off, sigma {sigma[row]:.2f}°" for row in _select_top_rows(error, times)}
    uncertainty = np.where(fixes.valid, 1 - confidence, np.nan)
    uncertain_captions = {
        row: f"confidence {confidence[row]:.2f}, sigma {sigma[row]:.2f}°"
        for row in _select_top_rows(uncertainty, times) + _select_top_rows(sigma, times)
    }
    middle_rows, starts_s, ends_s = fixes.find_outages()
    outage_captions = {
        int(middle_rows[index]): f"{starts_s[index]:z.2f} s to {ends_s[index]:.2f} s "
        f"({ends_s[index] - starts_s[index]:.2f} s): {fixes.get_fix(middle_rows[index]).reason or 'frames are missing'}"
        for index in np.argsort(starts_s - ends_s, kind="stable")[:THUMBNAILS_PER_GALLERY]
    }
    return [
        ("Worst frames", "The valid fixes furthest from the ground truth.", error_captions),
        (
            "Least certain frames",
            "The valid fixes with the lowest confidence, then the largest sigmas.",
            uncertain_captions,
        ),
        ("Longest outages", "The middle frame of each interval without a valid fix.", outage_captions),
    ]


def _select_top_rows(scores: np.ndarray, times: np.ndarray) -> list[int]:
    """The rows that score highest, at least MIN_SEPARATION_S apart."""
    scores, rows = scores.copy(), list[int]()
    while len(rows) < THUMBNAILS_PER_GALLERY and np.isfinite(scores).any():
        rows.append(int(np.nanargmax(scores)))
        scores[abs(times - times[rows[-1]]) < MIN_SEPARATION_S] = np.nan
    return rows


def _render_thumbnail(
    frame: Frame, row: int, tracker: HorizonTracker, fixes: FixTable, truth: Comparison | None
) -> tuple[str, dict[str, Colour]]:
    """The JPEG, and the colour of everything that is drawn on it."""
    height, width = frame.pixels.shape[:2]
    image = drawing.downscale_image(frame.image, max(1, MAX_SIDE_PX * width // max(width, height)))
    scale, fix, legend = image.shape[1] / width, fixes.get_fix(row), {}
    if (masked := fixes.get_mask(row)).any():
        drawing.draw_mask(image, masked)
        legend["masked as fixed to the camera"] = drawing.MASK_COLOUR
    horizon = np.reshape(fix.line or (), (-1, 2))
    if fix.roll is not None and fix.pitch is not None:
        horizon = tracker.project_horizon(fix.roll, fix.pitch, (width, height))
    has_lens = np.isfinite(fixes["pitch"]).any()
    if has_lens and truth and np.isfinite(truth.pitch[row]):
        expected = tracker.project_horizon(truth.roll[row], truth.pitch[row], (width, height))
        if len(expected):
            drawing.draw_line(image, expected, scale=scale)
            legend["ground truth"] = drawing.GROUND_TRUTH_COLOUR
    if len(horizon):
        drawing.draw_horizon(image, horizon, drawing.STATUS_COLOURS[fix.status], scale)
        legend[f"horizon while {fix.status}, pointing to the sky"] = drawing.STATUS_COLOURS[fix.status]
    return drawing.encode_jpeg_base64(image), legend
