"""The geometry paper's section 4: distortion against rate on binary images of smooth contours."""

import numpy as np
from matplotlib.figure import Figure

from mlda_engine import GeometryModel, encode
from mlda_engine.synthetic import draw_smooth_contour
from tracker.papers.context import ExperimentContext, format_table

SIDE, CONTOUR_SEEDS = 1024, range(300, 303)
WEIGHTS = 4.0 ** np.arange(6, 10.6, 0.5)
PSNRS = range(28, 45, 2)  # above these, the contour's error is below the rasterisation error
VERTEX_COUNTS = (16, 32, 64)  # the best dictionary is taken at each weight, so it can grow with the rate


def run_experiment(context: ExperimentContext) -> str:
    images = [draw_smooth_contour(seed, SIDE, oversampling=1) for seed in CONTOUR_SEEDS]
    curves = {
        "independent orientations": [_compute_model_curve(image, GeometryModel(surprise=1)) for image in images],
        "geometry model": [_compute_model_curve(image, GeometryModel()) for image in images],
        "codec files, minus a blank image's": [_compute_codec_curve(image) for image in images],
    }
    means = {name: np.log(curve).mean(axis=0).T for name, curve in curves.items()}  # log rates, log distortions
    common_distortions = np.linspace(
        max(d.min() for _, d in means.values()), min(d.max() for _, d in means.values()), 3
    )
    rates = {name: np.interp(common_distortions, np.sort(d), r[np.argsort(d)]) for name, (r, d) in means.items()}
    savings = {name: 1 - np.exp(rate - rates["independent orientations"]) for name, rate in rates.items()}
    context.save_figure("rate_distortion.png", _plot_curves(means))
    rows = []
    for name, (rate, distortion) in means.items():
        slopes = (np.polyfit(rate[part], distortion[part], 1)[0] for part in (..., rate >= np.median(rate)))
        rows.append([name, *(f"{slope:.2f}" for slope in slopes), *(f"{saved:.0%}" for saved in savings[name][::-1])])
    saved_at = (f"Bits saved at D = {distortion:.0f}" for distortion in np.exp(common_distortions[::-1]))
    return format_table(["Code", "Slope of log D on log R", "Over the higher rates", *saved_at], rows)


def _compute_model_curve(image: np.ndarray, model: GeometryModel) -> list[tuple[float, float]]:
    """Return (ideal code length in bits, mean squared error) for each of WEIGHTS."""
    curve = []
    for weight in WEIGHTS:
        trees = [model.fit(image, weight, leaf_side=8, spacing=1, max_vertices=vertices) for vertices in VERTEX_COUNTS]
        bits, error = min(((model.bits(tree), tree.error) for tree in trees), key=lambda p: p[1] + weight * p[0])
        curve.append((bits, error / image.size))
    return curve


def _compute_codec_curve(image: np.ndarray) -> list[tuple[float, float]]:
    results, overhead = [encode(image, psnr) for psnr in PSNRS], len(encode(image * 0, PSNRS[0]).data)
    return [(8 * (len(result.data) - overhead), 255**2 / 10 ** (result.psnr_db / 10)) for result in results]


def _plot_curves(means: dict[str, np.ndarray]) -> Figure:
    figure = Figure((6.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, curve in means.items():
        axes.loglog(*np.exp(curve), "o-", label=name)
    rates, distortions = np.exp(means["geometry model"])
    axes.loglog(rates, distortions[-1] * (rates[-1] / rates) ** 2, "k:", label="D ~ 1/R²")
    axes.set(xlabel="R (bits)", ylabel="D (mean squared error)")
    axes.set_xticks([200, 500, 1000, 2000], ["200", "500", "1000", "2000"])
    axes.tick_params(which="minor", labelbottom=False)
    axes.legend()
    return figure
