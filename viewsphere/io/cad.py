"""A folder of CAD files as engineers keep it, turned into models: millimetres, centred, facing outwards."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import RootModel

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import UNDER_PIPX, InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.io.documents import read_json, read_yaml, validate
from viewsphere.io.files import list_files, read_bytes
from viewsphere.io.mesh_files import MESH_SUFFIXES, MM_PER_UNIT, read_mesh
from viewsphere.symmetry.detection import Symmetries

STEP_SUFFIXES = (".step", ".stp")
PLAUSIBLE_DIAMETER_MM = (15.0, 2000.0)
"""A part for a turntable is of this size. A model that is not may be in another unit."""
MOST_OTHER_MODELS = 50
"""At most so many models that nobody asked for are read, which bounds the time in a large folder."""
_SMALLEST_MM = 1.0
"""No model is smaller, even in a unit that the user states."""
_LARGEST_IN_METRES = 0.6
"""A smaller number is likely metres, since 0.6 inches is the smallest plausible diameter."""
_STEP_CHORD_MM, _STEP_ANGLE_RAD = 0.02, 0.2
"""These are OpenCASCADE's linear and angular deflections for tessellating a STEP file."""
_ALREADY_CENTRED_MM = 0.01
"""A model this near to its centre is not moved, so that its coordinates stay as published."""


@dataclass(frozen=True, eq=False)
class CadModel:
    """A model in millimetres, centred on its bounding box, with the file that it came from."""

    mesh: Mesh
    T_model_cad: Array
    """The 4×4 transform from the file's own frame, in millimetres, to the centred one."""
    source: Path
    symmetries: Symmetries | None = None
    """The symmetries that the user states, in the centred frame."""


def read_models(folder: Path, obj_ids: Iterable[int], unit: str | None = None) -> dict[int, CadModel]:
    """The models of these objects, with the symmetries that the folder states."""
    files = list_files(folder, MESH_SUFFIXES + STEP_SUFFIXES)
    stated = _stated_symmetries(folder)
    paths = {obj_id: _file_of(obj_id, files, folder) for obj_id in sorted(set(obj_ids))}
    meshes = {obj_id: _read_solid(path) for obj_id, path in paths.items()}
    beside_millimetres = any("mm" in _plausible_units(mesh.diameter) for mesh in meshes.values())
    models = {}
    for obj_id, mesh in meshes.items():
        model = _centred(mesh, paths[obj_id], unit, beside_millimetres)
        symmetries = stated[obj_id].transformed(model.T_model_cad) if obj_id in stated else None
        models[obj_id] = replace(model, symmetries=symmetries)
    return models


def read_other_models(folder: Path, obj_ids: Iterable[int], unit: str | None = None) -> dict[int, CadModel]:
    """The folder's models of objects other than these. Nobody asked for them, so faulty ones are left out."""
    numbers = {_object_number(path) for path in list_files(folder, MESH_SUFFIXES + STEP_SUFFIXES)}
    models: dict[int, CadModel] = {}
    for obj_id in sorted(number for number in numbers - set(obj_ids) if number is not None)[
        :MOST_OTHER_MODELS
    ]:
        with suppress(InputError):
            models |= read_models(folder, [obj_id], unit)
    return models


def read_model(path: Path, unit: str | None = None) -> CadModel:
    """Reads and centres a model. Without `unit`, it is in millimetres if that makes its size plausible."""
    return _centred(_read_solid(path), path, unit, beside_millimetres=False)


def _read_solid(path: Path) -> Mesh:
    suffix = path.suffix.lower()
    mesh = _tidied(_read_step(path) if suffix in STEP_SUFFIXES else read_mesh(path), weld=suffix != ".ply")
    if len(mesh.vertices) < 4 or not 0 < mesh.face_areas.sum() < 1e30:
        raise InputError(f"{path}: the mesh encloses nothing.")
    return mesh


def _centred(mesh: Mesh, path: Path, unit: str | None, beside_millimetres: bool) -> CadModel:
    if unit is not None and unit not in MM_PER_UNIT:
        raise InputError(f"'{unit}' is not a unit of length. Use {', '.join(MM_PER_UNIT)}.")
    if path.suffix.lower() not in STEP_SUFFIXES:  # STEP states its own unit
        scale = MM_PER_UNIT[_unit_of(path, mesh.diameter, unit, beside_millimetres)]
        mesh = replace(mesh, vertices=mesh.vertices * scale)
    centre = mesh.bounds.mean(0)
    T_model_cad = rigid(None, -centre) if np.abs(centre).max() > _ALREADY_CENTRED_MM else np.eye(4)
    return CadModel(mesh.transformed(T_model_cad), T_model_cad, path)


def _object_number(path: Path) -> int | None:
    """The number after "obj", else the one that starts the name, else the only one in it."""
    for pattern in (r"(?:.*[\W_])?obj(?:ect)?[\W_]?([0-9]+).*", r"([0-9]+).*", r"\D*([0-9]+)\D*"):
        if match := re.fullmatch(pattern, path.stem, re.IGNORECASE):
            return int(match[1])
    return None


