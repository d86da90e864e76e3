"""`horizon simulate` and the files that it writes."""

import csv
import math
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tracker import Camera
from tracker.simulator import saving
from tracker.simulator.stills import AssetLibrary, generate_still

CLIPS = Path(__file__).parents[2] / "replay_videos"


def run_simulate(directory, *arguments):
    command = [sys.executable, "-m", "tracker", "simulate", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_frames(path):
    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield frame


def compute_depression(lens, row):
    """The sine of each pixel's angle below the horizon, for an ideal pinhole."""
    roll, pitch = (math.radians(float(row[key])) for key in ("roll_deg", "pitch_deg"))
    x, y = np.meshgrid((np.arange(lens.width) - lens.cx) / lens.fx, (np.arange(lens.height) - lens.cy) / lens.fy)
    return ((x * math.sin(roll) + y * math.cos(roll)) * math.cos(pitch) - math.sin(pitch)) / np.sqrt(x * x + y * y + 1)


def assert_matches_ground_truth(video, step):
    """Assert that frames are much bluer just above the ground-truth horizon than just below it."""
    lens, rows = Camera.from_file(video.with_suffix(".yaml")).lens, read_rows(video.with_suffix(".csv"))
    for index, (image, row) in enumerate(zip(read_frames(video), rows, strict=True)):
        assert int(row["frame"]) == index and image.shape[1::-1] == lens.size
        if index % step == 0:
            depression = compute_depression(lens, row)
            assert float(row["sky_share"]) == pytest.approx((depression < 0).mean(), abs=0.02)
            if 0.1 < float(row["sky_share"]) < 0.9:
                above, below = (image[np.abs(depression - middle) < 0.015, 0].mean() for middle in (-0.02, 0.02))
                assert above > below + 30
    return rows


def test_flight_is_written_with_ground_truth_and_intrinsics(tmp_path):
    arguments = ["out/a.mp4", "--manoeuvre", "aerobatics", "--seconds", "4", "--fps", "4", "--size", "160x120"]
    result = run_simulate(tmp_path, *arguments, "--scenery", "desert")
    assert result.stdout.split() == ["out/a.mp4", "out/a.csv", "out/a.yaml"], result.stderr
    assert [float(row["time_s"]) for row in assert_matches_ground_truth(tmp_path / "out/a.mp4", 1)] == [
        n / 4 for n in range(16)
    ]


@pytest.mark.parametrize("clip", ["farmland", "aerobatics", "noisy_link"])
def test_bundled_clips_match_ground_truth(clip):
    assert len(assert_matches_ground_truth(CLIPS / f"{clip}.mp4", 20)) >= 120


def test_still_labels_match_rendered_masks(tmp_path, monkeypatch):
    stills, lens = [], Camera.from_fov(70).for_size(160, 120)

    def record_still(*arguments, **options):
        stills.append(generate_still(*arguments, **options))
        return stills[-1]

    monkeypatch.setattr(saving, "generate_still", record_still)
    saving.save_stills(AssetLibrary(), lens, 16, 0, tmp_path)
    rows, stills_by_jpeg = (
        read_rows(tmp_path / "labels.csv"),
        {cv2.imencode(".jpg", s.image)[1].tobytes(): s for s in stills},
    )
    assert len(rows) == 16 and {row["has_horizon"] for row in rows} == {"0", "1"}
    assert Camera.from_file(tmp_path / "camera.yaml").lens.fx == pytest.approx(lens.fx)
    for row in rows:
        sky = stills_by_jpeg[(tmp_path / row["file"]).read_bytes()].sky
        if row["has_horizon"] == "0":
            assert not ((sky == 255).any() and (sky == 0).any())
            continue
        depression, (y, x) = compute_depression(lens, row), np.indices(sky.shape)
        assert depression[sky == 255].max() < 0.02
        x1, y1, x2, y2 = (float(row[key]) for key in ("x1", "y1", "x2", "y2"))
        on_the_left = (x2 - x1) * (y - y1) < (y2 - y1) * (x - x1)
        assert (on_the_left == (depression < 0)).mean() > 0.999


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("log.mp4", "log.csv exists"),
        ("a.gif", ".mp4"),
        (". --stills 3", "not an empty directory"),
        ("a --stills 3 --glare", "--glare"),
        ("a.mp4 --size 641x480", "even"),
        ("a.mp4 --seconds nan", "--seconds"),
        ("a.mp4 --hfov 140", "--lens"),
        ("a.mp4 --scenery moon", "fields"),
        ("a.mp4 --panorama log.csv", "log.csv: not a"),
    ],
)
def test_invalid_input_gives_one_error_line_and_writes_nothing(tmp_path, arguments, expected_message):
    (tmp_path / "log.csv").write_text("kept")
    result = run_simulate(tmp_path, *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and expected_message in result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("log.csv", "kept")]
