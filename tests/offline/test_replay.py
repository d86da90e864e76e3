import base64
import csv
import io
import itertools
import json
import math
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.offline.conftest import CLIPS
from tests.service.harness import LAUNCH_TIMEOUT_S, wait_until
from tracker import Camera, Fix, HorizonTracker
from tracker.layers import Layers
from tracker.offline.fix_table import FixTable
from tracker.offline.overlay import OverlayWriter
from tracker.offline.prefetch import prefetch_items
from tracker.offline.summary import Summary
from tracker.video.files import read_video
from tracker.video.frame import Frame, Video
from tracker.video.writer import open_video_writer

FARMLAND, TRUTH, LENS = CLIPS / "farmland.mp4", CLIPS / "farmland.csv", ("--hfov", 70)


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def list_files():
    return sorted(path.name for path in Path().iterdir())


def test_rows_match_tracker_fixes_and_are_deterministic(horizon, short_flight):
    printed = horizon("replay", short_flight, *LENS)
    horizon("replay", short_flight, *LENS, "--out", "rows.csv", "--jobs", 1)
    horizon("replay", short_flight, *LENS, "--out", "rows.jsonl")
    assert (printed.status, printed.out) == (0, Path("rows.csv").read_text())

    tracker, lines = HorizonTracker(Camera.from_fov(70)), Path("rows.jsonl").read_text().splitlines()
    with read_video(short_flight) as video:
        for frame, row, line in zip(video, parse_rows(printed.out), lines, strict=True):
            fix = tracker.update(frame.pixels, frame.time_s)
            assert row == {key: "" if value is None else str(value) for key, value in json.loads(line).items()}
            assert (int(row["frame"]), row["status"]) == (frame.index, fix.status)
            if fix.valid:
                assert float(row["roll_deg"]) == pytest.approx(math.degrees(fix.roll), abs=1e-4)
                assert float(row["pitch_deg"]) == pytest.approx(math.degrees(fix.pitch), abs=1e-4)
    assert fix.valid


def test_missing_lens_gives_empty_pitch_and_one_hint(horizon, short_flight):
    result = horizon("replay", short_flight)
    assert {row["pitch_deg"] for row in parse_rows(result.out)} == {""}
    assert sum("--hfov" in line for line in result.log) == 1


def test_mirrored_flag_negates_roll(horizon, short_flight):
    plain, mirrored = (parse_rows(horizon("replay", short_flight, *flags).out)[-1] for flags in ([], ["--mirrored"]))
    assert float(plain["roll_deg"]) > 10
    assert float(mirrored["roll_deg"]) == pytest.approx(-float(plain["roll_deg"]), abs=1)


def test_log_with_clock_offset_is_aligned_and_scored(horizon):
    truth = np.genfromtxt(TRUTH, delimiter=",", names=True)
    times = np.arange(-20, 8, 0.04)
    angles = [np.interp(times, truth["time_s"], truth[name]) for name in ("roll_deg", "pitch_deg")]
    np.savetxt("log.csv", np.c_[1e6 * (times + 321.5), *angles], "%.2f", ",", header="TimeUS,Roll,Pitch", comments="")
    result = horizon("replay", FARMLAND, *LENS, "--truth", "log.csv", "--max-p95-error-deg", 3, "--json")
    (summary,) = json.loads(result.out)
    assert (result.status, summary["frames"], summary["truth_offset_source"]) == (0, 240, "estimated")
    assert summary["truth_offset_s"] == pytest.approx(321.5, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--truth", TRUTH, "--mount-pitch-deg", 10, "--max-error-deg", 5], "over --max-error-deg 5"),
        (["--truth", TRUTH, "--mount-roll-deg", 10, "--max-p95-error-deg", 5], "over --max-p95-error-deg 5"),
        (["--truth", TRUTH, "--truth-offset-s", 7.8, "--max-error-deg", 180], "too few"),
    ],
)
def test_violated_limit_gives_exit_status_1(horizon, short_flight, arguments, message):
    result = horizon("replay", short_flight, *LENS, *arguments)
    assert result.status == 1 and message in result.out


