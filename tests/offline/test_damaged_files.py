"""A damaged file keeps its timeline, and no output calls it ok."""

import csv
import itertools
import json
import re
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.offline.conftest import CLIPS
from tracker.video.files import read_video
from tracker.video.writer import open_video_writer

FRAME_COUNT, KEY_FRAME_INTERVAL = 90, 15


@pytest.fixture(scope="module")
def images():
    with read_video(CLIPS / "farmland.mp4") as video:
        return [cv2.resize(frame.image, (320, 240)) for frame in itertools.islice(video, FRAME_COUNT)]


@pytest.fixture(scope="module")
def intact(images, tmp_path_factory):
    """The bytes of an MP4 with B-frames and its index first, and the offset of each key frame in them."""
    path = tmp_path_factory.mktemp("damaged") / "intact.mp4"
    with av.open(path, "w", options={"movflags": "+faststart"}) as container:
        options = {"preset": "veryfast", "x264-params": f"keyint={KEY_FRAME_INTERVAL}:scenecut=0"}
        stream = container.add_stream("libx264", 30, options, width=320, height=240)
        for frame in [*(av.VideoFrame.from_ndarray(image, "bgr24") for image in images), None]:
            container.mux(stream.encode(frame))
    with av.open(path) as container:
        return path.read_bytes(), [packet.pos for packet in container.demux() if packet.is_keyframe]


@pytest.mark.parametrize(("damage", "lost"), [("truncated", range(30, 90)), ("zeroed", range(30, 60))])
def test_lost_frames_appear_in_every_output(horizon, intact, damage, lost):
    data, offsets = intact
    tail = bytes(offsets[4] - offsets[2]) + data[offsets[4] :] if damage == "zeroed" else b""
    Path("damaged.mp4").write_bytes(data[: offsets[2]] + tail)
    Path("intact.mp4").write_bytes(data)
    batch = horizon("replay", "intact.mp4", "damaged.mp4", "--out", "{name}.csv", "--report", "all.html", "--jobs", 1)
    single = horizon("replay", "damaged.mp4", "--out", "rows.csv", "--overlay", "seen.mp4", "--json", "--jobs", 4)

    assert Path("rows.csv").read_text() == Path("damaged.csv").read_text()
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [float(row["time_s"]) for row in rows] == pytest.approx(np.arange(FRAME_COUNT) / 30, abs=1e-3)
    assert [int(row["frame"]) for row in rows if row["status"] == "no_video"] == list(lost)
    (summary,) = json.loads(single.out)
    assert (summary["result"], summary["frames"], summary["lost_frame_count"]) == ("warning", FRAME_COUNT, len(lost))
    assert summary["valid_percent"] == pytest.approx(100 * (1 - len(lost) / FRAME_COUNT), abs=3)
    page = Path("all.html").read_text()
    assert summary["warnings"] and all(warning in batch.out and warning in page for warning in summary["warnings"])
    assert "2 files: 1 ok, 1 with warnings, 0 failed" in batch.out
    assert re.findall(r'"Result">(\w+)', page) == ["ok", "warning"]
    start_s, end_s = map(float, re.findall(r"<b>([\d.]+) s to ([\d.]+) s", page.split('id="file-2"')[1])[0])
    assert (start_s, end_s) == pytest.approx((lost.start / 30, lost.stop / 30), abs=0.07)
    with av.open("seen.mp4") as overlay:
        is_black = [np.median(frame.to_ndarray(format="gray")) < 20 for frame in overlay.decode()]
    assert is_black == [index in lost for index in range(FRAME_COUNT)]


def test_truncated_image_in_a_directory_costs_only_its_frame(horizon, images):
    Path("flight").mkdir()
    for index, image in enumerate(images[:8]):
        jpeg = cv2.imencode(".jpg", image)[1].tobytes()
        Path(f"flight/{index}.jpg").write_bytes(jpeg[: len(jpeg) // 2] if index in (0, 4) else jpeg)
    result = horizon("replay", "flight", "--json", "--overlay", "seen.mp4", "--report", "report.html")
    (summary,) = json.loads(result.out)
    assert (result.status, summary["result"], summary["frames"], summary["lost_frame_count"]) == (0, "warning", 8, 2)
    with av.open("seen.mp4") as overlay:
        assert overlay.streams.video[0].frames == 8


def test_video_without_a_valid_fix_is_not_ok(horizon):
    with open_video_writer(Path("black.mp4"), (160, 120), 10) as add_frame:
        for index in range(3):
            add_frame(np.zeros((120, 160, 3), np.uint8), index / 10)
    (summary,) = json.loads(horizon("replay", "black.mp4", "--json").out)
    assert (summary["result"], summary["warnings"]) == ("warning", ["no frame has a valid fix"])


@pytest.mark.parametrize(("template", "report"), [("all.html", "all.html"), ("{name}.html", "b.html")])
def test_batch_in_which_every_file_fails_leaves_no_stale_report(horizon, template, report):
    Path(report).write_text("stale")
    assert horizon("replay", "a.mp4", "b.mp4", "--report", template).status == 2
    assert "b.mp4: no such file" in Path(report).read_text()
