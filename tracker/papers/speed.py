"""The CPU time of each public function of the geometry library, from a small image to 24 megapixels."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

import mlda_engine as mlda
from mlda_engine.synthetic import draw_collage
from tracker.papers.context import ExperimentContext, format_table
from tracker.simulator.flight import Flight

type Calls = Iterator[tuple[str, Callable[[], object]]]
ATOM_COUNTS = (1_000, 10_000, 400_000)
SIDE, LARGE_WIDTH, LARGE_HEIGHT = 512, 6000, 4000
MIN_TOTAL_S, MAX_REPEAT_COUNT = 0.5, 9


def run_experiment(context: ExperimentContext) -> str:
    scene = cv2.resize(next(iter(Flight())).image, (SIDE, SIDE))
    small, large = f"{SIDE}×{SIDE}", f"{LARGE_WIDTH}×{LARGE_HEIGHT}"
    images = {
        f"{small} cartoon": draw_collage(1, SIDE),
        f"{small} scene": scene,
        f"{large} cartoon": cv2.resize(draw_collage(1, LARGE_HEIGHT // 4), (LARGE_WIDTH, LARGE_HEIGHT)),
        f"{large} scene": np.tile(scene, (8, 12, 1))[:LARGE_HEIGHT, :LARGE_WIDTH].copy(),
    }
    image_table = _time_calls({name: _list_image_calls(image) for name, image in images.items()})
    return f"Milliseconds.\n\n{image_table}\n\n" + _time_calls(
        {f"{atom_count:,} atoms": _list_graph_calls(atom_count) for atom_count in ATOM_COUNTS}
    )


def _list_image_calls(image: np.ndarray) -> Calls:
    tree, wedgelets, model = mlda.build_tree(image), mlda.fit_wedgelets(image), mlda.GeometryModel()
    pruned, coded = wedgelets.prune(alpha=9000), []
    yield "build_tree", partial(mlda.build_tree, image)
    yield "Tree.prune", partial(tree.prune, len(tree) // 4)
    yield "build_graph", partial(mlda.build_graph, image)
    yield "find_long_edges", partial(mlda.find_long_edges, image)
    yield "long_edges_of", partial(mlda.long_edges_of, tree)
    yield "fit_wedgelets", partial(mlda.fit_wedgelets, image)
    yield "Wedgelets.prune", partial(wedgelets.prune, alpha=9000)
    yield "approximation", partial(mlda.approximation, pruned)
    yield "draw_tree", partial(mlda.draw_tree, image, pruned)
    yield "GeometryModel.fit", partial(model.fit, image, 900)
    yield "GeometryModel.bits", partial(model.bits, pruned)
    yield "GeometryModel.posteriors", partial(model.posteriors, pruned)
    yield "encode", lambda: coded.append(mlda.encode(image, 41).data)
    yield "decode", lambda: mlda.decode(coded[0])


def _list_graph_calls(atom_count: int) -> Calls:
    """Yield calls on a graph of one atom per 8×8 pixels, with an obstacle and one unreachable vertex."""
    rng, side = np.random.default_rng(0), int(8 * atom_count**0.5)
    starts = rng.uniform(0, side, (atom_count, 2))
    lines = np.c_[starts, starts + rng.normal(0, 5, (atom_count, 2))].clip(0, side)
    lines = np.r_[lines[(abs(starts[:, 0] - side / 2) > 25) | (starts[:, 1] > 0.9 * side)], [[side + 99, 0] * 2]]
    graph = mlda.Graph.from_discriminants(lines, (side + 100, side))

    def search_unreachable() -> object:
        try:
            return graph.shortest_path((20, 20), (side + 99, 0))
        except mlda.NoPathError as error:
            return error

    yield "Graph.from_discriminants", partial(mlda.Graph.from_discriminants, lines, graph.size)
    yield "shortest_path", partial(graph.shortest_path, (20, 20), (side - 20, 20))
    yield "shortest_path, when there is none", search_unreachable
    yield "components", graph.components
    yield "collinear", partial(graph.collinear, 0)
    yield "to_json", graph.to_json
    yield "to_svg", graph.to_svg


def _time_calls(columns: dict[str, Calls]) -> str:
    rows: dict[str, list[str]] = {}
    for calls in columns.values():
        for name, call in calls:
            if name not in rows:
                call()  # compiles
            seconds = [_measure_cpu_s(call)]
            while sum(seconds) < MIN_TOTAL_S and len(seconds) < MAX_REPEAT_COUNT:
                seconds.append(_measure_cpu_s(call))
            milliseconds = 1000 * np.median(seconds)
            rows.setdefault(name, [name]).append(f"{milliseconds:,.{int(milliseconds < 10)}f}")
    return format_table(["Function", *columns], rows.values())


def _measure_cpu_s(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start
