"""Score long edges and shortest curves on aerial photos: `python tests/aerial/score.py PHOTO_DIRECTORY`.

The labels are model-labelled. OpenCV's detectors get the best parameters of their grid on the tuning half, chosen
separately for clean and for noisy photos. Ours has the same parameters for both.
"""

import functools
import itertools
from pathlib import Path

import click
import numpy as np
from baselines import PARAMETER_GRIDS, TUNED_PARAMETERS, preprocess_image, select_segments
from metrics import TOLERANCE_PX, compute_path_error, read_labels, sample_polyline, score_segments

from mlda_engine import NoPathError, build_graph, find_long_edges
from mlda_engine.io.images import read_bgr
from tracker.simulator.effects.link import add_link_noise

NOISE_DRAW_COUNT = 3


def read_photos(directory, half, is_noisy):
    """(image, labels) pairs. A noisy photo appears once for each draw of the link."""
    photos = [(read_bgr(directory / name), labels) for name, labels in read_labels(half).items()]
    if not is_noisy:
        return photos
    return [
        (add_link_noise(image, np.random.default_rng([draw, index, half == "scoring"])), labels)
        for draw in range(NOISE_DRAW_COUNT)
        for index, (image, labels) in enumerate(photos)
    ]


def score_baseline(detect, photos, parameters):
    return score_segments(
        (select_segments(detect(image, **parameters), noisy_rows, shape), labels, shape)
        for image, noisy_rows, labels, shape in photos
    )


def tune_baseline(detect, photos):
    grid = PARAMETER_GRIDS[detect]
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return max(choices, key=lambda parameters: score_baseline(detect, photos, parameters)["f_score"])


def preprocess_photos(photos):
    return [(*preprocess_image(image), labels, image.shape) for image, labels in photos]


def measure_path_errors(photos):
    """{kind: errors in pixels} of the paths between each label's ends, moved 3% inward; infinite if there is none."""
    errors = {"straight": [], "curved": []}
    for image, labels in photos:
        graph = build_graph(image)
        for label in (label for label in labels if label.kind in errors):
            ends = sample_polyline(label.points, 34)[[1, -2]].view(float).reshape(2, 2)
            start, goal = ends.clip(0, np.array(graph.size) - 1)
            try:
                errors[label.kind].append(compute_path_error(graph.shortest_path(start, goal).points, label))
            except NoPathError:
                errors[label.kind].append(np.inf)
    return errors


def print_score(condition, name, score):
    print(condition, name, *(f"{key}={value:.3g}" for key, value in score.items()), flush=True)


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(["tuning", "scoring"]), default="scoring")
@click.option("--tune", is_flag=True, help="Search the baselines' grids again, which takes several minutes.")
def main(directory, half, tune):
    for condition, is_noisy in ("clean", False), ("link noise", True):
        photos, report = read_photos(directory, half, is_noisy), functools.partial(print_score, condition)
        for min_significance in 0, 3, 6:
            detections = [
                ([edge.line for edge in find_long_edges(image, min_significance=min_significance)], labels, image.shape)
                for image, labels in photos
            ]
            report(f"find_long_edges {min_significance=}", score_segments(detections))
        for kind, errors in measure_path_errors(photos).items():
            within, missing = np.less_equal(errors, TOLERANCE_PX).sum(), np.isinf(errors).sum()
            report(f"{kind} paths", {"count": len(errors), "within_tolerance": within, "no_path": missing})
        for detect in PARAMETER_GRIDS:
            parameters = TUNED_PARAMETERS[detect, condition]
            if tune:
                parameters = tune_baseline(detect, preprocess_photos(read_photos(directory, "tuning", is_noisy)))
            report(f"{detect.__name__} {parameters}", score_baseline(detect, preprocess_photos(photos), parameters))


if __name__ == "__main__":
    main()
