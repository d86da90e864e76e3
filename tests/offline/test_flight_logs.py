"""`horizon replay` with --truth, --gyro-log and a recording's own attitudes."""

import contextlib
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.offline.conftest import CLIPS
from tracker import Fix, HorizonTracker
from tracker.config import load_settings
from tracker.layers import Layers
from tracker.logs import csv_table
from tracker.recorder.writer import RecordingWriter
from tracker.stream.autopilot_attitude import Attitude
from tracker.stream.snapshot_client import Snapshot
from tracker.stream.wire import encode_fix
from tracker.video.files import read_video

FARMLAND, TRUTH, LENS = CLIPS / "farmland.mp4", CLIPS / "farmland.csv", ("--hfov", 70)
GROUND_TRUTH = np.genfromtxt(TRUTH, delimiter=",", names=True)
RATES = np.column_stack([GROUND_TRUTH[f"{axis}_rad_s"] for axis in "pqr"])


@pytest.fixture
def supplied_rates(monkeypatch):
    """The rates of the last update at each frame's time."""
    update, supplied = HorizonTracker.update, {}

    def record_update(self, frame, time_s, rates=None):
        supplied[round(30 * time_s)] = rates
        return update(self, frame, time_s, rates)

    monkeypatch.setattr(HorizonTracker, "update", record_update)
    return supplied


def test_high_resolution_blackbox_log_is_aligned_scaled_and_supplied(horizon, supplied_rates):
    columns = np.c_[1e6 * (GROUND_TRUTH["time_s"] + 40), np.degrees(RATES) * [10, -10, -10]]
    np.savetxt("log.csv", columns, "%.0f", ",", header="time (us),gyroADC[0],gyroADC[1],gyroADC[2]", comments="")
    (summary,) = json.loads(horizon("replay", FARMLAND, *LENS, "--gyro-log", "log.csv", "--json").out)
    assert (summary["result"], summary["gyro_offset_s"]) == ("ok", pytest.approx(40, abs=0.02))
    np.testing.assert_allclose([supplied_rates[index] for index in range(1, 239)], RATES[1:239], atol=0.02)


def test_gcsv_rates_are_rotated_by_the_mount_and_a_short_log_warns(horizon, short_flight, supplied_rates):
    header = "GYROFLOW IMU LOG\norientation,YxZ\ntscale,0.001\ngscale,0.1\nt,gx,gy,gz\n"
    Path("log.gcsv").write_text(header + "".join(f"{time_ms},1,0,0\n" for time_ms in range(3000, 3500, 5)))
    options = "--gyro-log", "log.gcsv", "--gyro-offset-s", 3, "--mount-yaw-deg", 90
    (summary,) = json.loads(horizon("replay", short_flight, *LENS, *options, "--json").out)
    assert supplied_rates[10] == pytest.approx((-0.1, 0, 0))  # a camera that looks right tilts up in a left roll
    assert supplied_rates[20] is None and "the gyro log covers only 50% of the frames" in summary["warnings"]


def test_missing_ground_truth_in_a_batch_costs_only_its_comparison(horizon, short_flight):
    for name in "ab":
        shutil.copy(short_flight, f"{name}.mkv")
    shutil.copy(TRUTH, "a.csv")
    result = horizon("replay", "a.mkv", "b.mkv", *LENS, "--truth", "{name}.csv", "--out", "rows/{name}.csv", "--json")
    assert [(summary["result"], summary["frames"]) for summary in json.loads(result.out)] == [("ok", 30), ("error", 30)]
    assert (result.status, result.log) == (2, ["b.mkv: b.csv: No such file or directory"])
    assert Path("rows/a.csv").read_text() == Path("rows/b.csv").read_text()


def test_missing_shared_ground_truth_replaces_a_stale_report(horizon, short_flight):
    Path("all.html").write_text("stale")
    assert horizon("replay", short_flight, short_flight, "--truth", "absent.csv", "--report", "all.html").status == 2
    assert Path("all.html").read_text().count("absent.csv: No such file") == 2


def test_ground_truth_that_covers_few_frames_is_not_ok(horizon, short_flight):
    (summary,) = json.loads(horizon("replay", short_flight, "--truth", TRUTH, "--truth-offset-s", 7.8, "--json").out)
    assert (summary["result"], summary["warnings"]) == ("warning", ["the ground truth covers only 6 of 30 valid fixes"])


def test_ground_truth_too_large_for_memory_gives_one_line(horizon, short_flight, monkeypatch):
    monkeypatch.setattr(csv_table.CsvTable, "read_numbers", lambda *_: np.zeros(1 << 50))
    result = horizon("replay", short_flight, "--truth", TRUTH)
    assert (result.status, len(result.log)) == (2, 1) and "farmland.csv: too large" in result.log[0]


def write_recording(video_path, roll_error_deg):
    """A recording of the video. The autopilot's roll is off by `roll_error_deg`, or absent if that is None."""
    settings = load_settings(None, {"record.folder": ".", "camera.hfov_deg": 70})
    with read_video(video_path) as video, contextlib.closing(RecordingWriter(settings)) as writer:
        for frame, row in zip(video, GROUND_TRUTH, strict=False):
            t_ns = round(1e9 * (100 + frame.time_s))
            envelope = {"v": 1, "run": "a", "seq": frame.index, "frame": frame.index, "source": "live", "clock": "b"}
            envelope |= {"t_capture_ns": t_ns, "t_publish_ns": t_ns, "update_ns": None}
            message = envelope | encode_fix(Fix("no_horizon", 100 + frame.time_s))
            writer.add_snapshot(
                Snapshot(message, {"status": "no_horizon", "reason": None}, None, frame.image, Layers())
            )
            if roll_error_deg is not None:
                roll, pitch = math.radians(row["roll_deg"] + roll_error_deg), math.radians(row["pitch_deg"])
                writer.add_attitude(Attitude(t_ns=t_ns, roll=roll, pitch=pitch, yaw=0.0, rates=(0.0, 0.0, 0.0)))
    return writer.path


@pytest.mark.parametrize("is_named", [False, True])
def test_recorded_autopilot_attitude_is_the_ground_truth(horizon, short_flight, is_named):
    path = write_recording(short_flight, roll_error_deg=5)
    result = horizon("replay", path, *(["--truth", path] * is_named), "--max-error-deg", 3, "--json")
    (summary,) = json.loads(result.out)
    assert (result.status, summary["truth_offset_source"]) == (1, "recorded")
    assert summary["accuracy"]["roll_bias_deg"] == pytest.approx(-5, abs=0.5)


def test_recording_without_attitudes_replays_but_is_no_ground_truth(horizon, short_flight):
    path = write_recording(short_flight, roll_error_deg=None)
    assert json.loads(horizon("replay", path, "--json").out)[0]["result"] == "ok"
    for arguments in ([path, "--max-error-deg", 3], [short_flight, "--truth", path]):
        result = horizon("replay", *arguments)
        assert result.status == 2 and "no autopilot attitude was recorded" in result.log[-1]
