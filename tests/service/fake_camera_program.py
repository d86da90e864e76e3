"""A fake rpicam-vid and gst-launch-1.0: it logs a command_line, and writes the clock scene as raw YUV 4:2:0."""

import os
import re
import sys
import time

import cv2

from tests.service import clock_scene

command_line = " ".join(sys.argv[1:])
size = tuple(int(re.search(rf"{side}[ =](\d+)", command_line)[1]) for side in ("width", "height"))
gstreamer = "fdsink fd=3" in command_line
print("camera log command_line", file=sys.stdout if gstreamer else sys.stderr, flush=True)
with os.fdopen(3 if gstreamer else 1, "wb") as output:
    while True:
        output.write(
            cv2.cvtColor(
                clock_scene.render_scene(clock_scene.get_roll_deg_at(time.monotonic()), size), cv2.COLOR_BGR2YUV_I420
            )
        )
        output.flush()
        time.sleep(-time.monotonic() % (1 / 30))
