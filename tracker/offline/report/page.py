"""Renders the summaries, charts and thumbnails as HTML."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tracker.offline.comparison import Comparison
from tracker.offline.fix_table import STATES, FixTable
from tracker.offline.report.charts import Chart, Tick, TimeAxis
from tracker.offline.report.rendering import write_page
from tracker.offline.report.thumbnails import Gallery
from tracker.offline.summary import Summary

MAX_REASON_COUNT = 12
STATE_NAMES = ["_".join(filter(None, state)) for state in STATES]  # each has a colour in style.css
STATE_LABELS = {
    "tracking": "tracking",
    "coasting_gyro": "coasting on the gyro",
    "coasting_motion": "coasting on image motion",
    "coasting": "coasting on the last rates",
    "no_horizon": "no horizon",
    "no_video": "no video",
}


@dataclass(frozen=True)
class ReportSection:
    """One video's part of the page."""

    summary: Summary
    time_ticks: list[Tick] = field(default_factory=list)
    status_spans: list[tuple[str, float, float]] = field(default_factory=list)
    status_legend: list[tuple[str, str]] = field(default_factory=list)
    reasons: list[tuple[str, int]] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)


def build_section(
    summary: Summary, fixes: FixTable, truth: Comparison | None, galleries: list[Gallery]
) -> ReportSection:
    axis = TimeAxis(fixes.unwrapped_time_s, fixes.frame_interval_s)
    charts = [
        axis.build_chart(
            f"{name.capitalize()} (°)",
            np.degrees(fixes[name]),
            np.degrees(fixes[f"{name}_sigma"]),
            np.degrees(getattr(truth, name)) if truth else None,
            wrap=180,
        )
        for name in ("roll", "pitch")
    ]
    if truth:
        charts.append(axis.build_chart("Error of valid fixes (°)", np.degrees(truth.error)))
    if truth and np.isfinite(truth.coasting_error).any():
        charts.append(axis.build_chart("Error while coasting (°)", np.degrees(truth.coasting_error)))
    if fixes["masked_fraction"].any():
        charts.append(axis.build_chart("Masked as fixed to the camera (%)", 100 * fixes["masked_fraction"]))
    charts += [
        axis.build_chart("Larger sigma of valid fixes (°)", fixes.sigma_deg),
        axis.build_chart("Confidence", fixes["confidence"]),
        axis.build_chart("Update (ms)", 1e3 * fixes["update_s"]),
    ]
    spans = axis.build_status_spans(fixes["state"], STATE_NAMES)
    legend = [
        (name, f"{STATE_LABELS[name]}: {f'{count} frames' if count else 'gaps between frames'}")
        for name, count in zip(STATE_NAMES, np.bincount(fixes["state"], minlength=len(STATES)), strict=True)
        if count or any(span[0] == name for span in spans)
    ]
    reasons = Counter(filter(None, map(fixes.reasons.__getitem__, fixes["reason"].tolist())))
    return ReportSection(
        summary=summary,
        time_ticks=axis.ticks,
        status_spans=spans,
        status_legend=legend,
        reasons=reasons.most_common(MAX_REASON_COUNT),
        charts=charts,
        galleries=galleries,
    )


def write_report(path: Path, sections: list[ReportSection]) -> None:
    write_page(path, __package__, "replay.html", sections=sections)
