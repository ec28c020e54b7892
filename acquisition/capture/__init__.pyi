from .controls import CaptureStoppedError as CaptureStoppedError
from .controls import Event as Event
from .controls import Request as Request
from .measuring import MeasuredFrame as MeasuredFrame
from .session import Session as Session
from .session import capture as capture
from .station import Station as Station
