"""`horizon status`"""

import sys
from pathlib import Path

import click

from tracker.cli.options import config_option
from tracker.cli.ranges import FloatRange


@click.command(short_help="Show a running service's health.")
@click.argument("endpoint", required=False)
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--timeout-s", type=FloatRange(0, 3600), default=1.0, help="How long to wait for an answer.")
def status(endpoint: str | None, config: Path | None, as_json: bool, timeout_s: float) -> None:
    """Show the frame rate, latency, drops and restarts of a service on this host.

    ENDPOINT is the service's --bind, by default the one in --config or tcp://127.0.0.1:5556.
    The exit status is 0 if its main loop answers and has video, and else 1, so this serves as a health check.
    """
    import msgspec

    from tracker.config import load_settings
    from tracker.service.health import format_status_line
    from tracker.stream.snapshot_client import SnapshotClient, validate_local_endpoint

    if endpoint:
        validate_local_endpoint(endpoint)
    endpoint = load_settings(config, {"stream.bind": endpoint}).stream.bind
    with SnapshotClient(endpoint, image=False) as client:
        snapshot = client.receive(timeout_s)
    if snapshot is None:
        click.echo(f"horizon: no service on this host answers for {endpoint}", err=True)
        sys.exit(1)
    click.echo(msgspec.json.encode(snapshot.health) if as_json else format_status_line(snapshot.health))
    sys.exit(1 if snapshot.health["status"] == "no_video" else 0)