def test_video_without_valid_fix_violates_every_limit(horizon):
    with open_video_writer(Path("black.mp4"), (160, 120), 10) as add:
        for index in range(10):
            add(np.zeros((120, 160, 3), np.uint8), index / 10)
    limits = "--min-valid-percent", 1, "--max-outage-s", 0.9, "--max-error-deg", 5
    result = horizon("replay", "black.mp4", "--truth", TRUTH, *limits, "--report", "report.html")
    assert (result.status, result.out.count("FAILED")) == (1, 3)
    assert "Longest outages" in Path("report.html").read_text()


@pytest.mark.parametrize(("moving", "expected"), [(20, "no_video"), (1, "tracking")])
def test_freeze_is_no_video_but_static_video_is_tracked(horizon, moving, expected):
    with read_video(FARMLAND) as video, open_video_writer(Path("frozen.mp4"), (320, 240), 30) as add:
        images = [cv2.resize(frame.image, (320, 240)) for frame in itertools.islice(video, 45)]
        for index, image in enumerate(images[:moving] + [images[moving - 1]] * (35 - moving) + images[35:]):
            add(image, index / 30)
    statuses = [row["status"] for row in parse_rows(horizon("replay", "frozen.mp4", *LENS).out)]
    assert set(statuses[26:35]) == {expected}
    assert set(statuses[5:20] + statuses[40:]) == {"tracking"}


def test_freeze_in_a_hover_is_no_video(horizon):
    """Nothing moves, so only the end of the sensor's noise shows the freeze."""
    rng = np.random.default_rng(0)
    with read_video(FARMLAND) as video, open_video_writer(Path("hover.mp4"), (320, 240), 30) as add:
        image = cv2.resize(next(iter(video)).image, (320, 240))
        images = [np.uint8(np.clip(image + rng.normal(0, 5, (240, 320, 1)), 0, 255)) for _ in range(15)]
        for index in range(30):
            add(images[min(index, 14)], index / 30)
    statuses = [row["status"] for row in parse_rows(horizon("replay", "hover.mp4", *LENS).out)]
    assert (set(statuses[:15]), set(statuses[23:])) == ({"tracking"}, {"no_video"})


def test_overlay_line_matches_ground_truth(horizon, short_flight):
    assert horizon("replay", short_flight, *LENS, "--overlay", "seen.mp4", "--layers", "horizon").status == 0
    player = cv2.VideoCapture("seen.mp4")
    assert (player.get(cv2.CAP_PROP_FRAME_COUNT), round(player.get(cv2.CAP_PROP_FPS))) == (30, 30)
    for _ in range(30):
        blue, green, red = np.moveaxis(player.read()[1].astype(int), -1, 0)
    y, x = np.nonzero((green > 170) & (green - red > 90) & (green - blue > 70))
    slope, centre = np.polyfit(x - 319.5, y - 239.5, 1)
    ground_truth = parse_rows(TRUTH.read_text())[29]
    roll, pitch = math.radians(float(ground_truth["roll_deg"])), math.radians(float(ground_truth["pitch_deg"]))
    assert slope == pytest.approx(-math.tan(roll), abs=0.04)
    assert centre == pytest.approx(320 / math.tan(math.radians(35)) * math.tan(pitch) / math.cos(roll), abs=12)


def test_report_is_self_contained_and_shows_worst_frame(horizon, short_flight):
    rows = parse_rows(TRUTH.read_text())
    rows[17]["roll_deg"] = "80"
    Path("truth.csv").write_text("\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))
    horizon("replay", short_flight, *LENS, "--truth", "truth.csv", "--truth-offset-s", 0, "--report", "report.html")
    page = Path("report.html").read_text()
    assert all(title in page for title in ("Roll", "Pitch", "Status", "Update", "Worst frames", "Least certain"))
    assert not re.search(r'<script|(src|href)="(?!data:|#)', page)
    jpeg, frame = re.search(r'base64,([^"]+)" alt="Frame (\d+)"', page).groups()
    thumbnail = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)
    with read_video(short_flight) as video:
        differences = [cv2.absdiff(cv2.resize(each.image, thumbnail.shape[1::-1]), thumbnail).mean() for each in video]
    assert int(frame) == np.argmin(differences) == 17


