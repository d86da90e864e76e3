import itertools
import logging
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tracker.cli import main
from tracker.video.files import read_video
from tracker.video.writer import open_video_writer

CLIPS = Path(__file__).parents[2] / "replay_videos"


@pytest.fixture
def horizon(tmp_path, monkeypatch, capfd, caplog):
    """Runs a command line in this process, which saves loading the tracker each time, in an empty directory."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["horizon", *map(str, arguments)])
        capfd.readouterr(), caplog.clear()
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=end.value.code or 0, out=out, log=err.splitlines() + caplog.messages)

    caplog.set_level(logging.INFO)
    monkeypatch.chdir(tmp_path)
    on_terminate = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_terminate)


@pytest.fixture(scope="session")
def short_flight(tmp_path_factory):
    """The first second of the farmland clip."""
    path = tmp_path_factory.mktemp("clips") / "short.mkv"
    with read_video(CLIPS / "farmland.mp4") as video, open_video_writer(path, (640, 480), 30) as add:
        for frame in itertools.islice(video, 30):
            add(frame.image, frame.time_s)
    return path
