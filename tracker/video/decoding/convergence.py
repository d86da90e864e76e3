"""A second decoder that shows whether a frame depends on data that never arrived."""

import contextlib
from typing import cast

import av
import numpy as np

from tracker.video.decoding.headers import FrameHeader

MARKER_LEVEL = 255  # FFmpeg fills a missing reference with 128
MAX_MEAN_DIFFERENCE = 0.5  # in levels; an encoder's intra refresh leaks a little across its boundary


class ConvergenceDetector:
    """Starts at the same packet as the main decoder, with other content in place of the missing references.

    Once both give the same image, intra refresh has replaced all of that content. No recovery point is needed.
    """

    def __init__(self, main_codec: av.VideoCodecContext, parameter_packet: av.Packet | None) -> None:
        self._codec = av.VideoCodecContext.create(main_codec.name, "r")
        self._codec.extradata, self._codec.flags2 = main_codec.extradata, main_codec.flags2
        self._codec.thread_count = 1
        self._frame_count = 0
        if parameter_packet:
            self._decode_packet(parameter_packet)

    def has_converged(
        self, packet: av.Packet, header: FrameHeader, main_frames: list[av.VideoFrame], missing_count: int
    ) -> bool:
        """The frames that can refer directly to a missing one are overwritten with MARKER_LEVEL."""
        frames = self._decode_packet(packet)
        if not frames or not main_frames:
            return False
        self._frame_count += 1
        if missing_count or self._frame_count <= header.max_reference_count:
            _get_luma(frames[0]).fill(MARKER_LEVEL)  # an output frame shares its memory with the decoder's reference
            if self._codec.name == "h264" and header.max_reference_count == 1:
                self._decode_packet(packet)  # again, from the marked frame, to keep the part that it refreshes
            return False
        luma, main_luma = _get_luma(frames[0]), _get_luma(main_frames[0])
        if luma.shape != main_luma.shape:
            return False
        return bool(np.abs(luma[::4, ::4].astype(np.int16) - main_luma[::4, ::4]).mean() < MAX_MEAN_DIFFERENCE)

    def _decode_packet(self, packet: av.Packet) -> list[av.VideoFrame]:
        with contextlib.suppress(av.FFmpegError):
            return cast(list[av.VideoFrame], self._codec.decode(packet))
        return []


def _get_luma(frame: av.VideoFrame) -> np.ndarray:
    plane = frame.planes[0]
    row_bytes = plane.width * -(-frame.format.components[0].bits // 8)
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, :row_bytes]
