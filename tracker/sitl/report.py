"""The HTML report of one flight."""

import math
from pathlib import Path

import numpy as np

from tracker.drawing import encode_jpeg_base64
from tracker.fix import Fix
from tracker.offline.fix_table import STATES
from tracker.offline.report.charts import TimeAxis
from tracker.offline.report.page import STATE_LABELS, STATE_NAMES
from tracker.offline.report.rendering import write_page
from tracker.sitl.loop import PERIOD_S, Sample
from tracker.sitl.summary import FlightSummary, get_fixes_by_capture_index

NO_FIX = Fix(status="no_video")


def write_report(
    path: Path, summary: FlightSummary, samples: list[Sample], ideal_samples: list[Sample], filmstrip: np.ndarray
) -> None:
    axis = TimeAxis(np.array([sample.state.time_s for sample in samples]), PERIOD_S)
    fixes_by_index = get_fixes_by_capture_index(samples)
    fixes = [fixes_by_index.get(index, NO_FIX) for index in range(len(samples))]
    charts = []
    for name in ("roll", "pitch"):
        values, sigmas = (np.degrees(_get_column(fixes, key)) for key in (name, f"{name}_sigma"))
        ground_truth = np.degrees(_get_column([sample.state.pose for sample in samples], name))
        chart = axis.build_chart(f"{name.capitalize()} (°)", values, sigmas, ground_truth, wrap=180)
        charts.append((chart, "tracker, with two sigmas either side", "ground truth"))
    heights_m, ideal_heights_m = (_get_relative_heights_m(flight, len(samples)) for flight in (samples, ideal_samples))
    chart = axis.build_chart("Height from the handover (m)", heights_m, None, ideal_heights_m)
    charts.append((chart, "on the tracker", "on the ideal sensor"))
    aileron, elevator = (_get_column([s.controls for s in samples], name) for name in ("aileron", "elevator"))
    charts.append((axis.build_chart("Commands, while engaged", aileron, None, elevator), "aileron", "elevator"))
    last_index = max(fixes_by_index, default=len(samples))  # later frames were still in transit
    states = np.array([STATES.index((fix.status, fix.propagation)) for fix in fixes])
    states[last_index:] = states[min(last_index, len(samples) - 1)]
    write_page(
        path,
        __package__,
        "sitl.html",
        summary=summary,
        filmstrip=encode_jpeg_base64(filmstrip, 85),
        time_ticks=axis.ticks,
        status_spans=axis.build_status_spans(states, STATE_NAMES),
        status_legend=[(STATE_NAMES[index], STATE_LABELS[STATE_NAMES[index]]) for index in np.unique(states)],
        charts=charts,
    )


def _get_column(records: list, name: str) -> np.ndarray:
    """NaN where the record or its field `name` is None."""
    return np.array([getattr(record, name, None) for record in records], dtype=float)


def _get_relative_heights_m(samples: list[Sample], count: int) -> np.ndarray:
    """The first `count` heights above that of the handover, padded with NaN."""
    origin_m = next(sample.state.pose.height_m for sample in samples if sample.state.time_s >= 0)
    heights_m = [sample.state.pose.height_m - origin_m for sample in samples[:count]]
    return np.array(heights_m + [math.nan] * (count - len(heights_m)))
