from .protocols import Camera as Camera
from .protocols import Frame as Frame
from .protocols import Turntable as Turntable
