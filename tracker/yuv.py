"""YUV frames as cameras and decoders store them, which the tracker samples without a conversion or a copy."""

import functools
import itertools
import threading
from collections.abc import Buffer, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mlda_engine.errors import InputError
from mlda_engine.validation import validate_image_size


class PixelFormat(NamedTuple):
    chroma_shifts: tuple[int, int]  # log2 of the horizontal and the vertical subsampling
    channels: tuple[tuple[int, int, int], ...]  # for Y, U and V: plane index, byte offset, bytes between samples


_PLANAR = (0, 0, 1), (1, 0, 1), (2, 0, 1)
PIXEL_FORMATS = {  # by FFmpeg's names
    "yuv420p": PixelFormat((1, 1), _PLANAR),
    "yuv422p": PixelFormat((1, 0), _PLANAR),
    "yuv444p": PixelFormat((0, 0), _PLANAR),
    "nv12": PixelFormat((1, 1), ((0, 0, 1), (1, 0, 2), (1, 1, 2))),
    "nv21": PixelFormat((1, 1), ((0, 0, 1), (1, 1, 2), (1, 0, 2))),
    "yuyv422": PixelFormat((1, 0), ((0, 0, 2), (0, 1, 4), (0, 3, 4))),
    "uyvy422": PixelFormat((1, 0), ((0, 1, 2), (0, 0, 4), (0, 2, 4))),
}
FOURCC_FORMATS = {
    "I420": "yuv420p",
    "YU12": "yuv420p",
    "NV12": "nv12",
    "NV21": "nv21",
    "YUYV": "yuyv422",
    "YUY2": "yuyv422",
    "UYVY": "uyvy422",
}
LUMA_WEIGHTS = {"bt601": (0.114, 0.299), "bt709": (0.0722, 0.2126)}  # of blue and red

_thread_state = threading.local()


class YuvLayout(NamedTuple):
    """All of a YuvImage but its bytes."""

    pixel_format: str
    width: int
    height: int
    strides: tuple[int, ...]  # bytes from one row to the next, in each plane
    matrix: str
    full_range: bool

    @property
    def plane_sizes(self) -> list[int]:
        shapes = _get_plane_shapes(self.pixel_format, self.width, self.height)
        return [row_count * stride for (row_count, _), stride in zip(shapes, self.strides, strict=True)]


