"""A real-time horizon tracker: frames in, roll and pitch out."""

from typing import TYPE_CHECKING

from mlda_engine.errors import InputError
from mlda_engine.lazy import lazy_exports
from tracker.fix import Fix

if TYPE_CHECKING:
    from tracker.camera import Camera, Mount
    from tracker.horizon.tracker import HorizonTracker

__all__ = ["Camera", "Fix", "HorizonTracker", "InputError", "Mount"]
__getattr__ = lazy_exports(__name__, {"Camera": "camera", "Mount": "camera", "HorizonTracker": "horizon.tracker"})
