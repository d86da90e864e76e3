"""The field of view and radial distortion with which the motion model best explains the flow between frames."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlda_engine.errors import InputError
from tracker.camera import Lens
from tracker.camera.lens import LensKind
from tracker.horizon.motion.model import PARAMETER_COUNT, RAY_SIZE, compute_relief_cost, fit_motion, lift_matches
from tracker.horizon.projection import SIDE, build_projection_table

MATCH_SIGMA = 0.0004  # as a fraction of the width
MIN_PAIR_COUNT = 8
MIN_TOTAL_ROTATION = math.radians(25)  # across the optical axis; rolling about it says nothing of the focal length
MAX_FIT_SIGMA = math.radians(1.25)  # of the field of view, without MODEL_SIGMA
MODEL_SIGMA = 0.01  # of the field of view: relief, a rolling shutter and an off-centre principal point
MAX_MEAN_COST = 3.0  # of a point: open ground gives under 1, and nearby trees over 5
# Starting points, as the field of view in degrees and the bend. A fisheye that bends outward is close to a pinhole.
STARTS: dict[LensKind, list[tuple[int, float]]] = {
    "pinhole": [(hfov_deg, 0.0) for hfov_deg in range(20, 161, 10)],
    "fisheye": [(hfov_deg, 0.0) for hfov_deg in range(60, 221, 20)]
    + [(hfov_deg, math.radians(hfov_deg) ** 2 / 10) for hfov_deg in range(50, 131, 10)],
}
STEPS = np.array([0.015, 0.004])  # of the parameters, for finite differences
MAX_ITERATION_COUNT, MAX_STEP_COUNT = 8, 6.0
BEND_SIGMA = 0.2  # a weak prior, for video that never shows flow near the borders
FISHEYE_PENALTY = 0.01  # the fraction by which a fisheye must lower the cost to be preferred
BEND_PENALTY = 0.005  # the same for a bend, which triples the noise in the field of view
BLOCK_COUNT = 10  # stretches of the video whose errors are taken to be independent

_WEAK_PRIOR = np.array([[0.0] * PARAMETER_COUNT, [1.0] * PARAMETER_COUNT])


class Observation(NamedTuple):
    points: np.ndarray  # (n, 2, 2), as in `FramePair`
    horizon: np.ndarray  # (m, 2), with the same m in all: a polyline in the first frame's pixels, sky on the left


@dataclass(frozen=True)
class LensEstimate:
    lens: Lens
    hfov: float
    hfov_sigma: float
    pair_count: int


def fit_lens(observations: Sequence[Observation], size: tuple[int, int]) -> LensEstimate:
    """Raises InputError if the observations do not determine the lens."""
    if len(observations) < MIN_PAIR_COUNT:
        raise _build_error(
            f"{len(observations)} frame pairs have motion and a horizon, and {MIN_PAIR_COUNT} are needed"
        )
    problems = [_LensProblem(observations, size, kind) for kind in STARTS]
    solutions = [problem.minimize_cost(problem.find_start()) for problem in problems]
    costs = [problem.compute_costs(solution).sum() for problem, solution in zip(problems, solutions, strict=True)]
    index = int(costs[1] < (1 - FISHEYE_PENALTY) * costs[0])
    problem, parameters = problems[index], solutions[index]
    unbent = problem.minimize_cost(parameters[:1])
    if costs[index] > (1 - BEND_PENALTY) * problem.compute_costs(unbent).sum():
        parameters = unbent
    cost = problem.compute_costs(parameters).sum()
    if problem.total_rotation < MIN_TOTAL_ROTATION:
        degrees = math.degrees(problem.total_rotation)
        raise _build_error(f"it pans and tilts by {degrees:.0f} degrees, under {math.degrees(MIN_TOTAL_ROTATION):.0f}")
    if cost > MAX_MEAN_COST * sum(len(points) for points, _ in observations):
        raise InputError("no lens explains the image motion: use a flight higher above the ground and trees")
    hfov = math.exp(parameters[0])
    fit_sigma = hfov * problem.compute_sigma(parameters)
    if not fit_sigma <= MAX_FIT_SIGMA:
        raise _build_error(f"the field of view's sigma is over {math.degrees(MAX_FIT_SIGMA):.2f} degrees")
    sigma = math.hypot(fit_sigma, hfov * MODEL_SIGMA)
    return LensEstimate(lens=problem.build_lens(parameters), hfov=hfov, hfov_sigma=sigma, pair_count=len(observations))


def _build_error(detail: str) -> InputError:
    return InputError(f"the video turns too little to find the lens ({detail}): use a flight with more turns over land")


class _LensProblem:
    """The parameters are log(hfov) and, optionally, the bend: the relative radial distortion at the side borders."""

    def __init__(self, observations: Sequence[Observation], size: tuple[int, int], kind: LensKind) -> None:
        self._horizons, self._size, self._kind = np.array([horizon for _, horizon in observations]), size, kind
        whitening = np.array([1, 0, 0, size[1] / size[0]]) / (MATCH_SIGMA * SIDE)
        self._matches = [
            np.hstack([SIDE * points.reshape(-1, 4), np.tile(whitening, (len(points), 1))])
            for points, _ in observations
        ]
        self.total_rotation = 0.0  # across the optical axis, with the lens last given to `compute_costs`

    def build_lens(self, parameters: np.ndarray) -> Lens:
        (width, height), half_angle, bend = self._size, math.exp(parameters[0]) / 2, float(parameters[1:].sum())
        radius = half_angle if self._kind == "fisheye" else math.tan(min(half_angle, math.radians(85)))
        focal = width / 2 / (radius * (1 + bend))
        return Lens(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, self._kind, (bend / radius**2,))

    def compute_costs(self, parameters: np.ndarray, stride: int = 1) -> np.ndarray:
        """The robust cost of every `stride`-th observation, with its part of the prior."""
        lens, costs, self.total_rotation = self.build_lens(parameters), [], 0.0
        projection, covariance = build_projection_table(lens)[0], np.empty((PARAMETER_COUNT, PARAMETER_COUNT))
        lines = np.nan_to_num(lens.rays(self._horizons[::stride]))
        normals = np.cross(lines[:, :-1], lines[:, 1:]).sum(axis=1)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        for (x, y, z), matches in zip(normals.tolist(), self._matches[::stride], strict=True):
            rays, motion = np.empty((len(matches), RAY_SIZE)), np.zeros(PARAMETER_COUNT)
            lift_matches(projection, matches, len(matches), 1.0, rays)
            cost = fit_motion(rays, len(rays), (x, y, z), _WEAK_PRIOR, 10, motion, covariance)[2]
            costs.append(cost + compute_relief_cost(rays, (x, y, z), motion[3:]))
            self.total_rotation += math.hypot(*motion[:2])
        return np.nan_to_num(costs, nan=1e4) + (parameters[1:].sum() / BEND_SIGMA) ** 2 / len(costs)

    def find_start(self) -> np.ndarray:
        starts = [np.array([math.log(math.radians(hfov_deg)), bend]) for hfov_deg, bend in STARTS[self._kind]]
        stride = len(self._matches) // 40 + 1
        return min(starts, key=lambda start: self.compute_costs(start, stride).sum())

    def minimize_cost(self, parameters: np.ndarray) -> np.ndarray:
        steps = STEPS[: len(parameters)]
        for _ in range(MAX_ITERATION_COUNT):
            cost, gradients, hessian = self._differentiate_cost(parameters)
            step = -np.linalg.solve(hessian, gradients.sum(axis=1))
            step *= min(1, MAX_STEP_COUNT / (np.abs(step).max() + 1e-12))
            while np.abs(step).max() > 0.05 and self.compute_costs(parameters + step * steps).sum() > cost:
                step /= 2
            parameters = parameters + step * steps
            if np.abs(step).max() < 0.1:
                break
        return parameters

    def compute_sigma(self, parameters: np.ndarray) -> float:
        """Of log(hfov): the sandwich estimate, from how far the stretches of the video pull it apart."""
        _, gradients, hessian = self._differentiate_cost(parameters)
        blocks = np.array_split(gradients, min(BLOCK_COUNT, gradients.shape[1]), axis=1)
        pulls = np.linalg.solve(hessian, np.column_stack([block.sum(axis=1) for block in blocks]))[0]
        return float(STEPS[0] * math.sqrt(pulls @ pulls + np.linalg.inv(hessian)[0, 0]))

    def _differentiate_cost(self, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The cost, each observation's gradient (parameter, n) and the positive definite Hessian, in STEPS."""
        offsets, centre = np.diag(STEPS[: len(parameters)]), self.compute_costs(parameters)
        above, below = (np.array([self.compute_costs(parameters + sign * row) for row in offsets]) for sign in (1, -1))
        curvatures = np.diag((above + below - 2 * centre).sum(axis=1))
        for j, k in itertools.combinations(range(len(parameters)), 2):
            both = sum(self.compute_costs(parameters + sign * (offsets[j] + offsets[k])).sum() for sign in (1, -1))
            curvatures[j, k] = curvatures[k, j] = (both - 2 * centre.sum() - curvatures[j, j] - curvatures[k, k]) / 2
        values, vectors = np.linalg.eigh(curvatures)
        hessian = vectors @ np.diag(np.maximum(np.abs(values), 1e-6)) @ vectors.T
        return centre.sum(), (above - below) / 2, hessian
