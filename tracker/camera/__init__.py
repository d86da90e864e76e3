"""Lens models, lens files and the camera's mount. Optical axes: x right, y down, z forward."""

from tracker.camera.camera import Camera
from tracker.camera.lens import Lens
from tracker.camera.mount import Mount

__all__ = ["Camera", "Lens", "Mount"]
