"""Raw video, which has no header: the settings describe it, and its content is checked against them."""

import av
import numpy as np

from mlda_engine.errors import InputError
from tracker.config import CaptureSettings

DEFAULT_PIXEL_FORMAT = "yuv420p"
ROW_ALIGNMENTS = (16, 32, 64, 128, 256)  # bytes or pixels, as cameras and GPUs pad their rows
SAMPLE_COUNT = 20_000
DECISIVE_RATIO = 1.5  # between the mean differences of two strides
MAX_CHECKED_FRAMES = 300


def get_raw_options(capture: CaptureSettings) -> dict[str, str]:
    options = {
        "video_size": f"{capture.width}x{capture.height}",
        "pixel_format": capture.pixel_format or DEFAULT_PIXEL_FORMAT,
        "framerate": str(capture.fps or 30),
    }
    if capture.stride:
        row_bytes = _get_row_bytes(capture)
        if capture.stride < row_bytes[0]:
            raise InputError(f"capture.stride = {capture.stride} is less than a row of {row_bytes[0]} bytes")
        options["stride"] = ",".join(str(capture.stride * count // row_bytes[0]) for count in row_bytes)
    return options


class StrideValidator:
    """Vertical neighbours are similar, so bytes one true stride apart differ the least."""

    def __init__(self, capture: CaptureSettings) -> None:
        self._row_bytes, self._height = _get_row_bytes(capture)[0], capture.height or 0
        pixel_bytes = max(self._row_bytes // (capture.width or 1), 1)
        alignments = {alignment * unit for alignment in ROW_ALIGNMENTS for unit in (1, pixel_bytes)}
        self._padded_strides = {-(-self._row_bytes // size) * size for size in alignments} - {self._row_bytes}
        is_declared = capture.stride or "stride" in capture.options
        self._remaining_count = MAX_CHECKED_FRAMES if self._padded_strides and not is_declared else 0

    def validate_frame(self, data: memoryview) -> None:
        """Raises InputError if the rows are padded. A blank frame decides nothing, so the next one is checked."""
        if not self._remaining_count:
            return
        self._remaining_count -= 1
        plane = np.frombuffer(data, np.uint8, self._row_bytes * self._height)
        offsets = np.linspace(0, max(plane.size - max(self._padded_strides) - 1, 0), SAMPLE_COUNT).astype(int)

        def get_difference(stride: int) -> float:
            return 1 + np.abs(plane.take(offsets + stride, mode="clip").astype(int) - plane[offsets]).mean()

        stride = min(self._padded_strides, key=get_difference)
        ratio = get_difference(self._row_bytes) / get_difference(stride)
        if ratio > DECISIVE_RATIO:
            raise InputError(f"raw rows are padded from {self._row_bytes} bytes: set capture.stride = {stride}")
        if ratio < 1 / DECISIVE_RATIO:
            self._remaining_count = 0


def _get_row_bytes(capture: CaptureSettings) -> list[int]:
    """Of each plane, without padding."""
    try:
        pixel_format = av.VideoFormat(capture.pixel_format or DEFAULT_PIXEL_FORMAT, capture.width or 0, 2)
    except ValueError:
        raise InputError(f"capture.pixel_format: FFmpeg has no format {capture.pixel_format!r}") from None
    if not pixel_format.is_planar:
        return [pixel_format.width * pixel_format.padded_bits_per_pixel // 8]
    row_bytes = [0] * (1 + max(component.plane for component in pixel_format.components))
    for component in pixel_format.components:
        row_bytes[component.plane] += component.width * -(-component.bits // 8)
    return row_bytes
