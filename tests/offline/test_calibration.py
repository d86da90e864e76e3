import math
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from tests.offline.conftest import CLIPS
from tracker import Camera, Fix, InputError, Mount
from tracker.offline.calibration.lens_fit import Observation, fit_lens
from tracker.offline.calibration.mount import estimate_mount
from tracker.simulator.effects.overlays import add_airframe, add_text
from tracker.simulator.flight import Flight, Landscape
from tracker.simulator.saving import save_flight
from tracker.simulator.world.texels import UNKNOWN
from tracker.video.files import read_video
from tracker.video.writer import open_video_writer


@pytest.mark.parametrize(
    ("roll_deg", "pitch_deg", "camera"),
    [(4, -12, Camera.from_fov(70)), (-178, 7, Camera.from_fov(140, "fisheye"))],
    ids=["pinhole", "fisheye upside down"],
)
def test_mount_estimate_ignores_configured_mount(horizon, roll_deg, pitch_deg, camera):
    lens, mount = camera.for_size(640, 480), Mount(roll_deg, pitch_deg, 30)
    save_flight(Flight("level", 0.4, 30, 30, Landscape(hills_m=0), lens, mount), Path("level.mp4"))
    Path("old.toml").write_text("mount = { roll_deg = 9, pitch_deg = 9, yaw_deg = 30 }\ntracker.altitude_m = 3000")
    result = horizon("calibrate", "level.mp4", "--camera", "level.yaml", "--config", "old.toml", "--altitude-m", 30)
    assert tomllib.loads(result.out) == {"mount": pytest.approx(vars(mount), abs=0.3)}


def make_fix(roll_deg, pitch_deg):
    roll, pitch = math.radians(roll_deg), math.radians(pitch_deg)
    return Fix("tracking", roll=roll, pitch=pitch, measured_roll=roll, measured_pitch=pitch)


def test_mount_estimate_is_robust_to_outliers_and_roll_wraparound():
    mount = estimate_mount([make_fix(179.9, 5), make_fix(-179.9, 5)] * 10 + [make_fix(90, 40)] * 2)
    assert (abs(mount.roll_deg), mount.pitch_deg) == pytest.approx((180, 5), abs=0.11)


def test_too_few_valid_fixes_are_rejected():
    with pytest.raises(InputError, match="in 20 of 50 frames"):
        estimate_mount([make_fix(0, 0)] * 20 + [Fix("no_horizon")] * 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "the horizon moves"),
        (["--seconds", 0.09], "at least 10 frames, not 3"),
        (["--start-s", 5], "ends after 1.0 s"),
        (["--start-s", "inf"], "ends after 1.0 s"),
        (["--seconds", 0.2, "--propose-mask", "mask.png"], "moves too little"),
        (["--preview", "check.png"], "--propose-mask"),
        (["--mount-roll-deg", 3], "leave them out"),
    ],
)
def test_unsuitable_video_is_rejected(horizon, short_flight, arguments, message):
    result = horizon("calibrate", short_flight, "--hfov", 70, *arguments)
    assert (result.status, result.out, len(result.log)) == (2, "", 1) and message in result.log[0]
    assert not any(Path().iterdir())


def test_preview_never_overwrites_input_image(horizon):
    Path("flight").mkdir()
    cv2.imwrite("flight/0.jpg", np.zeros((48, 64), np.uint8))
    result = horizon("calibrate", "flight", "--propose-mask", "mask.png", "--preview", "flight/0.jpg")
    assert result.status == 2 and "would overwrite the input" in result.log[0]


