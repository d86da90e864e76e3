import dataclasses

import numpy as np
import pytest

from tests.horizon.scenes import SIZE, compute_gravity, render_scene
from tracker import Camera, HorizonTracker
from tracker.horizon.detect.candidate_generator import CandidateGenerator
from tracker.horizon.detect.convolution import Layer, build_topology, run_layers
from tracker.horizon.detect.model import Model
from tracker.horizon.detect.segmenter import TOPOLOGY, Segmenter, measure_agreement
from tracker.horizon.preprocess.frame_view import create_frame_view
from tracker.training.backpropagation import backpropagate

CAMERA = Camera.from_fov(70)
# A padded window, a stride of 2, and upsampling with a skip connection.
LAYERS = Layer(4, 16, {}), Layer(4, 32, {0: 3}), Layer(2, 16, {1: 2}), Layer(4, 16, {0: 1, 2: 1})
SMALL_TOPOLOGY = build_topology(LAYERS)


def split_weights(weights):
    return [
        part.reshape(-1, width)
        for part, width in zip(np.split(weights, [145 * 32, 145 * 32 + 129 * 16]), (32, 16, 16), strict=True)
    ]


def run_reference(inputs, weights):
    first, second, last = split_weights(weights)
    padded = np.pad(inputs, ((1, 1), (1, 1), (0, 0)))
    windows = np.array([[padded[y : y + 3, x : x + 3].ravel() for x in range(4)] for y in range(4)])
    hidden = np.maximum(windows @ first[:-1] + first[-1], 0)
    blocks = np.array([[hidden[y : y + 2, x : x + 2].ravel() for x in (0, 2)] for y in (0, 2)])
    coarse = np.maximum(blocks @ second[:-1] + second[-1], 0)
    return np.dstack([inputs, coarse.repeat(2, axis=0).repeat(2, axis=1)]) @ last[:-1] + last[-1]


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(4, 4, 16)), rng.normal(0, 0.1, SMALL_TOPOLOGY.weight_count)
    activations = np.zeros(SMALL_TOPOLOGY.activation_count, np.float32)
    activations[16 : 16 + inputs.size] = inputs.ravel()
    run_layers(SMALL_TOPOLOGY.layers, SMALL_TOPOLOGY.taps, np.float32(weights), activations)
    return inputs, weights, activations


def test_convolutions_match_a_plain_implementation(network):
    inputs, weights, activations = network
    assert activations[-256:] == pytest.approx(run_reference(inputs, weights).ravel(), abs=1e-5)


def test_weight_gradient_matches_finite_differences(network):
    (inputs, weights, activations), rng = network, np.random.default_rng(1)
    gradient, weight_gradient, transposed = np.zeros_like(activations), *np.zeros((2, len(weights)), np.float32)
    gradient[-256:] = loss_weights = rng.normal(size=256)
    for layer, target in zip(split_weights(weights), split_weights(transposed), strict=True):
        target[:-1].flat = layer[:-1].reshape(-1, 16, layer.shape[1]).swapaxes(1, 2)
    backpropagate(SMALL_TOPOLOGY.layers, SMALL_TOPOLOGY.taps, transposed, activations, gradient, weight_gradient)
    for step in rng.normal(0, 1e-8, (10, len(weights))):
        change = (run_reference(inputs, weights + step) - run_reference(inputs, weights)).ravel() @ loss_weights
        assert weight_gradient @ step == pytest.approx(change, rel=1e-3)


def preprocess_frame(frame):
    generator = CandidateGenerator(CAMERA.for_size(*SIZE))
    generator.preprocess_frame(create_frame_view(frame))
    return generator


def test_agreement_is_the_mean_probability_on_each_side():
    generator, probabilities = preprocess_frame(render_scene()), np.float32([0.9, 0.3]).repeat(512)
    generator.cells[0] = 1
    upright, inverted, sliver = (
        measure_agreement(
            generator.projection, generator.cells, probabilities, tuple(compute_gravity(*angles)[[1, 2, 0]])
        )
        for angles in ((0, 0), (180, 0), (0, -27.7))
    )
    # 15 rows of 32 cells count as sky and 3 as ground, each with the prior's 10 cells of 0.1.
    assert upright == pytest.approx((433 / 490, 68.2 / 106), abs=0.01)
    assert inverted == pytest.approx((145 / 490, 0.1), abs=0.01)
    assert sliver[0] == pytest.approx(0.1)  # the line runs along the top border, so no cell supports it


@pytest.mark.parametrize("roll_deg", [0, 50, -100, 180])
def test_shipped_segmenter_finds_the_sky_at_any_roll(roll_deg):
    segmenter = Segmenter(preprocess_frame(render_scene(roll_deg, 8)))
    segmenter.segment_frame(Model.load().segmenter)
    centres = (np.dstack(np.meshgrid(range(32), range(32))) + 0.5) / 32 * SIZE - 0.5
    depression = (CAMERA.for_size(*SIZE).rays(centres) @ compute_gravity(roll_deg, 8)[[1, 2, 0]]).ravel()
    assert segmenter.probabilities[depression < -0.08].min() > 0.7
    assert segmenter.probabilities[depression > 0.08].max() < 0.3


def test_a_segmenter_that_sees_no_sky_rejects_the_line_in_every_frame():
    weights = np.zeros(TOPOLOGY.weight_count, np.float32)
    weights[-16:] = -20  # the last layer's bias
    tracker = HorizonTracker(CAMERA, model=dataclasses.replace(Model.load(), segmenter=weights))
    assert not tracker.detect(render_scene()).valid
    assert not any(tracker.update(render_scene(index), index / 30).valid for index in range(8))


def test_a_locked_line_keeps_its_confidence_and_a_new_line_is_checked():
    model = dataclasses.replace(Model.load(), segmenter=Model.load().segmenter.copy())
    tracker = HorizonTracker(CAMERA, model=model)
    assert [tracker.update(render_scene(index), index / 30) for index in range(10)][-1].valid
    model.segmenter[:], model.segmenter[-16:] = 0, -20
    assert all(tracker.update(render_scene(index), index / 30).valid for index in range(10, 22))
    assert not any(tracker.update(render_scene(index + 90), index / 30).valid for index in range(22, 32))
