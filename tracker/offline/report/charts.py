"""SVG paths for series over time. A long series is decimated to each column's extremes, so no spike is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

VIEWBOX_WIDTH, VIEWBOX_HEIGHT = 1000, 200  # SVG user units, scaled by the page
MAX_FRAME_INTERVAL_S = 0.5  # frames further apart have no video between them
type Tick = tuple[float, str]  # percent along the axis, label


@dataclass(frozen=True)
class Chart:
    title: str
    ticks: list[Tick]
    line: str
    band: str = ""
    truth: str = ""


class TimeAxis:
    """Draws series that have a value at each of the increasing `times_s`, which are nominally `interval_s` apart."""

    def __init__(self, times_s: np.ndarray, interval_s: float) -> None:
        times, step = times_s, interval_s or 1.0
        start, end = times[0], times[-1] + step
        self.ticks = _compute_ticks(start, end, 6)
        self._x = (times - start) * VIEWBOX_WIDTH / (end - start)
        self._after_gap = np.diff(times, prepend=start) > max(MAX_FRAME_INTERVAL_S, 3 * step)
        self._column_starts = np.flatnonzero(np.diff(self._x.astype(int), prepend=-1))  # each column's first frame
        self._step = step * VIEWBOX_WIDTH / (end - start)

    def build_chart(
        self,
        title: str,
        values: np.ndarray,
        sigma: np.ndarray | None = None,
        truth: np.ndarray | None = None,
        wrap: float = math.inf,
    ) -> Chart:
        """A line, with a band of two sigmas either side and the truth behind it. A jump over `wrap` breaks it."""
        plotted = np.concatenate([values, [] if truth is None else truth, [0.0]])
        low, high = np.nanmin(plotted), np.nanmax(plotted)
        margin = 0.08 * (high - low) or 1.0
        low, high = low - margin, high + margin

        wrap *= VIEWBOX_HEIGHT / (high - low)

        def scale_y(series: np.ndarray) -> np.ndarray:
            return ((high - series) * VIEWBOX_HEIGHT / (high - low)).clip(-VIEWBOX_HEIGHT, 2 * VIEWBOX_HEIGHT)

        return Chart(
            title=title,
            ticks=_compute_ticks(low, high, 5 if sigma is None else 8),
            line=self._build_line_path(scale_y(values), wrap),
            band=""
            if sigma is None
            else self._build_band_path(scale_y(values + 2 * sigma), scale_y(values - 2 * sigma), wrap),
            truth="" if truth is None else self._build_line_path(scale_y(truth), wrap),
        )

    def build_status_spans(self, indices: np.ndarray, statuses: Sequence[str]) -> list[tuple[str, float, float]]:
        """Spans as (status, x, width) from `indices` into `statuses`, which run from best to worst.

        A column shows its worst status. Worse spans come later, so that they are drawn on top.
        """
        worst = np.maximum.reduceat(indices, self._column_starts)
        changes = np.flatnonzero(np.diff(worst.astype(int), prepend=-1))
        edges = np.append(self._x[self._column_starts[changes]], VIEWBOX_WIDTH)
        spans = sorted(zip(worst[changes], edges, np.diff(edges), strict=False))
        return [(statuses[index], x, width) for index, x, width in spans] + [
            ("no_video", self._x[row - 1] + self._step, self._x[row] - self._x[row - 1] - self._step)
            for row in np.flatnonzero(self._after_gap)[:VIEWBOX_WIDTH]
        ]

    def _build_line_path(self, y: np.ndarray, wrap: float) -> str:
        return "".join(
            "M"
            + " ".join(_format_point(x, a) + ("" if a == b else " " + _format_point(x, b)) for x, a, b in run)
            + "h0"
            for run in self._split_runs(y, y, wrap)
        )

    def _build_band_path(self, top: np.ndarray, bottom: np.ndarray, wrap: float) -> str:
        return "".join(
            "M"
            + " ".join([_format_point(x, a) for x, a, _ in run] + [_format_point(x, b) for x, _, b in run[::-1]])
            + "Z"
            for run in self._split_runs(top, bottom, wrap)
        )

    def _split_runs(self, top: np.ndarray, bottom: np.ndarray, wrap: float) -> list[np.ndarray]:
        """Contiguous runs of (x, top, bottom). Unknown values break one, as do gaps and jumps over `wrap`."""
        top, bottom = np.fmin.reduceat(top, self._column_starts), np.fmax.reduceat(bottom, self._column_starts)
        wraps = np.maximum(top[1:] - bottom[:-1], top[:-1] - bottom[1:]) > wrap
        breaks = wraps | np.isnan(top[1:] + top[:-1]) | self._after_gap[self._column_starts[1:]]
        runs = np.split(np.column_stack([self._x[self._column_starts], top, bottom]), np.flatnonzero(breaks) + 1)
        return [run for run in runs if np.isfinite(run).all()]


def _format_point(x: float, y: float) -> str:
    return f"{x:.1f},{y:.1f}"


def _compute_ticks(low: float, high: float, max_count: int) -> list[Tick]:
    decade = 10 ** math.floor(math.log10((high - low) / max_count))
    step = next(factor * decade for factor in (1, 2, 5, 10) if (high - low) / (factor * decade) <= max_count)
    values = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
    return [(100 * (value - low) / (high - low), f"{value + 0:.12g}") for value in values]