def _file_of(obj_id: int, files: list[Path], folder: Path) -> Path:
    matches = [path for path in files if _object_number(path) == obj_id]
    if not matches:
        raise InputError(
            f"{folder} has no model of object {obj_id}. Name its file obj_{obj_id:02d}.ply"
            " (or .stl, .obj, .glb, .step)."
        )
    if len(matches) > 1:
        raise InputError(
            f"{folder}: {matches[0].name} and {matches[1].name} both name object {obj_id}. Keep one."
        )
    return matches[0]


def _plausible_units(diameter: float, smallest: float = PLAUSIBLE_DIAMETER_MM[0]) -> list[str]:
    return [name for name, mm in MM_PER_UNIT.items() if smallest <= diameter * mm <= PLAUSIBLE_DIAMETER_MM[1]]


def _unit_of(path: Path, diameter: float, stated: str | None, beside_millimetres: bool) -> str:
    """Returns the unit of a file's coordinates, or raises InputError if its size leaves that in doubt.

    A folder may mix metres and millimetres, since no size is plausible in both.
    """
    plausible, possible = _plausible_units(diameter), _plausible_units(diameter, _SMALLEST_MM)
    if path.suffix.lower() == ".glb" and "m" in possible and stated not in plausible:
        return "m"  # as glTF prescribes, though not every exporter obeys
    if stated in possible:
        return str(stated)
    if stated in (None, "m") and "mm" in plausible:
        return "mm"
    if stated in (None, "mm") and plausible == ["m"] and beside_millimetres:
        return "m"
    smallest, largest = PLAUSIBLE_DIAMETER_MM
    if stated is None and diameter < smallest:
        guesses = [f"--unit {name} makes it {diameter * MM_PER_UNIT[name]:.0f} mm" for name in plausible]
        likely = "metres" if diameter < _LARGEST_IN_METRES else "inches"
        raise InputError(
            f"{path}: the model is {diameter:.3g} across, so it seems to be in {likely}, not millimetres."
            f" Give its unit: {'; '.join([*guesses, '--unit mm keeps it'])}."
        )
    raise InputError(
        f"{path}: the model would be {diameter * MM_PER_UNIT[stated or 'mm']:.4g} mm across; the limits are"
        f" {_SMALLEST_MM:.0f} and {largest:.0f} mm. Check --unit, or export it in millimetres."
    )


def _tidied(mesh: Mesh, weld: bool) -> Mesh:
    """Removes stray vertices, which would shift the bounding box, and winds the faces outwards."""
    import trimesh

    solid = trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=mesh.colours, process=False)
    with np.errstate(all="ignore"):
        if weld or len(mesh.vertices) > len(mesh.faces):
            solid.merge_vertices()
        solid.remove_unreferenced_vertices()
        as_stored = solid.faces.copy()
        if not solid.is_winding_consistent:
            trimesh.repair.fix_winding(solid)
        corners = solid.triangles - solid.vertices.mean(0)
        faces = solid.faces[:, ::-1] if np.linalg.det(corners).sum() < 0 else solid.faces
    colours = None if mesh.colours is None else np.array(solid.visual.vertex_colors[:, :3])  # type: ignore[union-attr]
    if (texture := mesh.texture) is not None:
        is_reversed = (faces != as_stored).any(1)
        texture = replace(texture, uv=np.where(is_reversed[:, None, None], texture.uv[:, ::-1], texture.uv))
    return Mesh(solid.vertices, faces, colours, texture)


def _read_step(path: Path) -> Mesh:
    import trimesh

    try:
        import cascadio
    except ImportError as error:
        raise InputError(
            f"{path}: reading STEP needs an extra. Run `pip install cascadio`. {UNDER_PIPX}"
        ) from error
    data = read_bytes(path, limits.MAX_MESH_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        glb = cascadio.load(data, file_type="step", tol_linear=_STEP_CHORD_MM, tol_angular=_STEP_ANGLE_RAD)
        loaded = trimesh.load_mesh(io.BytesIO(glb), file_type="glb")
        mesh = Mesh(loaded.vertices * MM_PER_UNIT["m"], loaded.faces)
    except Exception as error:  # OpenCASCADE raises whatever it runs into
        raise InputError(f"{path}: the STEP file is corrupt, cut short or holds no solid.") from error
    if not 0 < len(mesh.faces) <= limits.MAX_MESH_FACES:
        raise InputError(f"{path}: the STEP file gives {len(mesh.faces):,} triangles.")
    return mesh


def _stated_symmetries(folder: Path) -> dict[int, Symmetries]:
    """Reads symmetries from BOP's models_info.json, and over those from symmetries.yml."""
    stated = {}
    if (file := folder / "models_info.json").exists():
        for obj_id, entry in validate(RootModel[dict[int, dict]], read_json(file), file).root.items():
            keys = {key: value for key, value in entry.items() if key in Symmetries.model_fields}
            stated[obj_id] = validate(Symmetries, keys, f"{file}, object {obj_id}")
    for file in list_files(folder, (".yml", ".yaml")):
        if file.stem.casefold() == "symmetries":
            entries = validate(RootModel[dict[int, Symmetries | None]], read_yaml(file) or {}, file).root
            stated |= {obj_id: entry or Symmetries() for obj_id, entry in entries.items()}
    return stated