def test_rows_and_report_show_propagation_and_mask(horizon, short_flight, monkeypatch):
    update, masked = HorizonTracker.update, np.zeros((8, 8), bool)

    def coast_behind_obstruction(self, frame, time_s, rates=None):
        fix = update(self, frame, time_s, rates)
        masked[:, :2] = is_obstructed = 0.32 < time_s < 0.65
        return replace(fix, status="coasting", propagation="motion") if is_obstructed else fix

    monkeypatch.setattr(HorizonTracker, "update", coast_behind_obstruction)
    monkeypatch.setattr(HorizonTracker, "get_masked_regions", lambda _: masked)
    horizon("replay", short_flight, *LENS, "--truth", TRUTH, "--out", "rows.csv", "--report", "report.html")
    cells = [(row["propagation"], row["masked_percent"]) for row in parse_rows(Path("rows.csv").read_text())]
    assert cells == [("", "0.0")] * 10 + [("motion", "25.0")] * 10 + [("", "0.0")] * 10
    page = Path("report.html").read_text()
    assert all(
        text in page for text in ("coasting on image motion: 10 frames", "while coasting (°)", "0.33 s to 0.67 s")
    )
    (first, *_, outage) = (
        cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)
        for jpeg in re.findall(r'base64,([^"]+)', page)
    )
    redness = [(image[-40:, :, 2].astype(int) - image[-40:, :, 1]).mean(axis=0) for image in (first, outage)]
    assert ((redness[1] - redness[0] > 50) == (np.arange(400) < 100)).mean() > 0.97


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_seek_returns_the_same_frames(tmp_path, suffix):
    with open_video_writer(path := tmp_path / f"long{suffix}", (32, 32), 10) as add:
        for index in range(600):
            add(np.full((32, 32, 3), index * 7 % 256, np.uint8), index / 10)
    with read_video(path) as video:
        expected = [frame for frame in video if frame.index in (0, 3, 249, 251, 599)]
        reread = list(video.read_frames_at([frame.time_s for frame in expected]))
    np.testing.assert_array_equal([frame.image for frame in reread], [frame.image for frame in expected])


