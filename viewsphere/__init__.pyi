from .dataset.views import Instance as Instance
from .dataset.views import PosedView as PosedView
from .errors import ViewsphereError as ViewsphereError
from .geometry.camera import CameraModel as CameraModel
from .geometry.mesh import Mesh as Mesh
from .geometry.mesh_files import read_mesh as read_mesh
from .geometry.render import render as render
