"""The tracker that settings describe."""

import msgspec

from tracker.camera.settings import create_camera, create_mount
from tracker.config import Settings
from tracker.horizon.tracker import HorizonTracker


def create_tracker(settings: Settings) -> HorizonTracker:
    options = msgspec.structs.asdict(settings.tracker)
    return HorizonTracker(create_camera(settings), mount=create_mount(settings), **options)
