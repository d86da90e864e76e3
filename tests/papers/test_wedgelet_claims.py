import numpy as np
import pytest

from mlda_engine import GeometryModel, encode, fit_wedgelets
from mlda_engine.synthetic import draw_smooth_contour
from tracker.papers.codec_comparison import find_min_file_size
from tracker.papers.coherence import shuffle_orientations


def test_a_cartoon_takes_under_half_of_the_bytes_of_general_codecs():
    pytest.importorskip("constriction")
    image = draw_smooth_contour(7, 256)
    assert len(encode(image, 41).data) < min(find_min_file_size(image, name, 41) for name in ("JPEG2000", "WEBP")) / 2


@pytest.mark.parametrize("seed", range(3))
def test_coherent_orientations_score_above_shuffled_ones(seed):
    tree, rng = fit_wedgelets(draw_smooth_contour(seed, 128)).prune(alpha=3000), np.random.default_rng(seed)
    shuffled_trees = [shuffle_orientations(tree, rng) for _ in range(10)]
    assert GeometryModel().bits(tree) < 0.85 * min(map(GeometryModel().bits, shuffled_trees))
    assert GeometryModel(surprise=1).bits(tree) == pytest.approx(GeometryModel(surprise=1).bits(shuffled_trees[0]))