def test_prefetch_propagates_items_and_errors_and_allows_early_exit():
    received = []
    with pytest.raises(ZeroDivisionError), prefetch_items(60 // n for n in range(6, -1, -1)) as items:
        received.extend(items)
    assert received == [10, 12, 15, 20, 30, 60]
    with prefetch_items(itertools.count()) as items:
        assert next(items) == 0


def test_looped_recording_duration_includes_every_iteration():
    class LoopedVideo(Video):
        def __iter__(self):
            return (Frame(np.zeros(0), index, index % 10 / 10) for index in range(30))

    fixes, summary = FixTable(), Summary("looped")
    for frame in LoopedVideo():
        fixes.add(Fix("no_horizon" if 8 <= frame.index < 13 else "tracking"), frame.index, frame.time_s, 0)
    summary.record_statistics(fixes, 1)
    assert (summary.duration_s, summary.longest_outage_s) == pytest.approx((3, 0.5))
    assert [frame.index for frame in LoopedVideo().read_frames_at([0.7, 0.2, 0.2])] == [7, 12, 22]


def test_overlay_timestamps_are_monotonic_for_looped_recording(tmp_path):
    with OverlayWriter(tmp_path / "looped.mp4", 10, ()) as writer:
        for index in range(30):
            writer.add_frame(
                Frame(np.zeros((32, 32, 3), np.uint8), index, 5 + index % 10 / 10), Fix("no_horizon"), Layers()
            )
    with read_video(tmp_path / "looped.mp4") as video:
        assert [frame.time_s for frame in video] == pytest.approx(np.arange(30) / 10, abs=1e-3)


def test_batch_isolates_failures_and_escapes_file_names(horizon, short_flight):
    names = ["=1+1.mkv", "broken.mkv", "<b>,last.mkv"]
    for name in names:
        shutil.copy(short_flight, name)
    Path("broken.mkv").write_text("not a video")
    result = horizon("replay", *names, *LENS, "--out", "all.csv", "--report", "all.html", "--overlay", "to/{name}.mp4")
    assert result.status == 2 and "3 files: 2 ok, 1 failed" in result.out
    assert len(result.log) == 1 and "broken.mkv" in result.log[0]
    rows = parse_rows(Path("all.csv").read_text())
    assert [row.pop("file") for row in rows] == ["'=1+1.mkv"] * 30 + ["<b>,last.mkv"] * 30
    assert rows[:30] == rows[30:]
    assert "&lt;b&gt;,last.mkv" in (page := Path("all.html").read_text()) and "<b>,last" not in page
    assert len(list(Path("to").iterdir())) == 2


def test_failed_alignment_still_writes_rows_and_report(horizon, short_flight):
    outputs = "--out", "rows.csv", "--report", "report.html"
    result = horizon("replay", short_flight, *LENS, "--truth", TRUTH, "--truth-offset-s", 500, *outputs)
    assert result.status == 2 and "--truth-offset-s" in result.log[0]
    assert list_files() == ["report.html", "rows.csv"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"a,b\n1,2\n" * 99, "not a video"),
        (FARMLAND.read_bytes()[:9999], "cut"),
    ],
    ids=["missing", "empty", "text", "cut"],
)
def test_invalid_video_gives_one_error_and_preserves_outputs(horizon, content, message):
    if content is not None:
        Path("bad.mp4").write_bytes(content)
    Path("rows.csv").write_text("earlier")
    before = list_files()
    result = horizon("replay", "bad.mp4", "--out", "rows.csv", "--overlay", "seen.mp4", "--report", "report.html")
    assert (result.status, result.out, len(result.log)) == (2, "", 1)
    assert "bad.mp4" in result.log[0] and message in result.log[0]
    assert (list_files(), Path("rows.csv").read_text()) == (before, "earlier")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--overlay", "link.mkv"], "would overwrite the input"),
        (["--truth", "truth.csv", "--out", "./truth.csv"], "would overwrite the input"),
        (["link.mkv", "--overlay", "one.mp4"], "{name}"),
        (["--max-error-deg", 1], "needs --truth"),
        (["--max-outage-s", "nan"], "not a number"),
        (["--out", "rows.xlsx"], ".csv or .jsonl"),
        (["--out", "truth.csv/rows.csv"], "cannot write"),
        (["--layers", "tre"], "'tre'"),
        (["--layers", "tree"], "--layers requires --overlay"),
        (["--truth-offset-s", 0], "--truth-offset-s requires --truth"),
        (["--hfov", 140], "--lens"),
        (["--truth", "absent.csv"], "absent.csv"),
    ],
)
def test_invalid_option_gives_one_error_and_writes_nothing(horizon, short_flight, arguments, message):
    shutil.copy(TRUTH, "truth.csv")
    Path("link.mkv").symlink_to(short_flight)
    result = horizon("replay", short_flight, *arguments)
    assert (result.status, len(result.log)) == (2, 1) and message in result.log[0]
    assert list_files() == ["link.mkv", "truth.csv"] and Path("truth.csv").read_bytes() == TRUTH.read_bytes()


def test_sigterm_leaves_no_partial_file(tmp_path):
    command = [sys.executable, "-m", "tracker", "replay", FARMLAND, "--out", "rows.csv", "--overlay", "seen.mp4"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_until(lambda: any(tmp_path.glob(".partial*.mp4")), LAUNCH_TIMEOUT_S)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])
