"""The manual's examples. A page's `sh` and `python` blocks run in order, in one directory, unless marked `no-run`.

A block must end by itself. One that subscribes, and starts no service of its own, finds one at the default endpoint.
"""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import av
import cv2
import pytest

import mlda_engine.cli
import tracker.cli
from tracker.client import Subscriber
from tracker.config import Settings, load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[a-z]*/README.md"))]
PROGRAMS = {"horizon": tracker.cli.horizon, "mlda": mlda_engine.cli.mlda}
SERVICE_PATTERN, SUBSCRIBER_PATTERN = r"horizon run\b", r"Subscriber\(|zmq\.SUB|horizon (listen|status)\b"
TIMEOUT_S = 240
FRAME_COUNT = 90


def find_blocks(page, *kinds):
    blocks = re.findall(r"^ *```(.*?)\n(.*?)^ *```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [(kind, code) for kind, code in blocks if kind in kinds]


def find_settings_blocks(page):
    section_names = set(Settings.__struct_fields__)
    return [code for _, code in find_blocks(page, "toml") if tomllib.loads(code).keys() & section_names]


def find_commands(page):
    """Return the program and the words of each `horizon` or `mlda` command in a block marked `no-run`."""
    code = "".join(code for _, code in find_blocks(page, "sh no-run")).replace("\\\n", "")
    return [
        (program, list(itertools.takewhile(lambda word: word not in ("|", "&", "&&"), shlex.split(line, True))))
        for program, line in re.findall(r"(?:^|[|&;] |bin/)(horizon|mlda) (\w.*)", code, re.MULTILINE)
    ]


def find_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose)


def parametrize_pages(find_items):
    """Run a test on the pages for which `find_items` returns something, so that no case is empty."""
    return pytest.mark.parametrize(
        "page", list(filter(find_items, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
    )


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    clip = ROOT / "replay_videos/farmland.mp4"
    with av.open(clip) as source, av.open(tmp_path / "flight.mp4", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in itertools.islice(source.demux(), FRAME_COUNT):
            packet.stream = stream
            output.mux(packet)
    shutil.copy(clip.with_suffix(".csv"), tmp_path / "flight.csv")
    shutil.copy(clip.with_suffix(".yaml"), tmp_path / "lens.yaml")
    cv2.imwrite(tmp_path / "photo.png", cv2.VideoCapture(clip).read()[1])
    for name in ("configs", "examples", "replay_videos"):
        if (ROOT / name).exists():
            shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@contextlib.contextmanager
def start_shell(code):
    """Terminate the process group on exit, background jobs included."""
    with subprocess.Popen(["bash", "-ec", code], stdin=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


@contextlib.contextmanager
def run_service():
    with start_shell("exec horizon run flight.mp4 --camera lens.yaml --loop"), Subscriber(allow_replay=True) as horizon:
        assert horizon.latest(TIMEOUT_S)
        yield


@contextlib.contextmanager
def enforce_timeout():
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the example does not end: mark it no-run"))
    signal.alarm(TIMEOUT_S)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


def skip_if_default_endpoint_is_bound():
    try:
        socket.create_server(("127.0.0.1", 5556)).close()
    except OSError:
        pytest.skip("the default endpoint, which this page uses, belongs to another program")


@parametrize_pages(lambda page: find_blocks(page, "sh", "python"))
def test_examples_run(page, working_directory):
    namespace, examples = {"__name__": "__main__"}, find_blocks(page, "sh", "python")
    if any(re.search(f"{SERVICE_PATTERN}|{SUBSCRIBER_PATTERN}", code) for _, code in examples):
        skip_if_default_endpoint_is_bound()
    for kind, code in examples:
        if re.search(r"mlda[ .]encode", code):
            pytest.importorskip("constriction")
        needs_service = re.search(SUBSCRIBER_PATTERN, code) and not re.search(SERVICE_PATTERN, code)
        with run_service() if needs_service else contextlib.nullcontext(), enforce_timeout():
            if kind == "python":
                exec(compile(code, page.name, "exec"), namespace)
            else:
                with start_shell(code) as process:
                    assert process.wait() == 0, code


@parametrize_pages(lambda page: find_blocks(page, "python no-run"))
def test_no_run_python_examples_compile(page):
    for _, code in find_blocks(page, "python no-run"):
        compile(code, page.name, "exec")


@parametrize_pages(find_commands)
def test_no_run_commands_use_existing_options(page):
    for program, (name, *words) in find_commands(page):
        options = {flag for option in PROGRAMS[program].commands[name].params for flag in option.opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= {*options, "--help"}, name


@parametrize_pages(find_settings_blocks)
def test_settings_examples_load(page, tmp_path):
    for code in find_settings_blocks(page):
        (tmp_path / "settings.toml").write_text(code)
        load_settings(tmp_path / "settings.toml")


@parametrize_pages(find_links)
def test_links_resolve(page):
    for path, anchor in find_links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
