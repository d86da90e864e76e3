"""`horizon calibrate`."""

import logging
import math
from pathlib import Path
from typing import Any

import click

from tracker.cli.options import PATH, output_option, tracker_options
from tracker.cli.ranges import NON_NEGATIVE

log = logging.getLogger(__name__)

DEFAULT_MOUNT_DURATION_S = 10.0


@click.command()
@click.argument("video", type=PATH)
@tracker_options
@output_option(
    "--estimate-lens", ".yaml", ".yml", help="Write a lens file from a flight, instead of finding the mount."
)
@output_option(
    "--propose-mask", ".png", help="Write a mask for the airframe and on-screen text, instead of finding the mount."
)
@output_option("--preview", ".png", ".jpg", help="With --propose-mask: the mean frame, with the mask in red.")
@click.option("--start-s", type=NON_NEGATIVE, default=0.0, metavar="S", help="Skip this much of the video.")
@click.option("--seconds", type=NON_NEGATIVE, metavar="S", help="Use this much.  [default: 10 for the mount, else all]")
def calibrate(
    video: Path,
    config: Path | None,
    overrides: dict[str, Any],
    estimate_lens: Path | None,
    propose_mask: Path | None,
    preview: Path | None,
    start_s: float,
    seconds: float | None,
) -> None:
    """Find the camera's mount angles, estimate its lens, or propose a mask.

    For the mount, VIDEO shows a few seconds of an open, distant horizon, with the aircraft level and still. The
    [mount] table for your settings goes to standard output. Unless you give --altitude-m, it was filmed on the ground.

    For the lens or a mask, VIDEO is a flight with some turns.

    \b
      horizon calibrate level.mp4 --hfov 70
      horizon calibrate flight.mp4 --estimate-lens lens.yaml
      horizon calibrate flight.mp4 --propose-mask mask.png --preview check.jpg
    """
    if preview and not propose_mask:
        raise click.UsageError("--preview requires --propose-mask")
    if estimate_lens and propose_mask:
        raise click.UsageError("give --estimate-lens or --propose-mask, not both")
    if estimate_lens and any(key.startswith("camera.") for key in overrides):
        raise click.UsageError("the lens is what --estimate-lens finds: leave out --camera, --hfov and --lens")
    if not (propose_mask or estimate_lens) and overrides.keys() & {"mount.roll_deg", "mount.pitch_deg"}:
        raise click.UsageError("the mount's roll and pitch are what this command finds: leave them out")
    from tracker.offline.calibration.footage import Footage
    from tracker.offline.calibration.lens import write_lens
    from tracker.offline.calibration.mask import write_mask
    from tracker.offline.calibration.mount import find_mount
    from tracker.offline.replay import ReplayOptions

    options = ReplayOptions(config, overrides)
    footage = Footage(video, options, start_s, math.inf if seconds is None else seconds)
    if estimate_lens:
        estimate = write_lens(footage, estimate_lens)
        click.echo(
            f"{estimate.lens.kind}, horizontal field of view {math.degrees(estimate.hfov):.1f} deg, "
            f"sigma {math.degrees(estimate.hfov_sigma):.1f} deg"
        )
        log.info("wrote %s from %d frame pairs; pass it as --camera", estimate_lens, estimate.pair_count)
        return
    if propose_mask:
        masked_fraction = write_mask(footage, propose_mask, preview)
        advice = "inspect it, then pass it as --mask" if masked_fraction else "no airframe or text was found"
        log.info("%s masks %.1f%% of the frame; %s", propose_mask, 100 * masked_fraction, advice)
        return
    mount = find_mount(video, options, start_s, DEFAULT_MOUNT_DURATION_S if seconds is None else seconds)
    click.echo(mount.format_toml())
    log.info("%s", mount.format_description())
