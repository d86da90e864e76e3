"""`horizon fuse`."""

import contextlib
import logging
import re
import signal
from pathlib import Path
from typing import Any

import click

from mlda_engine.errors import InputError
from tracker.cli.options import client_options, config_option, setting_option
from tracker.cli.ranges import FloatRange
from tracker.config import DEFAULT_ENDPOINT

log = logging.getLogger(__name__)

MAX_INPUT_COUNT = 32


@click.command(short_help="Merge several cameras' services into one stream.")
@click.argument("endpoints", nargs=-1, required=True, metavar="ENDPOINT...")
@setting_option("--bind", "stream.bind", metavar="ENDPOINT", help=f"Where to publish.  [default: {DEFAULT_ENDPOINT}]")
@click.option("--max-age-s", type=FloatRange(0, 2, min_open=True), default=0.2, metavar="S", help="Drop older fixes.")
@config_option
@client_options
def fuse(
    endpoints: tuple[str, ...], max_age_s: float, config: Path | None, overrides: dict[str, Any], **keys: Path | None
) -> None:
    """Merge the fixes of several cameras on one aircraft, and publish them in the same wire format.

    Each ENDPOINT is the --bind of a `horizon run` that has its camera's lens and mount. Of --config, only the table
    [stream] applies.

    \b
      horizon fuse ipc:///tmp/front ipc:///tmp/side
    """
    from tracker.client import Subscriber
    from tracker.config import load_settings
    from tracker.fusion.service import FusionService
    from tracker.stream.publisher import Publisher
    from tracker.stream.sockets import Sockets

    stream = load_settings(config, overrides).stream
    _validate_endpoints(endpoints, stream.bind)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        subscribers = {
            endpoint: stack.enter_context(Subscriber(endpoint, max_age_s, allow_replay=True, **keys))
            for endpoint in endpoints
        }
        publisher = Publisher(stack.enter_context(contextlib.closing(Sockets(stream))), stream.bind, live=True)
        log.info("publishing %s on %s", ", ".join(endpoints), stream.bind)
        FusionService(subscribers, publisher, max_age_s).run()


def _validate_endpoints(endpoints: tuple[str, ...], bind: str) -> None:
    """An input that is given twice, or that is our own output, would confirm itself."""
    if len(endpoints) > MAX_INPUT_COUNT:
        raise InputError(f"{len(endpoints)} endpoints exceed the limit of {MAX_INPUT_COUNT}")
    output, *inputs = (re.sub(r"//(localhost|\*|0\.0\.0\.0):", "//127.0.0.1:", name) for name in (bind, *endpoints))
    if output in inputs:
        raise InputError(f"{bind} is both an input and the output: give another --bind")
    if duplicate := next((name for name in inputs if inputs.count(name) > 1), None):
        raise InputError(f"{duplicate} is given twice")
