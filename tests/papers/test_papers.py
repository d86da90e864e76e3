"""The experiments' components on cases with known answers, and each experiment at a tiny size."""

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tracker.cli import horizon
from tracker.papers import codec_comparison, discrimination, horizons, parsimony, rate_distortion, roads, speed
from tracker.papers.context import GRID_SIDE, compute_left_mask
from tracker.simulator.flight import Flight


def test_mlda_finds_the_edge_that_the_wedgelet_misses():
    rng, case = np.random.default_rng(5), discrimination.RegionContrast((3, 0, -3), (6, 30), 3)
    images = [discrimination.draw_two_regions(rng, case) for _ in range(9)]
    errors = [
        [discrimination.compute_misclassified_fraction(line, ground_truth) for line in discrimination.fit_best_lines(p)]
        for p, ground_truth in images
    ]
    wedgelet, atom = np.median(errors, axis=0)
    assert atom < 0.02 < 0.2 < wedgelet


@pytest.mark.parametrize("method", horizons.METHODS.values())
@pytest.mark.parametrize("line", [(0, 30, 127, 90), (70, 127, 50, 0)])
def test_each_methods_segments_lie_along_an_edge_with_the_brighter_side_on_their_left(method, line):
    image = np.where(
        compute_left_mask(line, (GRID_SIDE, GRID_SIDE))[..., None], np.uint8([230, 200, 180]), np.uint8([40, 80, 60])
    )
    lines, strengths = method(image)
    ends = lines[strengths > np.median(strengths)].reshape(-1, 2, 2)
    along = np.subtract(line[2:], line[:2]) / np.hypot(*np.subtract(line[2:], line[:2]))
    assert abs(np.median((ends - line[:2]) @ (along[::-1] * [1, -1]))) < 0.3
    assert np.median(np.diff(ends, axis=1) @ along / np.linalg.norm(np.diff(ends, axis=1), axis=2)) > 0.98


def test_the_command_scores_a_labelled_directory_and_saves_plots(tmp_path):
    rows = ["file,has_horizon,x1,y1,x2,y2"]
    level = next(iter(Flight(lambda _: (0, 0)))).image
    for name, image, line in (("up.png", level, "0,239,639,239"), ("down.png", level[::-1], "639,240,0,240")):
        cv2.imwrite(tmp_path / name, image)
        rows.append(f"{name},1,{line}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    arguments = ["papers", "horizons", "coherence", "--labelled", str(tmp_path), "--out", str(tmp_path / "plots")]
    output = CliRunner().invoke(horizon, arguments, catch_exceptions=False).stdout
    means = [float(row.split()[3]) for row in output.splitlines() if "±" in row]
    assert len(means) == 3
    assert max(means) < 15
    assert cv2.imread(tmp_path / "plots" / "coherence.png") is not None


# Experiment name: module, constants for a tiny run, expected table row count, expected plot files.
TINY_EXPERIMENTS = {
    "discrimination": (discrimination, {"TRIAL_COUNT": 1}, 5, ["discrimination.jpg"]),
    "parsimony": (
        parsimony,
        {"SIDE": 64, "PRUNED_LEAF_COUNT": 16, "SCENERIES": ["fields"], "CLEAN_FLIGHT_S": 2},
        4,
        ["parsimony.jpg"],
    ),
    "roads": (roads, {"TRIAL_COUNT": 1}, 2, ["roads.jpg"]),
    "rate_distortion": (
        rate_distortion,
        {
            "SIDE": 64,
            "CONTOUR_SEEDS": [300],
            "WEIGHTS": [1e3, 1e4, 3e4, 1e5],
            "PSNRS": [18, 22, 26, 30],
            "VERTEX_COUNTS": [16],
        },
        3,
        ["rate_distortion.png"],
    ),
    "rivals": (codec_comparison, {"PSNR": 25, "CARTOON_SIDE": 16, "FRAME_SIZE": (16, 12)}, 6, []),
    "speed": (
        speed,
        {"SIDE": 16, "LARGE_WIDTH": 48, "LARGE_HEIGHT": 32, "ATOM_COUNTS": [1000], "MAX_REPEAT_COUNT": 1},
        21,
        [],
    ),
}


@pytest.mark.parametrize("name", TINY_EXPERIMENTS)
def test_experiment_prints_its_table_and_saves_its_plot(name, tmp_path, monkeypatch):
    module, constants, expected_row_count, expected_plots = TINY_EXPERIMENTS[name]
    if module in (rate_distortion, codec_comparison, speed):
        pytest.importorskip("constriction")
    for constant, value in constants.items():
        monkeypatch.setattr(module, constant, value)
    monkeypatch.setattr("tracker.papers.context.SCENERIES", ["fields"])
    monkeypatch.setattr("tracker.papers.context.NOISY_FLIGHT_S", 1)
    result = CliRunner().invoke(horizon, ["papers", name, "--out", str(tmp_path)], catch_exceptions=False)
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert len(rows) - 2 * result.stdout.count("\n| ---") == expected_row_count
    assert "nan" not in result.stdout.replace("discriminants", "")
    assert [path.name for path in tmp_path.iterdir() if cv2.imread(path) is not None] == expected_plots
