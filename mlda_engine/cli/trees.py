"""`mlda tree` and `mlda wedgelets`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mlda_engine.cli.options import image_argument, json_option, open_image, out_option, outline_option

if TYPE_CHECKING:
    import numpy as np

    from mlda_engine.tree import Tree

DEFAULT_LEAVES = 256
LEAF_PENALTY, BIT_PENALTY = 3000, 300
HEIGHT_BITS = 4


@click.command()
@image_argument
@click.option(
    "--leaves", type=click.IntRange(1), help=f"Prune to at most this many leaves. [default: {DEFAULT_LEAVES}]"
)
@click.option("--alpha", type=float, help="Prune at this cost for each leaf instead. Useful values are negative.")
@click.option(
    "--leaf-side", type=int, help="The smallest squares, in pixels: a power of two. [default: suits --leaves]"
)
@out_option
@outline_option(default=True)
@json_option
def tree(
    image_path: Path,
    leaves: int | None,
    alpha: float | None,
    leaf_side: int | None,
    out: Path | None,
    outline: bool,
    as_json: bool,
) -> None:
    """Build an image's MLDA tree and prune it."""
    from mlda_engine.tree import build_tree

    if leaves and alpha is not None:
        raise click.UsageError("give --leaves or --alpha, not both")
    image = open_image(image_path, out)
    leaves = leaves or DEFAULT_LEAVES
    full = build_tree(image, leaf_side=_choose_leaf_side(image, leaves) if leaf_side is None else leaf_side)
    pruned = full.prune(leaves) if alpha is None else full.prune(alpha=alpha)
    _report_tree(image, pruned, f"{len(pruned)} of {len(full)} leaves", out, outline, as_json)


@click.command()
@image_argument
@click.option("--mgm", is_flag=True, help="Choose by the multiscale geometry model, which favours smooth contours.")
@click.option(
    "--penalty",
    type=click.FloatRange(0, 1e15),
    help="Lambda squared: the squared error that is worth one leaf, or with --mgm one bit. "
    f"[default: {LEAF_PENALTY} or {BIT_PENALTY} for each channel]",
)
@click.option("--leaves", type=click.IntRange(1), help="Prune to at most this many leaves instead. Not with --mgm.")
@click.option("--leaf-side", default=4, help="The smallest squares, in pixels: a power of two.")
@out_option
@outline_option(default=False)
@json_option
def wedgelets(
    image_path: Path,
    mgm: bool,
    penalty: float | None,
    leaves: int | None,
    leaf_side: int,
    out: Path | None,
    outline: bool,
    as_json: bool,
) -> None:
    """Approximate an image with wedgelets."""
    from mlda_engine.wedgelets.analysis import fit_wedgelets
    from mlda_engine.wedgelets.model import GeometryModel

    if leaves and (mgm or penalty is not None):
        raise click.UsageError("--leaves goes with neither --mgm nor --penalty")
    image, model = open_image(image_path, out), GeometryModel()
    if penalty is None:
        penalty = image[0, 0].size * (BIT_PENALTY if mgm else LEAF_PENALTY)
    if mgm:
        fitted = model.fit(image, penalty, height_bits=HEIGHT_BITS, leaf_side=leaf_side)
    else:
        fitted = fit_wedgelets(image, leaf_side=leaf_side).prune(leaves, alpha=None if leaves else penalty)
    summary = f"{len(fitted)} leaves" + (f", {model.bits(fitted):.0f} bits of geometry" if mgm else "")
    _report_tree(image, fitted, summary, out, outline, as_json)


def _choose_leaf_side(image: np.ndarray, leaves: int) -> int:
    """Two to eight times the requested leaves: from a much larger tree, the weakest links skip to the root."""
    side = 8
    while (image.shape[0] // (2 * side)) * (image.shape[1] // (2 * side)) >= 2 * leaves:
        side *= 2
    return side


def _report_tree(image: np.ndarray, tree: Tree, summary: str, out: Path | None, outline: bool, as_json: bool) -> None:
    from mlda_engine.drawing.geometry import approximation, draw_tree
    from mlda_engine.io.images import write_picture
    from mlda_engine.metrics import psnr_db

    rendered = approximation(tree)
    if out:
        write_picture(out, draw_tree(rendered, tree) if outline else rendered)
    if as_json:
        click.echo(json.dumps([atom._asdict() for atom in tree]))
    else:
        click.echo(f"{tree.size[0]}x{tree.size[1]} pixels, {summary}, PSNR {psnr_db(image, rendered):.2f} dB")
