"""`horizon run`"""

from pathlib import Path
from typing import Any

import click

from tracker.cli.options import setting_option, tracker_options
from tracker.config import DEFAULT_ENDPOINT


@click.command("run", short_help="Track a camera or video, and publish roll and pitch.")
@click.argument("source", required=False)
@tracker_options
@setting_option("--bind", "stream.bind", metavar="ENDPOINT", help=f"Where to publish.  [default: {DEFAULT_ENDPOINT}]")
@setting_option("--gyro", "stream.gyro", metavar="ENDPOINT", help="Where to listen for gyro rates.  [default: nowhere]")
@setting_option("--loop", "capture.loop", is_flag=True, help="Play a file or directory repeatedly.")
@setting_option(
    "--record", "record.folder", metavar="DIR", help="Record frames, fixes and gyro rates to a new file here."
)
def run_service(source: str | None, config: Path | None, overrides: dict[str, Any]) -> None:
    """Track the horizon in SOURCE and publish roll and pitch over ZeroMQ.

    \b
    SOURCE, which may be left to the --config file, is one of:
      0, /dev/video0            a V4L2 camera
      rtsp://..., udp://...     a network stream
      "exec:rpicam-vid ..."     a program that writes video to its output
      -, or a named pipe        video from another program
      flight.mp4, images/       a file, directory or recording, in real time
    """
    from tracker.config import load_settings
    from tracker.service.daemon import serve
    from tracker.video.source import is_recording, parse_source

    overrides = overrides | {"source": source}
    settings = load_settings(config, overrides)
    kind, target = parse_source(settings.source)
    if kind != "file" or not is_recording(Path(target)):
        return serve(settings)
    from tracker.video.files import read_video

    with read_video(target) as recording:  # open throughout, since it holds the lens, mask and model files
        return serve(load_settings(config, overrides, base=recording.settings))
