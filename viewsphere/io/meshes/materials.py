"""Finding the files that a mesh refers to, and packing its materials into one texture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.texture import Texture
from viewsphere.io.images import ImageFile

MAX_MATERIALS = 256
MAX_TEXTURE_SIDE = 8192
"""Graphics cards commonly take no longer side. A larger image or atlas is reduced to it."""
PLAIN_GREY = (204, 204, 204)
"""The colour of faces without a material, which is the default of MTL files."""
_MAX_REPEATS = 256
"""An image may repeat so many times across one triangle."""
_PADDING_PX = 4
"""Each material's part of an atlas continues this far, so that filtering does not mix in its neighbour."""
_ROUNDING = 1e-3
"""Coordinates that leave the image by less than this do not make it repeat."""
_IMAGE_FOLDER = "textures"
"""Exporters often put the images into a folder of this name."""


@dataclass(frozen=True)
class Material:
    """What covers some of a mesh's faces: an image, or else one colour."""

    image: ImageFile | None = None
    colour: tuple[float, ...] = PLAIN_GREY
    """The RGB from 0 to 255 of faces without an image or without texture coordinates."""
    tint: tuple[float, ...] = (1, 1, 1)
    """The factors by which the image's channels are multiplied."""
    border: int = cv2.BORDER_WRAP
    """What lies outside the image, as one of OpenCV's border modes."""

    def pixels(self) -> Array:
        """Decodes and tints the image."""
        assert self.image is not None
        rgb = self.image.rgb()
        return rgb if self.tint == (1, 1, 1) else cv2.transform(rgb, np.diag(self.tint))


def check_material_count(count: int, path: Path) -> None:
    if count > MAX_MATERIALS:
        raise InputError(f"{path}: {count:,} materials; the limit is {MAX_MATERIALS}. Bake them into one.")


def find_beside(name: bytes, mesh_file: Path, may_be_renamed: bool) -> Path | None:
    """Finds a file that a mesh names. Only the mesh's own folder and those within it are ever read.

    Exporters write the paths of their own machine, so the last part of the name is tried too, in any case.
    With `may_be_renamed` so is the mesh's own name, since users rename their files after the object's id.
    """
    folders = mesh_file.parent.resolve(), mesh_file.resolve().parent
    spellings = (name.decode(encoding, "replace") for encoding in ("utf-8", "cp1252"))
    paths = [PurePosixPath(text.strip('"').replace("\\", "/")) for text in spellings]
    tried = [each for path in paths for each in (path.parts, (path.name,), (_IMAGE_FOLDER, path.name))]
    tried += [(mesh_file.stem + paths[0].suffix,)] * may_be_renamed
    for file in filter(None, (_descend(folder, parts) for parts in tried for folder in folders)):
        if file.is_file() and any(file.resolve().is_relative_to(folder) for folder in folders):
            return file
    return None


def _descend(folder: Path, parts: Sequence[str]) -> Path | None:
    """Follows names that the folders list, so that neither ".." nor a root leads anywhere."""
    for part in parts:
        entries = folder.iterdir() if folder.is_dir() else ()
        matches = [entry for entry in entries if entry.name.casefold() == part.casefold()]
        if not matches:
            return None
        folder = min(matches, key=lambda entry: (entry.name != part, entry.name))
    return folder


def find_texture_image(name: bytes, mesh_file: Path, is_only: bool) -> Path:
    """Finds an image that a mesh names. `is_only` says that it names no other."""
    if (file := find_beside(name, mesh_file, may_be_renamed=is_only)) is None:
        raise InputError(
            f"{mesh_file}: its texture {name.decode(errors='replace')[:200]!r} is not in its folder. Copy the"
            " image there, or export the model without a texture."
        )
    return file


