from .camera import Camera as Camera
from .camera import Mount as Mount
from .config import InputError as InputError
from .fix import Fix as Fix
from .horizon.tracker import HorizonTracker as HorizonTracker
from .yuv import YuvImage as YuvImage
