"""Invalid input gives one line that names it, and exit status 2."""

import socket

import pytest

from tests.service import clock_scene
from tests.service.harness import get_free_endpoint, run_horizon
from tracker import InputError
from tracker.stream.snapshot_client import validate_local_endpoint
from tracker.video.files import read_video
from tracker.video.source import parse_source, redact_secrets


def assert_rejected(expected_message, *arguments, **options):
    result = run_horizon(*arguments, **options)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), result.stderr
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (clock_scene.FLIGHT.read_bytes()[:3000], "flight.mp4"),
        (b"text " * 99, "not a video"),
    ],
    ids=["missing", "empty", "cut", "text"],
)
def test_invalid_file_is_rejected(tmp_path, content, expected_message):
    if content is not None:
        (tmp_path / "flight.mp4").write_bytes(content)
    assert_rejected(expected_message, "run", tmp_path / "flight.mp4", "--bind", get_free_endpoint())


@pytest.mark.parametrize("open_source", [parse_source, read_video])
def test_inaccessible_file_is_not_reported_as_missing(tmp_path, open_source):
    (loop := tmp_path / "loop.mp4").symlink_to("loop.mp4")
    with pytest.raises(InputError, match="symbolic links"):
        open_source(str(loop))


def test_unreadable_image_is_not_retried(tmp_path):
    (tmp_path / "0.png").symlink_to("gone.png")
    assert_rejected("0.png: No such file", "run", tmp_path, "--bind", get_free_endpoint())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "name a SOURCE"),
        (["exec:no-such-camera-program -o -"], "no such program"),
        ([clock_scene.FLIGHT, "--bind", "5556"], "tcp://127.0.0.1:5556"),
        ([clock_scene.FLIGHT, "--hfov", "-3"], "camera.hfov_deg"),
        ([clock_scene.FLIGHT, "--hfov", "140"], "--lens"),
        ([clock_scene.FLIGHT, "--record", clock_scene.FLIGHT / "flights"], "cannot record"),
    ],
)
def test_invalid_flag_is_rejected(arguments, expected_message):
    assert_rejected(expected_message, "run", "--bind", get_free_endpoint(), *arguments)


def test_unknown_protocol_is_rejected():
    result = run_horizon("run", "rtps://pilot:hunter2@127.0.0.1/main", "--bind", get_free_endpoint())
    assert result.returncode == 2 and "no such protocol" in result.stderr and "hunter2" not in result.stderr


def test_file_url_is_not_live():
    assert not parse_source(f"file://{clock_scene.FLIGHT}").live


def test_file_on_standard_input_is_rejected():
    with clock_scene.FLIGHT.open("rb") as file:
        assert_rejected("is a stored file", "run", "-", "--bind", get_free_endpoint(), stdin=file)


def test_port_in_use_is_rejected():
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert_rejected("in use", "run", clock_scene.FLIGHT, "--bind", f"tcp://127.0.0.1:{other.getsockname()[1]}")


def test_snapshot_endpoint_must_be_local():
    for host in ("127.0.0.1", "localhost", "*", "0.0.0.0", "[::]", socket.gethostname()):
        validate_local_endpoint(f"tcp://{host}:5556")
    with pytest.raises(InputError, match="aircraft.invalid is not this machine"):
        validate_local_endpoint("tcp://aircraft.invalid:5556")


def test_ipc_path_never_replaces_a_file(tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    assert_rejected("is not a socket", "run", clock_scene.FLIGHT, "--bind", f"ipc://{notes}")
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://pilot:hunter2@camera/main",
        "rtsp://pilot:p@ss/hunter2@camera/main",
        "http://camera/video?user=pilot&pwd=hunter2",
        "srt://camera:9000?passphrase=hunter2",
        "rtsp://camera/user=admin_password=hunter2_channel=1",
        "exec:grab --password hunter2 -o -",
    ],
)
def test_passwords_are_redacted(text):
    assert "hunter2" not in redact_secrets(text) and redact_secrets(text)[:4] == text[:4]


def test_directory_of_recordings_error_names_the_newest(tmp_path):
    for name in ("0001-a.mcap", "0002-a.mcap"):
        (tmp_path / name).touch()
    assert_rejected(str(tmp_path / "0002-a.mcap"), "replay", tmp_path)
