"""A wing leveller that disengages without a usable attitude:  python wing_leveller.py [ENDPOINT] [--allow-replay]

The control law and its failsafe are in tracker/leveller.py, which `horizon sitl` flies too. This program prints the
commands; replace `send_command` to drive servos. The receiver needs a timeout of its own, because this program can
crash too.
"""

import argparse
import signal
import time

from tracker.client import Subscriber
from tracker.leveller import MAX_AGE_S, Controls, Leveller

TIMEOUT_S = 0.05  # the longest interval between commands


def send_command(controls: Controls | None) -> None:
    """None returns control to the pilot or the autopilot."""
    text = "released" if controls is None else f"aileron {controls.aileron:+z.3f} elevator {controls.elevator:+z.3f}"
    print(text, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Hold the aircraft level by the horizon.")
    parser.add_argument("endpoint", nargs="?", default="tcp://127.0.0.1:5556")
    parser.add_argument("--allow-replay", action="store_true", help="accept a recording; never in flight")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    leveller = Leveller()
    try:
        with Subscriber(arguments.endpoint, MAX_AGE_S, arguments.allow_replay) as subscriber:
            while True:
                fix = subscriber.latest(TIMEOUT_S)
                send_command(leveller(fix, time.monotonic()))
    except KeyboardInterrupt:
        pass
    finally:
        send_command(None)


if __name__ == "__main__":
    main()
