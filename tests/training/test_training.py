import math

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.horizon.scenes import render_scene
from tracker import Camera, Fix, HorizonTracker, InputError
from tracker.cli import horizon
from tracker.evaluation.dataset import Label, read_labels
from tracker.evaluation.scoring import compute_metrics, score_fix, score_frames
from tracker.horizon.detect.network import evaluate
from tracker.simulator.scenery.library import DIRECTORY_NAMES, AssetLibrary
from tracker.simulator.stills import KIND_WEIGHTS, generate_clean_still
from tracker.training.cross_validation import split_sites
from tracker.training.examples import ExampleGenerator
from tracker.training.mlp import Hyperparameters, Perceptron, generate_batches, to_fixed_point
from tracker.training.optimizers import orthogonalize_matrix


def write_labelled_directory(directory, rolls):
    """Negative images, which the default model was not trained on."""
    directory.mkdir()
    rows = ["file,has_horizon,x1,y1,x2,y2"]
    for i, roll in enumerate(rolls):
        cv2.imwrite(str(directory / f"site{i % 3}_{i}.png"), 255 - render_scene(roll, 0))
        dx, dy = 100 * math.cos(math.radians(roll)), -100 * math.sin(math.radians(roll))
        rows.append(f"site{i % 3}_{i}.png,1,{159.5 - dx:.2f},{119.5 - dy:.2f},{159.5 + dx:.2f},{119.5 + dy:.2f}")
    cv2.imwrite(str(directory / "sky_0.png"), 255 - render_scene(0, 60))
    (directory / "labels.csv").write_text("\n".join([*rows, "sky_0.png,0,,,,"]))
    return directory


@pytest.fixture
def directory(tmp_path):
    return write_labelled_directory(tmp_path / "frames", range(-40, 41, 16))


def compute_step_across_horizon(example):
    grey = cv2.cvtColor(example.image, cv2.COLOR_BGR2GRAY)
    depression = example.lens.rays(np.dstack(np.meshgrid(*map(np.arange, example.lens.size)))) @ example.gravity
    return np.median(grey[np.abs(depression - 0.015) < 0.015]) - np.median(grey[np.abs(depression + 0.015) < 0.015])


def run_command(*arguments):
    return CliRunner().invoke(horizon, list(map(str, arguments)), catch_exceptions=False)


def test_model_trained_on_user_frames_detects_their_horizons(directory, tmp_path):
    model, other = tmp_path / "own.npz", write_labelled_directory(tmp_path / "other", range(-170, 180, 35))
    assert run_command("train", directory, "--out", model, "--examples", 600, "--labelled-share", 1).exit_code == 0
    labels = read_labels(other)
    assert compute_metrics(score_frames(labels, HorizonTracker)).hit_percent < 85
    result = run_command(
        "eval", other, "--model", model, "--worst", tmp_path / "w.png", "--reliability", tmp_path / "r.png"
    )
    frames, hit, wrong = map(float, result.stdout.splitlines()[1].split()[:3])
    assert (frames, wrong) == (11, 0) and hit >= 90
    assert cv2.imread(str(tmp_path / "w.png")).std() > 10 and cv2.imread(str(tmp_path / "r.png")).std() > 10


def test_cross_validation_with_raw_photos_scores_every_frame(directory, tmp_path):
    (tmp_path / "raw/skies").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "raw/skies/clear.jpg"), render_scene(0, 60))
    options = "--raw", tmp_path / "raw", "--examples", 400, "--labelled-share", 1, "--unseen", directory, "--folds", 2
    result = run_command("train", directory, "--out", tmp_path / "model.npz", *options)
    frame_count, hit_percent = map(float, result.stdout.splitlines()[1].split()[:2])
    assert frame_count == 7 and hit_percent >= 50


def test_output_cannot_overwrite_a_labelled_image(directory):
    with pytest.raises(InputError, match="overwrite"):
        run_command("eval", directory, "--worst", directory / "sky_0.png")


def test_examples_are_deterministic_and_match_their_ground_truth(directory):
    generator = ExampleGenerator(read_labels(directory)[:-1], None, 1.0, seed=3)
    first, repeated, other = (
        [example.image.tobytes() for example in generator.generate_examples(i)] for i in (5, 5, 6)
    )
    assert first == repeated != other
    examples = [example for index in range(15) for example in generator.generate_examples(index)]
    assert np.mean([compute_step_across_horizon(example) > 20 for example in examples]) > 0.8  # the rest are occluded


def test_simulated_examples_keep_their_ground_truth_when_mirrored_or_given_a_wrong_lens():
    generator = ExampleGenerator([], None, 0.0, seed=1)
    examples = [example for index in range(25) for example in generator.generate_examples(index)]
    assert any(example.lens_sigma for example in examples)
    for example in (example for example in examples if example.gravity is not None):
        centres = (np.dstack(np.meshgrid(range(32), range(32))) + 0.5) / 32 * example.lens.size - 0.5
        depression = example.lens.rays(centres) @ example.gravity
        assert depression[example.sky == 255].max(initial=0) <= 0.03 + 2 * example.lens_sigma, example.kind


