"""Video files that ordinary players open."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import av
import numpy as np

TIME_BASE = Fraction(1, 90_000)


class AddFrame(Protocol):
    def __call__(self, image: np.ndarray, time_s: float) -> None: ...


@contextmanager
def open_video_writer(
    path: Path, size: tuple[int, int], fps: float, crf: int = 23, preset: str = "veryfast"
) -> Iterator[AddFrame]:
    """Write BGR frames as H.264 at their own times. A lower `crf` gives higher quality and a larger file."""
    with av.open(f"file:{path}", "w") as container:
        options = {"crf": str(crf), "preset": preset}
        stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001), options=options)
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)  # 4:2:0 needs even sides
        codec.pix_fmt, codec.time_base = "yuv420p", TIME_BASE

        def add_frame(image: np.ndarray, time_s: float) -> None:
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = round(time_s / TIME_BASE), TIME_BASE
            container.mux(stream.encode(frame))

        yield add_frame
        container.mux(stream.encode())
