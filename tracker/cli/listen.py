"""`horizon listen`"""

import logging
import math
from pathlib import Path

import click

from tracker.cli.options import client_options
from tracker.cli.ranges import FloatRange
from tracker.config import DEFAULT_ENDPOINT
from tracker.fix import Fix, format_lens_warning

log = logging.getLogger(__name__)

SILENCE_TIMEOUT_S = 2.0
PROPAGATION_NAMES = {"gyro": "the gyro", "motion": "image motion", None: "the last rates"}


@click.command(short_help="Print the fixes from a running service.")
@click.argument("endpoint", default=DEFAULT_ENDPOINT)
@click.option("--json", "as_json", is_flag=True, help="One JSON object per line, in radians, with the wire's keys.")
@click.option("--count", type=click.IntRange(min=1), help="Stop after this many fixes.")
@click.option("--max-age-s", type=FloatRange(min=0, min_open=True), default=0.2, help="Drop older fixes.")
@client_options
def listen(
    endpoint: str, as_json: bool, count: int | None, max_age_s: float, server_key: Path | None, secret_key: Path | None
) -> None:
    """Print the fixes from a running service, live and replayed ones alike.

    ENDPOINT is the service's --bind, by default tcp://127.0.0.1:5556.
    """
    import msgspec

    from tracker.client import Subscriber
    from tracker.stream.wire import encode_fix

    printed_count, timed_out, lens_hint_shown = 0, False, False
    with Subscriber(endpoint, max_age_s, allow_replay=True, server_key=server_key, secret_key=secret_key) as subscriber:
        while printed_count != count:
            stale_count = subscriber.stale_count
            fix = subscriber.latest(SILENCE_TIMEOUT_S)
            if fix and subscriber.envelope:
                fields = msgspec.structs.asdict(subscriber.envelope) | encode_fix(fix) | {"age_s": fix.age_s}
                click.echo(msgspec.json.encode(fields) if as_json else f"{fields['source']:6} {format_fix(fix)}")
                printed_count += 1
                if fix.suggested_hfov and not lens_hint_shown:
                    log.warning("%s", format_lens_warning(fix.suggested_hfov))
                    lens_hint_shown = True
                elif fix.valid and fix.pitch is None and not lens_hint_shown:
                    log.info("there is no pitch without the lens: start the service with --hfov DEG or --camera FILE")
                    lens_hint_shown = True
            elif not timed_out:
                hint = (
                    "its fixes are older than --max-age-s"
                    if subscriber.stale_count > stale_count
                    else "is the service running?"
                )
                log.warning("no fresh fix from %s: %s", endpoint, hint)
            timed_out = fix is None


def format_fix(fix: Fix) -> str:
    parts = [
        f"{fix.status:10} roll {format_angle(fix.roll, fix.roll_sigma)}",
        f"pitch {format_angle(fix.pitch, fix.pitch_sigma)}",
        f"confidence {fix.confidence:.2f}",
        f"age {1000 * (fix.age_s or 0):3.0f} ms",
    ]
    if fix.gyro_bias:
        parts.append(f"gyro bias {' '.join(f'{math.degrees(bias):+.1f}' for bias in fix.gyro_bias)} °/s")
    if fix.status == "coasting":
        parts.append(f"on {PROPAGATION_NAMES[fix.propagation]}")
    return "  ".join([*parts, fix.reason or ""]).rstrip()


def format_angle(angle: float | None, sigma: float | None) -> str:
    return f"{'-':^14}" if angle is None else f"{math.degrees(angle):+6.1f}° ±{math.degrees(sigma or 0):4.1f}°"