def test_every_kind_of_scene_renders_from_raw_photos(tmp_path):
    photo = render_scene(0, 0)
    for name in DIRECTORY_NAMES:
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "a.png"), cv2.resize(photo, (512, 256)) if name == "panoramas" else photo)
        cv2.imwrite(str(tmp_path / name / "a.sky.png"), np.uint8(photo[..., 0] > 150) * 255)
    (tmp_path / "panoramas/open_yaws.csv").write_text("file,yaw_from_deg,yaw_to_deg\na.png,20,200")
    library, lens = AssetLibrary(tmp_path), Camera.from_fov(70).for_size(160, 120)
    rays, rng = lens.rays(np.dstack(np.meshgrid(range(160), range(120)))), np.random.default_rng(0)
    for kind in KIND_WEIGHTS:
        still = generate_clean_still(library, rng, lens, kind)
        assert still.image.shape == (120, 160, 3) and still.image.std() > 0, kind
        if still.down is not None:
            assert (rays @ still.down)[still.sky == 255].max(initial=0) < 0.03, kind


def test_a_fitted_network_runs_in_the_kernel():
    rng, hyperparameters = np.random.default_rng(0), Hyperparameters((16, 8), epochs=60, batch_size=32)
    points = rng.normal(5, 0.9, (512, 2)).astype(np.float32)
    expected, inputs = np.abs(points[:, :1] - points[:, 1:]), to_fixed_point(points)
    perceptron = Perceptron(inputs, 4, hyperparameters, rng)
    for indices, learning_rate in generate_batches(512, hyperparameters, rng):
        perceptron.backward(perceptron.forward(inputs[indices]) - expected[indices], learning_rate)
    evaluate(perceptron.export_network(), np.ascontiguousarray(points.T), outputs := np.empty((4, 512), np.float32))
    assert np.abs(outputs[0] - expected.ravel()).mean() < 0.05


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_orthogonalization_keeps_the_singular_vectors(shape):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    result = left.T @ orthogonalize_matrix(left * np.geomspace(50, 1, 8) @ right) @ right.T
    assert result == pytest.approx(np.diag(np.diag(result)), abs=1e-9)
    assert np.diag(result) == pytest.approx(np.full(8, 0.9), abs=0.3)


def test_input_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    inputs = to_fixed_point(rng.normal(0, 9, (64, 3)))
    perceptron = Perceptron(inputs, 4, Hyperparameters((16, 8), epochs=1, batch_size=8), rng)
    after, before = (perceptron.forward(inputs[:8] + np.int16([step, 0, 0])).sum(axis=1) for step in (8, 0))
    gradient = perceptron.compute_input_gradient(perceptron.backward(np.ones((8, 4)), learning_rate=0))
    assert gradient[:, 0] == pytest.approx((after - before) * 64, rel=0.02, abs=1e-4)


@pytest.mark.parametrize(
    ("line", "roll_deg", "sigma_deg", "expected"),
    [
        ((0, 52, 199, 52), 0, 1, (True, False, False)),
        ((0, 55, 199, 55), 0, 1, (False, False, False)),
        ((0, 62, 199, 62), 0, 1, (False, True, False)),
        ((0, 58.2, 199, 40.8), 5, 1, (False, False, True)),
        ((0, 58.2, 199, 40.8), 5, 2, (False, False, False)),
        ((199, 49.5, 0, 49.5), 180, 1, (False, True, True)),
    ],
)
def test_hit_wrong_and_overconfident_thresholds(tmp_path, line, roll_deg, sigma_deg, expected):
    label = Label(tmp_path, tmp_path / "a.png", None, True, (0, 49.5, 199, 49.5), None)
    fix = Fix("tracking", roll=math.radians(roll_deg), roll_sigma=math.radians(sigma_deg), line=line)
    result = score_fix(label, fix, 200, 100)
    assert (result.is_hit, result.is_wrong, result.is_overconfident) == expected


def test_labels_as_a_spreadsheet_saves_them(directory):
    clean, table = read_labels(directory), directory / "labels.csv"
    text = table.read_text().replace(",", ";").replace(".", ",").replace(",png", ".png").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        table.write_text(text.replace("file", "File") + "\r\n;;;;;\r\n", encoding, newline="")
        assert read_labels(directory) == clean
    table.write_text(text.replace(".png;1;", ".png;1.0;").replace(".png;0;", ".png;0,00;"))
    assert ";1.0;" in table.read_text() and read_labels(directory) == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,0,,,,", "no image 'gone.png'"),
        ("sky_0.png,maybe,,,,", "1 or 0"),
        ("sky_0.png,1,,,,", "two points"),
        ("sky_0.png,1,0,one,5,5", "not a number"),
    ],
)
def test_invalid_label_error_gives_the_line_number(directory, row, message):
    (directory / "labels.csv").write_text(f"file,has_horizon,x1,y1,x2,y2\n{row}\n")
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read_labels(directory)


def test_folds_split_the_labels_by_site(directory):
    (first_sites, first_labels), (second_sites, second_labels) = split_sites(read_labels(directory), 2)
    assert (first_sites, second_sites) == ({"site0", "site2"}, {"site1", "sky"})
    assert (len(first_labels), [label.path.stem for label in second_labels]) == (4, ["site1_1", "site1_4", "sky_0"])


def test_images_of_excluded_sites_are_never_read(directory, tmp_path):
    labels = read_labels(directory)
    (tmp_path / "raw/skies").mkdir(parents=True)
    for path in (*directory.glob("site0_*"), tmp_path / "raw/skies/pure-Site0_05.jpg"):
        path.write_text("not an image")
    generator = ExampleGenerator(labels, tmp_path / "raw", 1.0, seed=0, excluded_sites={"site0"})
    assert all(len(list(generator.generate_examples(index))) == 3 for index in range(12))
    with pytest.raises(InputError, match="Site0_05"):
        ExampleGenerator(labels, tmp_path / "raw", 1.0, seed=0, excluded_sites={"site1"})
