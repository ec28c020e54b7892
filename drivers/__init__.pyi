from .errors import DeviceError as DeviceError
from .errors import PositionLostError as PositionLostError
from .protocols import Camera as Camera
from .protocols import CameraInfo as CameraInfo
from .protocols import Context as Context
from .protocols import Frame as Frame
from .protocols import TableInfo as TableInfo
from .protocols import Turntable as Turntable
