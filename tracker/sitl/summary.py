"""The figures of one flight, beside those of the same controller on the ideal sensor."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass

from tracker.attitude import compute_angle_between
from tracker.fix import Fix
from tracker.sitl.loop import FPS, LEVEL_TOLERANCE, Sample, is_recovered
from tracker.sitl.scenarios import Scenario

MIN_COMPARABLE_LOSS_M = 5.0  # below this ideal height loss, gusts dominate the ratio


@dataclass(frozen=True)
class FlightSummary:
    """The keys of `--json`. docs/sitl.md defines them."""

    scenario: str
    seed: int
    scenery: str
    weather: str
    gyro: str
    initial_roll_deg: float
    initial_pitch_deg: float
    recovered: bool
    final_error_deg: float
    recovery_time_s: float | None
    height_loss_m: float
    ideal_height_loss_m: float
    tracking_percent: float
    coasting_percent: float
    engaged_percent: float
    max_estimate_error_deg: float | None
    median_age_ms: float | None


def summarize_flight(scenario: Scenario, samples: list[Sample], ideal_samples: list[Sample]) -> FlightSummary:
    controlled = [sample for sample in samples if sample.state.time_s >= 0]
    fixes = [sample.fix for sample in controlled if sample.fix]
    status_counts = Counter(fix.status for fix in fixes)
    errors = [
        compute_angle_between(fix.down, samples[index].state.down)
        for index, fix in get_fixes_by_capture_index(samples).items()
        if fix.down and samples[index].state.time_s >= 0
    ]
    ages_s = [fix.age_s for fix in fixes if fix.age_s is not None]
    upset_times_s = [sample.state.time_s for sample in controlled if sample.state.tilt > LEVEL_TOLERANCE]
    recovered = is_recovered(samples)
    return FlightSummary(
        scenario=scenario.name,
        seed=scenario.seed,
        scenery=scenario.landscape.scenery,
        weather=scenario.landscape.weather,
        gyro=scenario.gyro,
        initial_roll_deg=scenario.roll_deg,
        initial_pitch_deg=scenario.pitch_deg,
        recovered=recovered,
        final_error_deg=math.degrees(samples[-1].state.tilt),
        recovery_time_s=max(upset_times_s, default=-1 / FPS) + 1 / FPS if recovered else None,
        height_loss_m=compute_height_loss_m(samples),
        ideal_height_loss_m=compute_height_loss_m(ideal_samples),
        tracking_percent=100 * status_counts["tracking"] / len(controlled),
        coasting_percent=100 * status_counts["coasting"] / len(controlled),
        engaged_percent=100 * sum(sample.controls is not None for sample in controlled) / len(controlled),
        max_estimate_error_deg=math.degrees(max(errors)) if errors else None,
        median_age_ms=1000 * statistics.median(ages_s) if ages_s else None,
    )


def get_fixes_by_capture_index(samples: list[Sample]) -> dict[int, Fix]:
    """Each fix under the index of the sample whose frame it describes, which precedes the one that received it."""
    start_s, fixes = samples[0].state.time_s, (sample.fix for sample in samples if sample.fix)
    indexed = ((round((fix.time_s - start_s) * FPS), fix) for fix in fixes if fix.time_s is not None)
    return {index: fix for index, fix in indexed if 0 <= index < len(samples)}


def compute_height_loss_m(samples: list[Sample]) -> float:
    """From the handover to the lowest point after it."""
    heights_m = [sample.state.pose.height_m for sample in samples if sample.state.time_s >= 0]
    return heights_m[0] - min(heights_m)


def format_flight(summary: FlightSummary) -> str:
    time_s = summary.recovery_time_s
    outcome = "NOT RECOVERED" if time_s is None else f"level after {time_s:.1f} s"
    return (
        f"{summary.scenario} {summary.seed}: from roll {summary.initial_roll_deg:+.0f}°, "
        f"pitch {summary.initial_pitch_deg:+.0f}°: {outcome}, final error {summary.final_error_deg:.1f}°, "
        f"height loss {summary.height_loss_m:.1f} m (ideal sensor: {summary.ideal_height_loss_m:.1f} m)"
    )


def format_totals(summaries: list[FlightSummary]) -> str:
    losses = [(summary.height_loss_m, summary.ideal_height_loss_m, summary.seed) for summary in summaries]
    excess_m, seed = max((loss_m - ideal_m, seed) for loss_m, ideal_m, seed in losses)
    lines = [
        f"Recovered {sum(summary.recovered for summary in summaries)} of {len(summaries)}.",
        f"Largest height loss beyond the ideal sensor's: {excess_m:.1f} m (seed {seed}).",
    ]
    if ratios := [(loss_m / ideal_m, seed) for loss_m, ideal_m, seed in losses if ideal_m >= MIN_COMPARABLE_LOSS_M]:
        total_ratio, (ratio, seed) = sum(loss[0] for loss in losses) / sum(loss[1] for loss in losses), max(ratios)
        lines.append(
            f"Height loss relative to the ideal sensor's: {total_ratio:.2f} in total, and at worst {ratio:.2f} "
            f"(seed {seed}) in the {len(ratios)} flights where that loses {MIN_COMPARABLE_LOSS_M:g} m or more."
        )
    return "\n".join(lines)
