"""From examples to a model. The verifier is trained on the actual output of the stages before it."""

from collections.abc import Callable

import numpy as np

from tracker.horizon.detect.candidates import MAX_CANDIDATE_COUNT
from tracker.horizon.detect.model import Model
from tracker.training.candidate_scorer import CANDIDATE_COLLECTOR, fit_candidate_scorer
from tracker.training.example_pool import open_pool
from tracker.training.examples import VARIANT_COUNT, ExampleGenerator
from tracker.training.mixtures import CELL_COLLECTOR, fit_priors
from tracker.training.segmenter import AGREEMENT_WEIGHTS, SEGMENTER_COLLECTOR, fit_segmenter
from tracker.training.skyline_localizer import SKYLINE_COLLECTOR, fit_skyline_localizer
from tracker.training.verifier import HYPOTHESIS_COUNT, build_hypothesis_collector, fit_verifier

MAX_PRIOR_SCENE_COUNT = 1_000  # more do not improve the priors


def train(create_generator: Callable[[], ExampleGenerator], example_count: int, seed: int = 0) -> Model:
    """A third of the scenes train the scorer, the localizer and the segmenter, and the rest the verifier."""
    rng, scenes = np.random.default_rng(seed), range(example_count // VARIANT_COUNT)
    first, rest = scenes[: len(scenes) // 3], scenes[len(scenes) // 3 :]
    with open_pool(create_generator) as pool:
        priors = fit_priors(pool.collect_records(first[:MAX_PRIOR_SCENE_COUNT], None, CELL_COLLECTOR)[0], rng)
        collectors = CANDIDATE_COLLECTOR, SKYLINE_COLLECTOR, SEGMENTER_COLLECTOR
        candidates, sample_points, frames = pool.collect_records(first, priors, *collectors)
        scorer, localizer = fit_candidate_scorer(candidates, rng), fit_skyline_localizer(sample_points, rng)
        segmenter = fit_segmenter(frames, rng)
        del candidates, sample_points, frames
        [hypotheses] = pool.collect_records(rest, priors, build_hypothesis_collector(scorer, localizer))
    encoder, verifier = fit_verifier(hypotheses, rng)
    return Model(
        priors=priors,
        chooser=scorer,
        placer=localizer,
        encoder=encoder,
        verifier=verifier,
        segmenter=segmenter,
        agreement_weights=AGREEMENT_WEIGHTS,
        candidate_count=MAX_CANDIDATE_COUNT,
        hypothesis_count=HYPOTHESIS_COUNT,
    )