def atlas(materials: Sequence[Material], numbers: Array, uv: Array) -> Texture:
    """Makes one texture of several materials, with all coordinates between 0 and 1, as BOP's models have it.

    Args:
        materials: The materials. One image that does not repeat is kept as it is.
        numbers: The position in `materials` of each triangle's, or -1 for none.
        uv: The (faces, 3, 2) texture coordinates in each triangle's own image, or NaN for none.

    Raises:
        ValueError: If a number is out of range, or an image repeats absurdly often.
    """
    uv, is_mapped = uv.astype(float), np.isfinite(uv).all((1, 2))
    if (np.ptp(uv[is_mapped], axis=1) > _MAX_REPEATS).any():
        raise ValueError(f"its texture repeats more than {_MAX_REPEATS} times on a face")
    if not -1 <= numbers.min() <= numbers.max() < len(materials):
        raise ValueError("a face has a texture that the file does not name")
    # Materials that look the same share their part of the atlas.
    groups: dict[Material, Array] = {}
    for number, material in [*enumerate(materials), (-1, Material())]:
        with_image = replace(material, colour=PLAIN_GREY) if material.image else material
        for key, chosen in ((with_image, is_mapped), (Material(colour=material.colour), ~is_mapped)):
            if (faces := np.flatnonzero((numbers == number) & chosen)).size:
                groups[key] = np.append(groups.get(key, faces[:0]), faces)
    # Images are decoded one at a time and reduced to their share of the atlas, which bounds the memory.
    longest = int(MAX_TEXTURE_SIDE / max(sum(bool(material.image) for material in groups), 1) ** 0.5)
    patches = [
        _patch(material, uv[faces], longest) if material.image else _plain(material, len(faces))
        for material, faces in groups.items()
    ]
    packed = patches[0] if len(patches) == 1 else _packed(patches)
    uv[np.concatenate(list(groups.values()))] = packed.uv
    return Texture(_reduced(packed.image, MAX_TEXTURE_SIDE), uv)


def _plain(material: Material, faces: int) -> Texture:
    image = np.full((_PADDING_PX, _PADDING_PX, 3), np.rint(material.colour).clip(0, 255))
    return Texture(image, np.full((faces, 3, 2), 0.5))


def _reduced(image: Array, longest: float) -> Array:
    size = np.array(image.shape[1::-1])
    smaller = np.maximum(size * longest // size.max(), 1).astype(int).tolist()
    return image if size.max() <= longest else cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)


def _patch(material: Material, uv: Array, longest: int) -> Texture:
    """Returns the material's image, repeated as far as a triangle reaches beyond it."""
    if material.border == cv2.BORDER_REPLICATE:
        uv = uv.clip(-_MAX_REPEATS, _MAX_REPEATS)
    else:
        period = 2 if material.border == cv2.BORDER_REFLECT else 1
        is_outside = ((uv < -_ROUNDING) | (uv > 1 + _ROUNDING)).any(1, keepdims=True)
        uv = uv - is_outside * period * np.floor((uv.min(1, keepdims=True) + _ROUNDING) / period)
    low, high = np.minimum(uv.min((0, 1)) + _ROUNDING, 0), np.maximum(uv.max((0, 1)) - _ROUNDING, 1)
    image = _reduced(material.pixels(), longest / (high - low).max())
    size = np.array(image.shape[1::-1])
    (left, bottom), (right, top) = np.ceil([-low * size, (high - 1) * size]).astype(int).tolist()
    image = cv2.copyMakeBorder(image, top, bottom, left, right, material.border)
    return Texture(image, ((uv * size + [left, bottom]) / image.shape[1::-1]).clip(0, 1))


def _packed(patches: Sequence[Texture]) -> Texture:
    """Lays the images out in rows from the top, the tallest first. The triangles keep their order."""
    padded = [cv2.copyMakeBorder(each.image, *[_PADDING_PX] * 4, cv2.BORDER_REPLICATE) for each in patches]
    heights, widths = np.array([image.shape[:2] for image in padded]).T
    row_width, corners = max(widths.max(), np.sqrt(heights @ widths)), np.zeros((len(padded), 2), int)
    left = top = bottom = 0
    for index in np.argsort(-heights, kind="stable"):
        left, top = (0, bottom) if left >= row_width else (left, top)
        corners[index], left, bottom = (left, top), left + widths[index], max(bottom, top + heights[index])
    size = int((corners[:, 0] + widths).max()), bottom
    sheet, uv = np.full((*size[::-1], 3), PLAIN_GREY, np.uint8), []
    for patch, image, (left, top) in zip(patches, padded, corners, strict=True):
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
        lower_left = np.array([left, bottom - top - image.shape[0]]) + _PADDING_PX
        uv.append((lower_left + patch.uv * patch.image.shape[1::-1]) / size)
    return Texture(sheet, np.vstack(uv))
