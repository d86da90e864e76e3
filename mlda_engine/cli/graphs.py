"""`mlda graph`, `mlda lines` and `mlda path`."""

import json
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mlda_engine.cli.options import FILE, Point, image_argument, json_option, open_image, out_option

log = logging.getLogger(__name__)

GAP_IN_LEAVES = 1.5


def add_graph_options(command: Callable[..., None]) -> Callable[..., None]:
    side_option = click.option("--leaf-side", default=8, help="The atoms' size in pixels: 4, 8, 16, 32 or 64.")
    contrast_help = "The minimum edge contrast, in grey levels. [default: relative to the local texture]"
    return side_option(click.option("--min-contrast", type=float, help=contrast_help)(command))


@click.command()
@image_argument
@add_graph_options
@out_option
@click.option("--svg", type=FILE, metavar="F.svg", help="Write the graph as a drawing.")
@json_option
def graph(
    image_path: Path, leaf_side: int, min_contrast: float | None, out: Path | None, svg: Path | None, as_json: bool
) -> None:
    """Trace an image's edges as an MLDA graph."""
    from mlda_engine.drawing.geometry import draw_segments
    from mlda_engine.graph.tracing import build_graph
    from mlda_engine.io.images import write_picture
    from mlda_engine.io.outputs import write_atomically

    image = open_image(image_path, out, svg)
    edge_graph = build_graph(image, leaf_side=leaf_side, min_contrast=min_contrast)
    if out:
        write_picture(out, draw_segments(image, edge_graph.discriminants))
    if svg:
        with write_atomically(svg) as temporary_path:
            temporary_path.write_text(edge_graph.to_svg())
    if as_json:
        click.echo(edge_graph.to_json())
    else:
        component_count = edge_graph.components(GAP_IN_LEAVES * leaf_side).max(initial=-1) + 1
        counts = f"{len(edge_graph)} discriminants, {len(edge_graph.vertices)} vertices"
        click.echo(f"{counts}, {component_count} connected components")


@click.command()
@image_argument
@click.option("--count", type=int, metavar="K", help="List at most this many. [default: all that are significant]")
@click.option("--detail", default=768, help="Downsample the image to this many pixels a side first.")
@click.option("--min-length", type=float, help="The minimum length in pixels. [default: a third of the shorter side]")
@click.option("--min-contrast", type=float, help="The minimum contrast in grey levels. [default: follows the image's]")
@click.option("--min-significance", default=3.0, help="The minimum -log10 of the expected number of false alarms.")
@out_option
@json_option
def lines(image_path: Path, count: int | None, out: Path | None, as_json: bool, **options: Any) -> None:
    """List an image's significant long straight edges, and the roads between them."""
    from mlda_engine.drawing.geometry import draw_curves, draw_roads
    from mlda_engine.graph.long_edges import find_long_edges, find_pairs
    from mlda_engine.graph.roads import find_roads
    from mlda_engine.io.images import write_picture

    image = open_image(image_path, out)
    edges = find_long_edges(image, count, **options)
    pairs, roads = find_pairs(edges), find_roads(image, edges)
    if out:
        write_picture(out, draw_curves(draw_roads(image, roads), [edge.line for edge in edges]))
    road_rows = [
        {
            "centre_line": [round(value, 2) for value in road.centre_line],
            "width": round(road.width, 2),
            "edges": road.edges,
        }
        for road in roads
    ]
    rows = [
        {
            "line": [round(value, 2) for value in edge.line],
            "coverage": round(edge.coverage, 4),
            "significance": round(edge.significance, 2),
            "angle_deg": round(math.degrees(edge.angle), 2),
            "parallel": _get_partners(pairs.parallel, i),
            "perpendicular": _get_partners(pairs.perpendicular, i),
            "roads": [row for row, road in zip(road_rows, roads, strict=True) if i in road.edges],
        }
        for i, edge in enumerate(edges)
    ]
    if as_json:
        click.echo(json.dumps(rows))
    elif rows:
        click.echo("  #       x1       y1       x2       y2  coverage  significance  angle_deg")
        for i, edge in enumerate(edges):
            ends = "".join(f"{value:9.1f}" for value in edge.line)
            related = "".join(f"  {kind} to {rows[i][kind]}" for kind in pairs._fields if rows[i][kind])
            scores = f"{edge.coverage:10.2f}{edge.significance:14.1f}"
            click.echo(f"{i:3}{ends}{scores}{math.degrees(edge.angle):11.1f}{related}")
        for road in roads:
            centre_line = "{:.1f},{:.1f} to {:.1f},{:.1f}".format(*road.centre_line)
            click.echo(f"road between {road.edges[0]} and {road.edges[1]}: {centre_line}, {road.width:.1f} pixels wide")
    else:
        log.info("no significant straight edge found (see --min-length and --min-contrast)")


def _get_partners(pairs: list[tuple[int, int]], edge: int) -> list[int]:
    return [sum(pair) - edge for pair in pairs if edge in pair]


@click.command(short_help="Find the shortest curve along edges between two points.")
@image_argument
@click.option("--from", "start", type=Point(), required=True, help="Where the curve starts, in pixels.")
@click.option("--to", "goal", type=Point(), required=True, help="Where it ends.")
@add_graph_options
@click.option(
    "--max-gap", type=click.FloatRange(0), help=f"The longest gap to jump, in pixels. [default: {GAP_IN_LEAVES} atoms]"
)
@out_option
@json_option
def path(
    image_path: Path,
    start: tuple[float, float],
    goal: tuple[float, float],
    leaf_side: int,
    min_contrast: float | None,
    max_gap: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Find the shortest curve between two points along an image's edges. Exits with 1 if there is none."""
    from mlda_engine.drawing.geometry import draw_curves, draw_segments
    from mlda_engine.graph.graph import NoPathError
    from mlda_engine.graph.tracing import build_graph
    from mlda_engine.io.images import write_picture

    image = open_image(image_path, out)
    edge_graph = build_graph(image, leaf_side=leaf_side, min_contrast=min_contrast)
    max_gap = GAP_IN_LEAVES * leaf_side if max_gap is None else max_gap
    try:
        curve = edge_graph.shortest_path(start, goal, max_gap=max_gap, snap=2 * max(max_gap, GAP_IN_LEAVES * leaf_side))
        points, length = curve.points.tolist(), curve.length
    except NoPathError as error:
        log.error("no path: %s (see --max-gap and --min-contrast)", error)
        points, length = [], None
    if out:
        write_picture(out, draw_curves(draw_segments(image, edge_graph.discriminants), [points] if points else []))
    if as_json:
        click.echo(json.dumps({"points": points, "length": length}))
    elif points:
        click.echo(f"{length:.1f} pixels long, through {len(points)} points")
    if not points:
        raise click.exceptions.Exit(1)