class YuvImage:
    """A view of an 8-bit YUV frame, which `HorizonTracker` takes in place of a BGR array.

    data: one buffer or uint8 array with the planes in order, or a list with one for each plane.
    pixel_format: "I420", "NV12", "YUYV", or another name in PIXEL_FORMATS or FOURCC_FORMATS.
    stride: the bytes from one row to the next if rows are padded: of the first plane, or a list for every plane.
    matrix: "bt601" or "bt709".
    full_range: whether luma spans 0 to 255, not 16 to 235.
    """

    def __init__(
        self,
        data: Buffer | Sequence[Buffer],
        pixel_format: str,
        width: int,
        height: int,
        *,
        stride: int | Sequence[int] | None = None,
        matrix: str = "bt601",
        full_range: bool = False,
    ) -> None:
        stride = tuple(stride) if isinstance(stride, Sequence) else stride
        self.layout, sizes = _build_layout(pixel_format, width, height, stride, matrix, full_range)
        if isinstance(data, Buffer):
            if (flat := _to_byte_array(data)).size != sum(sizes):
                raise InputError(f"a {width}x{height} {pixel_format} frame has {sum(sizes)} bytes, not {flat.size}")
            self.planes = [flat[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]
        else:
            planes = [_to_byte_array(plane) for plane in data]
            if len(planes) != len(sizes) or any(plane.size < size for plane, size in zip(planes, sizes, strict=True)):
                actual = [plane.size for plane in planes]
                raise InputError(f"a {width}x{height} {pixel_format} frame has planes of {sizes} bytes, not {actual}")
            self.planes = [plane[:size] for plane, size in zip(planes, sizes, strict=True)]

    @classmethod
    def from_layout(cls, data: Buffer | Sequence[Buffer], layout: Sequence[Any]) -> Self:
        """`layout` is a YuvLayout, or its fields as they come out of msgpack."""
        pixel_format, width, height, strides, matrix, full_range = layout
        return cls(data, pixel_format, width, height, stride=strides, matrix=matrix, full_range=full_range)

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the BGR image."""
        return self.layout.height, self.layout.width, 3

    @functools.cached_property
    def channels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat read-only views that start at the first sample of Y, of U and of V."""
        y, u, v = (self.planes[plane][offset:] for plane, offset, _ in PIXEL_FORMATS[self.layout.pixel_format].channels)
        return y, u, v

    def get_luma(self) -> np.ndarray:
        """A read-only (height, width) view of Y."""
        _, offset, step = PIXEL_FORMATS[self.layout.pixel_format].channels[0]
        return np.ndarray(self.shape[:2], np.uint8, self.planes[0], offset, (self.layout.strides[0], step))

    def to_bgr(self) -> np.ndarray:
        """Convert the whole frame, as its buffer is now."""
        return _convert_to_bgr(self)


type Pixels = np.ndarray | YuvImage  # an array is BGR or grey


def to_array(pixels: Pixels) -> np.ndarray:
    return pixels.to_bgr() if isinstance(pixels, YuvImage) else pixels


def get_brightness(pixels: Pixels) -> np.ndarray:
    """A (height, width) view of luma, or of a BGR image's green."""
    return pixels.get_luma() if isinstance(pixels, YuvImage) else pixels[..., 1]


def create_layout(pixel_format: str, width: int, height: int, stride: int | None, full_range: bool) -> YuvLayout:
    """The layout of BT.601 frames that are yet to be read."""
    return _build_layout(pixel_format, width, height, stride, "bt601", full_range)[0]


def compute_colour_matrix(matrix: str, full_range: bool) -> np.ndarray:
    """(4, 3), such that (Y, U, V, 1) times it is (B, G, R)."""
    blue, red = LUMA_WEIGHTS[matrix]
    to_luma = np.array([blue, 1 - blue - red, red])
    to_yuv = np.array([to_luma, ((1, 0, 0) - to_luma) / (2 - 2 * blue), ((0, 0, 1) - to_luma) / (2 - 2 * red)])
    gains, origin = ((255, 255, 255), (0, 128, 128)) if full_range else ((219, 224, 224), (16, 128, 128))
    to_bgr = np.linalg.inv(to_yuv.T * gains / 255)
    return np.vstack([to_bgr, -np.array(origin) @ to_bgr])


@functools.lru_cache(16)
def _build_layout(
    name: str, width: int, height: int, stride: int | tuple[int, ...] | None, matrix: str, full_range: bool
) -> tuple[YuvLayout, list[int]]:
    """Validate the arguments of YuvImage. Returns the layout and its `plane_sizes`."""
    if (pixel_format := FOURCC_FORMATS.get(name.upper(), name)) not in PIXEL_FORMATS:
        raise InputError(f"pixel_format must be one of {', '.join([*FOURCC_FORMATS, *PIXEL_FORMATS])}, not {name!r}")
    if matrix not in LUMA_WEIGHTS:
        raise InputError(f"matrix must be {' or '.join(LUMA_WEIGHTS)}, not {matrix!r}")
    validate_image_size(width, height)
    row_bytes = [count for _, count in _get_plane_shapes(pixel_format, width, height)]
    if not isinstance(stride, tuple):
        stride = tuple(count if stride is None else stride * count // row_bytes[0] for count in row_bytes)
    is_too_short = len(stride) != len(row_bytes) or np.less(stride, row_bytes).any()
    if is_too_short or len(set(stride[1:])) > 1 or max(stride) * height >= 1 << 31:  # kernels use 32-bit offsets
        raise InputError(
            f"stride must be at least {row_bytes} bytes, equal for U and V and under 2 GB in all: {stride}"
        )
    layout = YuvLayout(pixel_format, int(width), int(height), tuple(map(int, stride)), matrix, bool(full_range))
    return layout, layout.plane_sizes


def _get_plane_shapes(pixel_format: str, width: int, height: int) -> list[tuple[int, int]]:
    """(rows, bytes in a row) of each plane, without padding."""
    (shift_x, shift_y), channels = PIXEL_FORMATS[pixel_format]
    chroma_shapes = {plane: (-(-height >> shift_y), -(-width >> shift_x) * step) for plane, _, step in channels[1:]}
    return list(({0: (height, width)} | chroma_shapes).values())


def _to_byte_array(data: Buffer) -> np.ndarray:
    if isinstance(data, np.ndarray):
        if data.dtype != np.uint8:
            raise InputError(f"a YUV frame must be uint8, not {data.dtype}")
        data = np.ascontiguousarray(data)
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


def _convert_to_bgr(image: YuvImage) -> np.ndarray:
    import av  # here, so that the tracker alone never loads FFmpeg
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

    layout = image.layout
    frame = av.VideoFrame(layout.width, layout.height, layout.pixel_format)
    shapes = _get_plane_shapes(layout.pixel_format, layout.width, layout.height)
    for source, plane, (row_count, row_bytes) in zip(image.planes, frame.planes, shapes, strict=True):
        destination = np.frombuffer(plane, np.uint8).reshape(row_count, -1)
        destination[:, :row_bytes] = source.reshape(row_count, -1)[:, :row_bytes]
    if not hasattr(_thread_state, "reformatter"):  # it keeps tables that are slow to build
        _thread_state.reformatter = VideoReformatter()
    converted = _thread_state.reformatter.reformat(
        frame,
        format="bgr24",
        src_colorspace=Colorspace.ITU709 if layout.matrix == "bt709" else Colorspace.ITU601,
        src_color_range=ColorRange.JPEG if layout.full_range else ColorRange.MPEG,
        threads=1,
    )
    return np.ascontiguousarray(converted.to_ndarray())
