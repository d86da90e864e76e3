"""The camera and the mount that settings describe."""

import msgspec

from tracker.camera.camera import Camera
from tracker.camera.mount import Mount
from tracker.config import Settings


def create_camera(settings: Settings) -> Camera | None:
    camera = settings.camera
    if camera.file:
        return Camera.from_file(camera.file)
    return Camera.from_fov(camera.hfov_deg, lens=camera.lens) if camera.hfov_deg else None


def create_mount(settings: Settings) -> Mount:
    return Mount(**msgspec.structs.asdict(settings.mount))
