"""The models that all sequences of a dataset share, and models_info.json."""

from collections.abc import Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from viewsphere.dataset.layout import Layout
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import encode_ply, read_mesh

Models = Mapping[str, Mapping[int, Mesh]]
"""{"cad": {obj_id: mesh}, "reconst": {...}}"""

_SAME_VERTEX_MM = 1e-3
_encoded: WeakKeyDictionary[Mesh, bytes] = WeakKeyDictionary()


def changed_model_files(root: Path, layout: Layout, models: Models) -> dict[Path, bytes]:
    """What must be written for the dataset to hold `models`. A newer reconstruction replaces an older one.

    Another CAD model under a used id is refused: the poses of other sequences would silently go wrong.
    """
    files = {}
    for kind, meshes in models.items():
        for obj_id, mesh in meshes.items():
            if mesh not in _encoded:
                _encoded[mesh] = encode_ply(mesh)
            path = layout.model_file(root, kind, obj_id)
            if path.exists() and path.read_bytes() == _encoded[mesh]:
                continue
            if kind != "cad" or not path.exists():
                files[path] = _encoded[mesh]
            elif not _same_shape(read_mesh(path), mesh):
                raise InputError(
                    f"{path} is another model than the object {obj_id} being added. Give the new object an"
                    " id of its own; or, to replace the model, remove this file and build all its sequences."
                )
    return files


def _same_shape(a: Mesh, b: Mesh) -> bool:
    return a.faces.shape == b.faces.shape and np.allclose(
        a.vertices[a.faces], b.vertices[b.faces], 0, _SAME_VERTEX_MM
    )
