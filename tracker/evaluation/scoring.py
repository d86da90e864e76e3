"""Single-frame fixes scored against labels."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mlda_engine.types import Line
from tracker.attitude import compute_angle_between, compute_gravity
from tracker.camera import Camera
from tracker.evaluation.dataset import Label
from tracker.fix import Fix
from tracker.horizon.tracker import HorizonTracker

MAX_HIT_ERROR, MIN_WRONG_ERROR = 3.0, 10.0  # degrees, and percent of the image height


@dataclass(frozen=True)
class Score:
    label: Label
    fix: Fix
    angle_deg: float = math.nan  # of the line, or of gravity where the label has no line
    error: float = math.nan  # the largest error in degrees or per cent of the height; NaN without a fix
    is_overconfident: bool = False

    @property
    def is_hit(self) -> bool:
        return self.error <= MAX_HIT_ERROR

    @property
    def is_wrong(self) -> bool:
        return self.error > MIN_WRONG_ERROR


@dataclass(frozen=True)
class Metrics:
    frame_count: int
    hit_percent: float | None  # of the frames with a horizon
    wrong_percent: float
    overconfident_percent: float
    median_deg: float | None


def score_frames(labels: Iterable[Label], create_tracker: Callable[[Camera | None], HorizonTracker]) -> list[Score]:
    trackers: dict[Camera | None, HorizonTracker] = {}
    scores = []
    for label in labels:
        if label.camera not in trackers:
            trackers[label.camera] = create_tracker(label.camera)
        frame = label.read_image()
        scores.append(score_fix(label, trackers[label.camera].detect(frame), frame.shape[1], frame.shape[0]))
    return scores


def score_fix(label: Label, fix: Fix, width: int, height: int) -> Score:
    if fix.roll is None or fix.roll_sigma is None or fix.line is None:
        return Score(label, fix)
    if not label.has_horizon:
        return Score(label, fix, error=math.inf)
    angle = tilt = offset = 0.0
    sigma = fix.roll_sigma
    if label.line:
        (direction, distance), (true_direction, true_distance) = (
            _to_normal_form(line, width, height) for line in (fix.line, label.line)
        )
        angle, tilt = (abs(math.remainder(estimate - true_direction, math.tau)) for estimate in (direction, -fix.roll))
        offset = 100 * abs(distance - true_distance) / height
    if label.attitude and fix.down and fix.pitch_sigma:
        tilt, sigma = (
            compute_angle_between(fix.down, compute_gravity(*label.attitude)),
            math.hypot(sigma, fix.pitch_sigma),
        )
        angle = angle if label.line else tilt
    error = max(math.degrees(angle), math.degrees(tilt), offset)
    return Score(
        label,
        fix,
        angle_deg=math.degrees(angle),
        error=error,
        is_overconfident=tilt > max(math.radians(MAX_HIT_ERROR), 3 * sigma),
    )


def compute_metrics(scores: Sequence[Score]) -> Metrics:
    horizon_count = sum(score.label.has_horizon for score in scores)
    angles = [score.angle_deg for score in scores if not math.isnan(score.angle_deg)]
    return Metrics(
        frame_count=len(scores),
        hit_percent=100 * sum(score.is_hit for score in scores) / horizon_count if horizon_count else None,
        wrong_percent=100 * sum(score.is_wrong for score in scores) / len(scores),
        overconfident_percent=100 * sum(score.is_overconfident for score in scores) / len(scores),
        median_deg=statistics.median(angles) if angles else None,
    )


def format_table(scores: Sequence[Score]) -> str:
    """A row for each directory, and one for all together."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(str(score.label.directory), []).append(score)
    rows = [*groups.items(), *([("all", list(scores))] if len(groups) > 1 else [])]
    lines = [f"{'frames':>7}{'hit %':>8}{'wrong %':>9}{'oversure %':>12}{'median °':>10}  directory"]
    for name, group in rows:
        row = compute_metrics(group)
        hit = "-" if row.hit_percent is None else f"{row.hit_percent:.1f}"
        median = "-" if row.median_deg is None else f"{row.median_deg:.2f}"
        lines.append(
            f"{row.frame_count:7}{hit:>8}{row.wrong_percent:9.2f}{row.overconfident_percent:12.2f}{median:>10}  {name}"
        )
    return "\n".join(lines)


def _to_normal_form(line: Line, width: int, height: int) -> tuple[float, float]:
    """Return the line's direction in radians, and its signed distance below the image centre in pixels."""
    x1, y1, x2, y2 = line
    direction = math.atan2(y2 - y1, x2 - x1)
    return direction, (y1 - (height - 1) / 2) * math.cos(direction) - (x1 - (width - 1) / 2) * math.sin(direction)
