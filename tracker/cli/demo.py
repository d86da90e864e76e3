"""`horizon demo`"""

import click


@click.command(short_help="Try the service on a bundled flight.")
@click.option("--clip", type=click.Choice(["farmland", "aerobatics", "noisy_link"]), default="farmland", help="Flight.")
@click.option("--view", is_flag=True, help="Also serve the live view, and repeat the flight until Ctrl-C.")
def demo(clip: str, view: bool) -> None:
    """Run the service on a bundled flight, and show its roll and pitch beside the ground truth."""
    from tracker.service.demo import run_demo

    run_demo(clip, view)
