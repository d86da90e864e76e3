"""Long straight edges among atoms: the paper's section 3, in angles instead of slopes.

Points are lifted to unit rays, where a straight edge is a great circle represented by its plane normal. This is
isotropic and independent of the lens model. The normal of the line from ray a to ray b is a x b; with x right, y down
and z forward it points to the line's right on the screen.
"""

import numpy as np

from mlda_engine.runtime.jit import f32, inline, kernel
from mlda_engine.runtime.search import find_value
from mlda_engine.sphere import cross, fit_plane_normal, normalize_vector
from mlda_engine.types import Vector

MAX_SEED_COUNT = 256  # the atoms with most votes propose lines; all atoms support them
REFIT_COUNT = 2


@kernel
def find_lines(
    starts: np.ndarray,
    ends: np.ndarray,
    votes: np.ndarray,
    tolerance: float,
    plane_normals: np.ndarray,
    support: np.ndarray,
) -> int:
    """Fill `plane_normals` (k, 3) and `support` (k,) with the best-covered lines, best first. Returns their count.

    Atom i runs from ray `starts[:, i]` to ray `ends[:, i]` (float32, (3, n)) and has `votes[i]`. It supports a line
    when both ends lie within `tolerance` radians of it: equation (4), with a slope step that suits the atom's length.
    Each line's votes are subtracted before the next is chosen.
    """
    remaining_votes, contributions = np.empty(len(votes), np.float32), np.empty(len(votes), np.float32)
    for atom in range(len(votes)):
        remaining_votes[atom] = votes[atom]
    proposals, support_bounds = _propose_lines(starts, ends, remaining_votes, tolerance, contributions)
    line_count = 0
    while line_count < len(plane_normals) and len(support_bounds):
        # Lazy greedy selection: support only decreases, so only the top proposal needs re-evaluation.
        best_index = _argmax(support_bounds)
        if not support_bounds[best_index] > 0:
            break
        normal = (proposals[best_index, 0], proposals[best_index, 1], proposals[best_index, 2])
        support_bounds[best_index] = compute_support(starts, ends, remaining_votes, normal, tolerance, contributions)
        if _argmax(support_bounds) == best_index and support_bounds[best_index] > 0:
            plane_normals[line_count, 0], plane_normals[line_count, 1], plane_normals[line_count, 2] = normal
            support[line_count], support_bounds[best_index] = support_bounds[best_index], 0
            line_count += 1
            for atom in range(len(remaining_votes)):
                remaining_votes[atom] = max(remaining_votes[atom] - 2 * contributions[atom], 0)
    return line_count


@kernel
def compute_support(
    starts: np.ndarray,
    ends: np.ndarray,
    votes: np.ndarray,
    normal: Vector,
    tolerance: float,
    contributions: np.ndarray,
) -> float:
    """Fill `contributions` (n,) with each atom's votes for the line, and return their sum. See `find_lines`."""
    x, y, z = f32(normal[0] / tolerance), f32(normal[1] / tolerance), f32(normal[2] / tolerance)
    total = f32(0)
    for atom in range(len(votes)):
        a = x * starts[0, atom] + y * starts[1, atom] + z * starts[2, atom]
        b = x * ends[0, atom] + y * ends[1, atom] + z * ends[2, atom]
        contributions[atom] = votes[atom] * max(f32(1) - max(a * a, b * b), f32(0))
        total += contributions[atom]
    return total


@inline
def _propose_lines(
    starts: np.ndarray, ends: np.ndarray, votes: np.ndarray, tolerance: float, contributions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's own line, refitted to the atoms near it, and that line's support."""
    seed_count = min(MAX_SEED_COUNT, len(votes))
    proposals, support, seed_votes = (
        np.empty((seed_count, 3)),
        np.empty(seed_count, np.float32),
        np.empty(len(votes), np.float32),
    )
    for atom in range(len(votes)):
        seed_votes[atom] = votes[atom]
    for i in range(seed_count):
        seed = _argmax(seed_votes) if seed_count < len(votes) else i
        support[i], seed_votes[seed] = 0, -1
        if votes[seed] > 0:
            normal = normalize_vector(cross(_get_ray(starts, seed), _get_ray(ends, seed)))
            for refit in range(REFIT_COUNT):
                compute_support(starts, ends, votes, normal, tolerance * (REFIT_COUNT - refit), contributions)
                normal = _refit_line(starts, ends, contributions, normal)
            proposals[i, 0], proposals[i, 1], proposals[i, 2] = normal
            support[i] = compute_support(starts, ends, votes, normal, tolerance, contributions)
    return proposals, support


@inline
def _refit_line(starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, normal: Vector) -> Vector:
    xx = xy = xz = yy = yz = zz = 0.0
    for atom in range(len(weights)):
        w = np.float64(weights[atom])
        ax, ay, az = _get_ray(starts, atom)
        bx, by, bz = _get_ray(ends, atom)
        xx, yy, zz = xx + w * (ax * ax + bx * bx), yy + w * (ay * ay + by * by), zz + w * (az * az + bz * bz)
        xy, xz, yz = xy + w * (ax * ay + bx * by), xz + w * (ax * az + bx * bz), yz + w * (ay * az + by * bz)
    return fit_plane_normal((xx, xy, xz), (xy, yy, yz), (xz, yz, zz), normal)


@inline
def _get_ray(rays: np.ndarray, atom: int) -> Vector:
    return np.float64(rays[0, atom]), np.float64(rays[1, atom]), np.float64(rays[2, atom])


@inline
def _argmax(values: np.ndarray) -> int:
    """Of float32 `values`, if one is not negative. Such floats order as their bits do, and integers vectorise."""
    bits, largest = values.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        largest = max(largest, bits[i])
    return find_value(bits, largest)
