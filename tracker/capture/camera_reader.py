"""The pixels of a V4L2 camera's frames, without OpenCV's conversion to BGR where the format allows."""

import struct

import av
import cv2
import numpy as np

from mlda_engine.errors import InputError
from tracker.video.conversion import wrap_yuv_frame
from tracker.yuv import FOURCC_FORMATS, Pixels, YuvImage

JPEG_FOURCCS = ("MJPG", "JPEG")


class CameraReader:
    def __init__(self, camera: cv2.VideoCapture) -> None:
        """`camera` must have its format and size already."""
        self._camera = camera
        self._fourcc = struct.pack("<I", int(camera.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).decode("latin-1")
        self._size = int(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
        self._is_raw = self._fourcc in (*FOURCC_FORMATS, *JPEG_FOURCCS) and camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self._jpeg_decoder = av.VideoCodecContext.create("mjpeg", "r")
        self._jpeg_decoder.thread_count = 1

    def retrieve_frame(self) -> Pixels | None:
        """The frame that was grabbed last, or None if it cannot be read."""
        is_retrieved, data = self._camera.retrieve()
        if not is_retrieved:
            return None
        if data.shape[2:] == (3,):
            return data
        if not self._is_raw:
            return cv2.cvtColor(data, cv2.COLOR_GRAY2BGR)
        return self._decode_jpeg(data) if self._fourcc in JPEG_FOURCCS else self._wrap_yuv(data)

    def _decode_jpeg(self, data: np.ndarray) -> Pixels | None:
        try:
            frames = self._jpeg_decoder.decode(av.Packet(data.tobytes()))
        except av.FFmpegError:
            return None
        return (wrap_yuv_frame(frames[0]) or frames[0].to_ndarray(format="bgr24")) if frames else None

    def _wrap_yuv(self, data: np.ndarray) -> YuvImage | None:
        """BT.601 in limited range, as OpenCV's conversion assumes."""
        try:
            return YuvImage(data.data, self._fourcc, *self._size)
        except InputError:  # padded rows, whose stride only OpenCV knows
            self._is_raw = not self._camera.set(cv2.CAP_PROP_CONVERT_RGB, 1)
            return None
