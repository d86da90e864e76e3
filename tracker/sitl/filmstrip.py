"""Six frames of a flight in one image, from the handover to the recovery."""

import math

import cv2
import numpy as np

from tracker.drawing import STATUS_COLOURS, draw_horizon
from tracker.sitl.instruments import THUMBNAIL_WIDTH, Instruments
from tracker.sitl.loop import Sample
from tracker.sitl.summary import FlightSummary, get_fixes_by_capture_index

ROW_COUNT, COLUMN_COUNT = 2, 3
CAPTION_HEIGHT, BORDER_WIDTH = 46, 2
BACKGROUND, TEXT_COLOUR = (32, 26, 22), (240, 240, 240)


def draw_filmstrip(samples: list[Sample], instruments: Instruments, summary: FlightSummary) -> np.ndarray:
    """Each panel has a frame, the tracker's horizon and status for it, and the ground-truth attitude."""
    fixes = get_fixes_by_capture_index(samples)
    captured = [index for index, sample in enumerate(samples) if sample.state.time_s in instruments.thumbnails]
    indices = [index for index in captured if index in fixes] or captured
    end_s = max(summary.recovery_time_s or samples[-1].state.time_s, instruments.scenario.cloud_s) + 0.5
    times_s = np.array([samples[index].state.time_s for index in indices])
    panels = []
    for fraction in np.linspace(0, 1, ROW_COUNT * COLUMN_COUNT) ** 1.5:  # most of the motion comes early
        index = indices[np.abs(times_s - fraction * end_s).argmin()]
        panels.append(_draw_panel(samples[index]._replace(fix=fixes.get(index)), instruments))
    return np.vstack([np.hstack(panels[start : start + COLUMN_COUNT]) for start in range(0, len(panels), COLUMN_COUNT)])


def _draw_panel(sample: Sample, instruments: Instruments) -> np.ndarray:
    state, fix = sample.state, sample.fix
    thumbnail = instruments.thumbnails[state.time_s]
    scale = THUMBNAIL_WIDTH / thumbnail.shape[1]
    image = cv2.resize(thumbnail, None, fx=scale, fy=scale)
    status = fix.status if fix else "no_video"
    if fix and fix.line:
        draw_horizon(
            image, np.reshape(fix.line, (2, 2)), STATUS_COLOURS[status], THUMBNAIL_WIDTH / instruments.lens.width
        )
    image = cv2.copyMakeBorder(
        image, BORDER_WIDTH, CAPTION_HEIGHT, BORDER_WIDTH, BORDER_WIDTH, cv2.BORDER_CONSTANT, value=BACKGROUND
    )
    roll_deg, pitch_deg = map(math.degrees, state.pose[:2])
    source = f" on {fix.propagation}" if fix and fix.propagation else ""
    lines = [
        (f"{state.time_s:z.1f} s    roll {roll_deg:+z.0f} deg    pitch {pitch_deg:+z.0f} deg", TEXT_COLOUR),
        (status.replace("_", " ") + source, STATUS_COLOURS[status]),
    ]
    for row, (text, colour) in enumerate(lines):
        origin = 8, len(image) - CAPTION_HEIGHT + 18 * (row + 1)
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return image
