"""The tracker's kernels against plain NumPy."""

import dataclasses

import cv2
import numpy as np
import pytest

from tests.horizon.scenes import render_scene
from tracker import Camera, InputError
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.model import Model
from tracker.horizon.detect.network import evaluate, evaluate_single
from tracker.horizon.detect.priors import MAX_LOG_ODDS, compute_sky_log_odds, pack_gaussian
from tracker.horizon.great_circle import allocate_sample_points, sample_great_circle
from tracker.horizon.preprocess import cells, planes
from tracker.horizon.preprocess.downsampling import downsample_frame
from tracker.horizon.preprocess.frame_view import create_frame_view
from tracker.horizon.projection import SIDE, build_projection_table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_planes(frame):
    generator = CandidateGenerator(Camera.from_fov(70).for_size(*frame.shape[1::-1]))
    generator.preprocess_frame(create_frame_view(frame))
    return generator.working_image.planes[:, :SIDE]


@pytest.mark.parametrize("shape", [(480, 640, 3), (37, 1031, 3), (600, 33, 1)])
def test_a_working_pixel_is_the_mean_of_four_blocks_of_four_pixels(rng, shape):
    frame, planes = rng.integers(0, 256, shape, np.uint8), np.zeros((6, SIDE + 2, SIDE), np.float32)
    downsample_frame(create_frame_view(frame), np.ones((SIDE, SIDE), np.float32), planes)
    y, x = (np.floor((np.arange(2 * SIDE) + 0.5) * n / (2 * SIDE) - 0.5).astype(int).clip(0, n - 2) for n in shape[:2])
    blocks = np.mean([frame[np.ix_(y + dy, x + dx)] for dy in (0, 1) for dx in (0, 1)], axis=0) * np.ones(3)
    colours = blocks @ np.array([[0.25, 0.75, -0.5], [0.5, 0, 1], [0.25, -0.75, -0.5]])
    a, b, c, d = (colours[dy::2, dx::2].transpose(2, 0, 1) for dy in (0, 1) for dx in (0, 1))
    expected = [*(a + b + c + d) / 4, (abs(a - b) + abs(c - d))[0] / 2, (abs(a - c) + abs(b - d))[0] / 2]
    np.testing.assert_allclose(planes[:5, :SIDE], expected, atol=1e-4)


def test_the_network_is_a_perceptron(rng):
    layers = tuple(rng.standard_normal(shape, np.float32) for shape in ((12, 8), (8, 13), (4, 9)))
    values = columns = rng.standard_normal((7, 32), np.float32)
    for layer in layers:
        result = layer[:, :-1] @ values + layer[:, -1:]
        values = np.maximum(result, 0)
    evaluate(layers, columns, outputs := np.empty((4, 32), np.float32))
    assert outputs == pytest.approx(result, abs=1e-4)
    assert evaluate_single(layers, columns[:, 5].copy()) == pytest.approx(result[:, 5], abs=1e-4)


def test_log_odds_match_the_gaussian_likelihood_ratio(rng):
    features = rng.standard_normal((cells.PRIOR_FEATURE_COUNT, cells.CELL_COUNT), np.float32)
    gaussians = [
        (rng.normal(0, 0.3, cells.PRIOR_FEATURE_COUNT), np.cov(rng.normal(size=(cells.PRIOR_FEATURE_COUNT, 60))))
        for _ in range(2)
    ]
    sky, ground = (
        -(
            np.linalg.slogdet(covariance)[1]
            + ((features.T - mean) @ np.linalg.inv(covariance) * (features.T - mean)).sum(1)
        )
        / 2
        for mean, covariance in gaussians
    )
    table = np.zeros((cells.STATISTIC_COUNT, cells.CELL_COUNT), np.float32)
    compute_sky_log_odds(np.array([[pack_gaussian(1, *shape)] for shape in gaussians]), features, table)
    assert table[cells.SKY_LOG_ODDS] == pytest.approx(np.clip(sky - ground, -MAX_LOG_ODDS, MAX_LOG_ODDS), abs=1e-3)


def test_downsampling_512_pixels_is_their_exact_mean(rng):
    frame = rng.integers(100, 140, (512, 512, 3), np.uint8)
    blue, green, red = frame.reshape(SIDE, 4, SIDE, 4, 3).mean(axis=(1, 3)).transpose(2, 0, 1)
    assert compute_planes(frame)[planes.LUMA] == pytest.approx((blue + 2 * green + red) / 4, abs=1e-3)


def test_interference_is_subtracted_and_noise_bands_are_masked(rng):
    clean = cv2.convertScaleAbs(render_scene(20, 0, size=(640, 480)), alpha=0.7, beta=30)
    y, x = np.mgrid[:480, :640]
    noisy = np.uint8(clean + 20 * np.sin(0.11 * y + 0.05 * x)[..., None])
    noisy[60:90] = rng.integers(256, size=(30, 160, 1)).repeat(4, axis=1)
    actual, expected = compute_planes(noisy), compute_planes(clean)
    assert not actual[planes.WEIGHT, 16:24].any() and actual[planes.WEIGHT, 28:].all()
    assert np.abs(actual[planes.LUMA] - expected[planes.LUMA])[28:].mean() < 2


@pytest.mark.parametrize("camera", [Camera.from_fov(50), Camera.from_fov(150, "fisheye")])
def test_sample_points_span_the_visible_arc(rng, camera):
    lens, sample_points = camera.for_size(640, 360), allocate_sample_points()
    projection = build_projection_table(lens)[0]
    for _ in range(50):
        gravity = np.cross(*lens.rays(rng.uniform((60, 60), (580, 300), (2, 2))))
        gravity /= np.linalg.norm(gravity)
        assert sample_great_circle(projection, tuple(gravity), sample_points)
        points = sample_points[:2].T * lens.size / SIDE - 0.5
        assert np.abs(lens.rays(points) @ gravity).max() < 0.1 / lens.fx
        assert np.abs(sample_points[:2, [0, -1]] - SIDE / 2).max(axis=0) == pytest.approx(SIDE / 2, abs=0.5)


def test_corrupt_model_is_rejected_or_unchanged(rng, tmp_path):
    model, path = Model.load(), tmp_path / "model.npz"
    model.save(path)
    content = path.read_bytes()
    for cut in (False, True) * 15:
        index = rng.integers(len(content) if cut else 400) - 200
        path.write_bytes(content[:index] if cut else content[:index] + b"\x7f" + content[index:][1:])
        try:
            assert np.array_equal(Model.load(path).priors, model.priors)
        except InputError as error:
            assert str(path) in str(error)


def test_model_with_wrong_shape_or_version_is_rejected(tmp_path):
    model, path = Model.load(), tmp_path / "model.npz"
    dataclasses.replace(model, placer=model.chooser).save(path)
    with pytest.raises(InputError, match="not a model"):
        Model.load(path)
    dataclasses.replace(model, candidate_count=17).save(path)
    with pytest.raises(InputError, match="not a model"):
        Model.load(path)
    np.savez(path, version=3)
    with pytest.raises(InputError, match="version 3"):
        Model.load(path)
