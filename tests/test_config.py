"""Settings as people mistype them."""

import re
from pathlib import Path

import pytest

from tracker import InputError
from tracker.camera.settings import create_camera
from tracker.config import Settings, load_settings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("text", "expected_suffix"),
    [
        ("[camera]\nhfov = 70", "did you mean camera.hfov_deg?"),
        ("[mount]\npitch = -15", "did you mean mount.pitch_deg?"),
        ("hfov_deg = 70", "did you mean camera.hfov_deg?"),
        ("[camera]\nfps = 60", "did you mean capture.fps?"),
        ("[camera]\nhfov_deg = 70\nsource = 0", "did you mean source?"),
        ("[recorder]\nfolder = 'flights'", "did you mean [record]?"),
        ("[camera]\nbrand = 'Sony'", "unknown key `brand`"),
    ],
)
def test_unknown_key_error_suggests_a_key(tmp_path, text, expected_suffix):
    (config := tmp_path / "horizon.toml").write_text(text)
    with pytest.raises(InputError) as error:
        load_settings(config)
    assert str(error.value).endswith(expected_suffix)


def test_maximum_fisheye_fov_is_accepted():
    assert create_camera(load_settings(overrides={"camera.hfov_deg": 360, "camera.lens": "fisheye"}))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[capture]\nwidht = 640", "widht"),
        ("[captrue]\nwidth = 640", "captrue"),
        ("capture.fps = -1", "capture.fps = -1"),
        ("capture.fps = nan", "capture.fps"),
        ('capture.fps = "30"', "capture.fps"),
        ("capture.width = 640", "width and height"),
        ("version = 2", "version"),
        ("camera = { file = 'a.yaml', hfov_deg = 70 }", "not both"),
        ("stream.secret_key = 'a'", "allowed_keys"),
        ("stream = { bind = 'ipc://a', gyro = 'ipc://a' }", "an endpoint of its own"),
        ("record.folder = '~flights'", "record.folder = '~flights'"),
        ("fps 30", "line 1"),
    ],
)
def test_invalid_setting_error_names_the_key(tmp_path, text, expected_message):
    (config := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_settings(config)


def test_flags_override_the_file_and_paths_are_relative_to_it(tmp_path):
    (config := tmp_path / "a.toml").write_text(
        "camera.file = 'lens.yaml'\nrecord.folder = 'flights'\nmount.roll_deg = 5"
    )
    settings = load_settings(config, {"camera.hfov_deg": 70, "mount.roll_deg": 0})
    assert (settings.camera.file, settings.camera.hfov_deg, settings.mount.roll_deg) == (None, 70, 0)
    assert settings.record.folder == str(tmp_path / "flights")
    assert (settings.stream.bind, settings.stream.gyro) == ("tcp://127.0.0.1:5556", None)


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_example_configs_load(config):
    assert load_settings(config).source is not None


def test_every_setting_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/settings.md").read_text()))
    assert not Settings().to_dotted_dict().keys() - documented
