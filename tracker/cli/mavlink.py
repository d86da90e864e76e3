"""`horizon mavlink`"""

import importlib.util
import math
import signal
import warnings
from contextlib import ExitStack, closing, suppress
from typing import Any

import click

from mlda_engine.errors import InputError
from tracker.cli.options import client_options
from tracker.cli.ranges import FloatRange
from tracker.config import DEFAULT_ENDPOINT


@click.command(short_help="Send roll and pitch to ArduPilot or PX4.")
@click.argument("connection")
@click.option(
    "--baud", type=click.IntRange(1200, 12_000_000), default=57600, metavar="N", help="Baud rate of a serial device."
)
@click.option("--endpoint", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="The service's --bind.")
@click.option("--gyro", metavar="ENDPOINT", help="Forward the autopilot's body rates to the service's --gyro.")
@click.option("--rate-hz", type=FloatRange(0.1, 30), default=5.0, metavar="N", help="Rate of the estimate messages.")
@click.option("--max-age-s", type=FloatRange(0.01, 10), default=0.2, metavar="S", help="Maximum age of a sent fix.")
@click.option("--warn-deg", type=FloatRange(1, 90), default=10.0, metavar="DEG", help="Disagreement threshold.")
@click.option("--warn-after-s", type=FloatRange(0.1, 600), default=3.0, metavar="S", help="Duration before a warning.")
@click.option("--system-id", type=click.IntRange(1, 254), metavar="N", help="[default: the first autopilot's]")
@click.option("--component-id", type=click.IntRange(191, 194), default=191, metavar="N", help="The link's own id.")
@click.option("--allow-replay", is_flag=True, help="Accept fixes from a recording, for bench tests.")
@client_options
def mavlink(connection: str, **options: Any) -> None:
    """Send roll and pitch to ArduPilot or PX4 for logs and scripts, and warn when its IMU disagrees.

    \b
    CONNECTION is one of:
      /dev/serial0              a serial device
      udpin:127.0.0.1:14540     listen for the autopilot, or for a router
      udpout:127.0.0.1:14550    send to a UDP server
      tcp:127.0.0.1:5760        connect to a TCP server
    """
    if not all(map(importlib.util.find_spec, ("pymavlink", "serial"))):
        raise InputError('the autopilot link is an extra: run pip install ".[mavlink]" in the project directory')
    from tracker.autopilot.bridge import Bridge
    from tracker.autopilot.cross_check import CrossCheck
    from tracker.autopilot.session import MavlinkSession
    from tracker.autopilot.transport import Transport
    from tracker.client import Subscriber
    from tracker.stream.autopilot_attitude import AttitudeSender
    from tracker.stream.gyro import GyroSender

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.filterwarnings("ignore", ".*allow_replay")  # the bridge names the flag instead
    keys = {name: options[name] for name in ("server_key", "secret_key")}
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        subscriber = Subscriber(options["endpoint"], options["max_age_s"], options["allow_replay"], **keys)
        stack.enter_context(subscriber)
        gyro = stack.enter_context(GyroSender(options["gyro"], **keys)) if options["gyro"] else None
        recorder = stack.enter_context(AttitudeSender(options["endpoint"]))
        transport = stack.enter_context(closing(Transport(connection, options["baud"])))
        session = MavlinkSession(transport, options["system_id"], options["component_id"])
        cross_check = CrossCheck(math.radians(options["warn_deg"]), options["warn_after_s"])
        bridge = Bridge(session, subscriber, cross_check, gyro, recorder, options["rate_hz"], options["max_age_s"])
        while True:
            bridge.run_iteration()
