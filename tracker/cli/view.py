"""`horizon view`."""

import contextlib
import signal
from pathlib import Path

import click

from tracker.cli.options import config_option


@click.command()
@click.argument("endpoint", required=False)
@config_option
@click.option("--host", default="127.0.0.1", help="0.0.0.0 serves the video to every host on the network.")
@click.option("--port", default=8556, type=click.IntRange(0, 65535), help="0 selects a free port.")
def view(endpoint: str | None, config: Path | None, host: str, port: int) -> None:
    """Serve a web page that shows what a running service sees.

    Run it on the service's machine, before or after `horizon run`. ENDPOINT is the service's --bind, if it is not the
    default or the one in --config. The page's address goes to standard output.
    """
    from tracker.config import load_settings
    from tracker.stream.snapshot_client import validate_local_endpoint
    from tracker.viewer.server import Server
    from tracker.viewer.snapshot_cache import SnapshotCache

    if endpoint:
        validate_local_endpoint(endpoint)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    endpoint = load_settings(config, {"stream.bind": endpoint}).stream.bind
    with contextlib.suppress(KeyboardInterrupt), SnapshotCache(endpoint) as cache, Server(cache, host, port) as server:
        click.echo(server.url)
        server.serve_forever()
