"""Small valid meshes with textures or mixed polygons. Each lies in a folder of its own."""

import struct
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from viewsphere.drivers.mock.packaging import printed_box
from viewsphere.io.mesh_files import obj_files, ply_files

IMAGE = np.random.default_rng(0).integers(0, 255, (8, 12, 3), np.uint8)
BOX = printed_box(IMAGE)


def _glb():
    visual = trimesh.visual.TextureVisuals(uv=BOX.texture.uv.reshape(-1, 2), image=Image.fromarray(IMAGE))
    corners = BOX.vertices[BOX.faces].reshape(-1, 3) / 1000
    box = trimesh.Trimesh(corners, np.arange(36).reshape(-1, 3), visual=visual, process=False)
    return box.export(file_type="glb")


def _binary_pyramid():
    header = (
        "ply\nformat binary_little_endian 1.0\ncomment TextureFile obj_1.png\nelement vertex 5\n"
        "property float x\nproperty float y\nproperty float z\nelement face 5\n"
        "property list uchar int vertex_indices\nproperty list uchar float texcoord\nend_header\n"
    )
    body = struct.pack("<15f", 0, 0, 0, 40, 0, 0, 40, 30, 0, 0, 30, 0, 20, 15, 25)
    body += struct.pack("<B4iB8f", 4, 3, 2, 1, 0, 8, 0, 1, 1, 1, 1, 0, 0, 0)
    for side in range(4):
        body += struct.pack("<B3iB6f", 3, side, (side + 1) % 4, 4, 6, 0, 0, 2, 0, 1, 1)
    return header.encode() + body


def textured_forms():
    """The content of each file, by its path."""
    files = ply_files(Path("ply/obj_1.ply"), BOX) | obj_files(Path("obj/obj_1.obj"), BOX)
    pyramid = {"faces/obj_1.ply": _binary_pyramid(), "faces/obj_1.png": files[Path("ply/obj_1.png")]}
    return files | pyramid | {"glb/obj_1.glb": _glb()}
