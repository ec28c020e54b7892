"""The .provenance.json files of a dataset: what each sequence and each shared file was made from."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import StringConstraints

from viewsphere.dataset.tables import Entry
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import digest
from viewsphere.io.mesh_files import texture_fingerprint
from viewsphere.provenance import Sources

SOURCES = ".provenance.json"
Fingerprint = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{1,64}$")]
_UNITS_PER_MM = 1e4
"""A dataset's PLY files hold four decimals."""


class SequenceSources(Schema):
    """What one sequence was made from."""

    format_version: int = 1
    models: dict[str, Fingerprint] = {}
    """By object id, the shape to which its poses refer."""
    masks: Sources = {}
    """Under "poses", the ground truth from which BOP's labels and `depth_gt` were drawn."""


class DescriptionSources(Schema):
    """What one object's entry in models_info.json was made from."""

    made_from: Sources = {}
    """The "model", and the "symmetries" as stated or else the program that found them."""
    stated_by: tuple[str, ...] = ()
    """The scenes and objects whose recordings state the symmetries, as "test/1"."""
    superseded: Sources = {}
    """By scene or object: a statement of its recording that another has withdrawn or changed since."""
    written: tuple[str, ...] = ()
    """The fingerprint of the entry, then of the one that it replaced. Empty for an entry of the user's."""


class DatasetSources(Schema):
    """What the files that all sequences share were made from."""

    format_version: int = 1
    files: dict[str, tuple[str, ...]] = {}
    """For each shared file that we wrote, its fingerprint and the earlier one, which a kill can leave."""
    descriptions: dict[int, DescriptionSources] = {}


def sequence_sources(folder: Path) -> SequenceSources:
    """Reads a sequence's record. It is empty for one of the first release, or of another program."""
    path = folder / SOURCES
    return validate(SequenceSources, read_json(path), path) if path.exists() else SequenceSources()


def dataset_sources(root: Path) -> DatasetSources:
    path = root / SOURCES
    return validate(DatasetSources, read_json(path), path) if path.exists() else DatasetSources()


@lru_cache(64)
def shape_fingerprint(mesh: Mesh) -> str:
    """A hash of the triangles, which is the same in memory and in any PLY, with or without colours.

    A texture counts, since it can fix a pose that the shape leaves open.
    """
    texture = [texture_fingerprint(mesh.texture)] if mesh.texture else []
    return digest(np.rint(mesh.vertices * _UNITS_PER_MM).astype(np.int64)[mesh.faces], *texture)


def model_sources(meshes: Mapping[int, Mesh]) -> Sources:
    return {str(obj_id): shape_fingerprint(mesh) for obj_id, mesh in sorted(meshes.items())}


def mask_sources(truths: Mapping[int, list[Entry]]) -> Sources:
    rows = (
        np.array(
            [[number, each["obj_id"], *each["cam_R_m2c"], *each["cam_t_m2c"]] for each in entries], float
        )
        for number, entries in truths.items()
    )
    return {"poses": digest(*rows)}