def test_mask_covers_only_airframe_and_text(horizon):
    with read_video(CLIPS / "farmland.mp4") as video, open_video_writer(Path("flight.mp4"), (640, 480), 10) as add:
        for frame in (frame for frame in video if frame.index % 3 == 0):
            covered = add_airframe(frame.image, np.zeros((480, 640), np.uint8), np.random.default_rng(2))
            image, labels = add_text(*covered, np.random.default_rng(1))
            add(image, frame.time_s)
    assert horizon("calibrate", "flight.mp4", "--propose-mask", "mask.png", "--preview", "check.jpg").status == 0
    is_masked, fixed = cv2.imread("mask.png", cv2.IMREAD_GRAYSCALE) == 0, labels == UNKNOWN
    assert is_masked[fixed].mean() > 0.95 and is_masked[~fixed].mean() < 0.15
    assert is_masked[cv2.dilate(labels, np.ones((41, 41))) == 0].mean() < 0.005
    assert cv2.imread("check.jpg").shape == (480, 640, 3)
    assert horizon("replay", "flight.mp4", "--mask", "mask.png", "--min-valid-percent", 70).status == 0


@pytest.mark.parametrize(("hfov_deg", "kind"), [(60, "pinhole"), (130, "fisheye")])
def test_lens_is_estimated_from_a_flight(horizon, hfov_deg, kind):
    def manoeuvre(time_s):
        return 40 * math.sin(time_s), -5 + 14 * math.sin(5 * time_s)

    lens = Camera.from_fov(hfov_deg, kind).for_size(320, 240)
    save_flight(Flight(manoeuvre, 3, lens=lens), Path("flight.mp4"))
    result = horizon("calibrate", "flight.mp4", "--estimate-lens", "lens.yaml")
    assert result.status == 0 and result.out.startswith(kind)
    pixels = [(0, 120), (80, 60), (160, 239)]
    cosines = np.sum(Camera.from_file("lens.yaml").for_size(320, 240).rays(pixels) * lens.rays(pixels), axis=1)
    assert np.degrees(np.arccos(cosines.clip(max=1))).max() < 1
    stated = yaml.safe_load(Path("lens.yaml").read_text())
    assert abs(stated["hfov_deg"] - hfov_deg) < 2 * stated["hfov_sigma_deg"] < 5


def project_rotations(k1, rotation_sigma=0.05, pixel_sigma=0.1, pair_count=12):
    """The flow of pure rotations, projected by OpenCV."""
    rng, matrix = np.random.default_rng(0), np.array([[450, 0, 319.5], [0, 450, 239.5], [0, 0, 1]])
    observations = []
    for rotation in rng.normal(0, rotation_sigma, (pair_count, 3)):
        rays = np.c_[rng.uniform(-1, 1, (80, 2)) * (0.6, 0.42), np.ones(80)]
        pixels = [
            cv2.projectPoints(rays, r, np.zeros(3), matrix, np.array([k1, 0, 0, 0]))[0]
            for r in (0 * rotation, rotation)
        ]
        points = (np.hstack(pixels) + 0.5 + rng.normal(0, pixel_sigma, (80, 2, 2))) / (640, 480)
        observations.append(Observation(points, np.array([[0, 239.5], [320, 239.5], [639, 239.5]])))
    return observations


def test_lens_fit_is_rejected_if_noise_hides_the_perspective():
    with pytest.raises(InputError, match=r"sigma is over 1\.25 degrees"):
        fit_lens(project_rotations(0.0, rotation_sigma=0.01, pixel_sigma=0.6, pair_count=50), (640, 480))


@pytest.mark.parametrize("k1", [0.0, -0.05])
def test_lens_fit_has_distortion_only_if_the_flow_needs_it(k1):
    lens = fit_lens(project_rotations(k1), (640, 480)).lens
    assert lens.fx == pytest.approx(450, rel=0.01)
    assert lens.distortion[0] == pytest.approx(k1, abs=0.01 if k1 else 0)


def test_lens_is_not_estimated_without_turns(horizon, short_flight):
    result = horizon("calibrate", short_flight, "--estimate-lens", "lens.yaml")
    assert (result.status, len(result.log)) == (2, 1) and "turns too little" in result.log[0]
    assert not any(Path().iterdir())
