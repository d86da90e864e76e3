"""Measures fusion on simulated aerobatics, with a front and a side camera:  python -m tests.fusion.measure"""

import math
from collections import defaultdict

import numpy as np

from tracker import Camera, HorizonTracker, Mount
from tracker.attitude import compute_angle_between
from tracker.fusion.fuser import Fuser
from tracker.simulator.camera import SimulatedCamera
from tracker.simulator.landscape import Landscape
from tracker.simulator.manoeuvres import Trajectory, aerobatics

CAMERA = Camera.from_fov(70)
MOUNTS = {"front": Mount(), "side": Mount(yaw_deg=90)}
LANDSCAPES = [("fields", "clear"), ("forest", "hazy"), ("city", "evening"), ("desert", "overcast"), ("sea", "deep")]
DURATION_S, FPS = 9, 30
MOUNT_ERROR_DEG = 20


def track_flight(trajectory, landscape, seed):
    """Yield (name, time_s, fix). The cameras alternate, half a frame period apart."""
    cameras = {
        name: SimulatedCamera(CAMERA.for_size(320, 240), landscape, mount=mount, seed=seed)
        for name, mount in MOUNTS.items()
    }
    trackers = {name: HorizonTracker(CAMERA, mount=mount) for name, mount in MOUNTS.items()}
    misaligned = HorizonTracker(CAMERA, mount=Mount(pitch_deg=MOUNT_ERROR_DEG, yaw_deg=90))
    for index in range(2 * FPS * DURATION_S):
        name, time_s = list(MOUNTS)[index % 2], index / FPS / 2
        image = cameras[name].render(trajectory.get_pose(time_s, 200))
        yield name, time_s, trackers[name].update(image, time_s)
        if name == "side":
            yield "misaligned", time_s, misaligned.update(image, time_s)


def main():
    trajectory, rows = Trajectory(aerobatics, DURATION_S, heading=1.7), defaultdict(list)

    def score(name, fix, time_s):
        error = sigma = math.nan
        if fix.down:
            error = compute_angle_between(fix.down, trajectory.get_world_from_body(time_s)[2])
            sigma = math.hypot(fix.roll_sigma * math.cos(fix.pitch), fix.pitch_sigma)
        rows[name].append((fix.valid, math.degrees(error), math.degrees(sigma)))

    for seed, names in enumerate(LANDSCAPES):
        fusers = {("front", other): Fuser(2) for other in ("side", "misaligned")}
        newest = {}
        for name, time_s, fix in track_flight(trajectory, Landscape(*names), seed):
            score(name, fix, time_s)
            for pair, fuser in fusers.items():
                if name in pair:
                    fuser.add_fix(pair.index(name), fix, time_s)
                    newest[pair] = fuser.fuse(time_s) or newest[pair]  # a client keeps the last message
                    score(" + ".join(pair), newest[pair].fix, newest[pair].capture_time_s)
    print(f"{'stream':20} valid attitude  median     95%   worst  in 2 sigmas  over 5°")
    for name, values in sorted(rows.items(), key=lambda item: "misaligned" in item[0]):
        valid, errors, sigmas = np.array(values).T
        known = np.isfinite(errors)
        quantiles = "".join(f"{value:7.2f}°" for value in np.quantile(errors[known], [0.5, 0.95, 1]))
        coverage, wrong = np.mean(errors[known] < 2 * sigmas[known]), np.mean(errors > 5)
        print(f"{name:19}{valid.mean():7.1%}{known.mean():9.1%}{quantiles}{coverage:13.1%}{wrong:9.1%}")


if __name__ == "__main__":
    main()
