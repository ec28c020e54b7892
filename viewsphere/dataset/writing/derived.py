"""The files of a sequence that follow from its images, poses and models: labels, `depth_gt` and a summary."""

from collections.abc import Iterable, Mapping

from isal.isal_zlib import crc32

from viewsphere.dataset.depth_survey import DepthSurvey, evenly_spaced
from viewsphere.dataset.formats.layout import (
    DEPTH_GT_FOLDERS,
    DEPTH_UNIT_MM,
    INFO_TABLE,
    LABEL_FILES,
    SUMMARY,
)
from viewsphere.dataset.occlusion import Occlusion, depth_sibling
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.summary import stored_fractions, summarise
from viewsphere.dataset.writing.ledger import checksums
from viewsphere.dataset.writing.sources import mask_sources
from viewsphere.geometry.masks import encode_mask
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.images import quantise_depth
from viewsphere.io.png import encode_png
from viewsphere.parallel import parallel_map
from viewsphere.provenance import Sources

DERIVED_FILES = (*LABEL_FILES, *DEPTH_GT_FOLDERS, SUMMARY)
_SAMPLED_VIEWS = 6
"""In a layout without labels, the card's visibility is measured in so many views."""


def write_derived(
    staged: Sequence,
    models: Mapping[int, Mesh],
    others: Iterable[Sequence],
    *,
    depth_gt: bool | None,
    source: Sequence | None = None,
) -> dict[str, int]:
    """Writes the derived files into a staged sequence, and returns each one's CRC-32 by its name.

    Args:
        staged: The sequence, with its images and tables.
        models: The meshes by object id. Only the summary is written unless each object has one.
        others: The dataset's sequences, of which one may lend its depth.
        depth_gt: Whether to draw depth. By default it is drawn if no sensor has depth, or that misses a part.
        source: The sequence that `staged` is a copy of. Depth is read there, so that messages name its files.
    """
    source, files, fractions, unseen = source or staged, dict[str, int](), [], []
    if source.obj_ids and models.keys() >= set(source.obj_ids):
        sibling = depth_sibling(source, others)
        survey, donor = DepthSurvey(sibling or source, models), sibling if source.is_scene else None
        unseen = survey.unseen
        if depth_gt is None:
            depth_gt = bool(unseen) or not (source.depth_files or sibling)
        # Fusing a donor is slow, and is not worth it for the card alone.
        if staged.layout.stores_labels or depth_gt or not donor:
            occlusion = Occlusion(source, models.__getitem__, donor, survey)
            files |= staged.layout.write_labels(staged, lambda view: occlusion.masks(source[view.number]))
            files |= _write_depth_gt(staged, source, occlusion) if depth_gt else {}
            fractions = stored_fractions(staged) or _sampled_fractions(source, occlusion)
    staged.path(SUMMARY).write_text(summarise(staged, fractions, unseen).model_dump_json())
    return files | checksums(staged.folder, [staged.path(SUMMARY)])


def drawn_from(staged: Sequence) -> Sources:
    """The fingerprint of the poses for which the sequence's masks or depth are drawn, if it has either."""
    return mask_sources(staged.truths) if staged.path(INFO_TABLE).exists() or staged.has_depth_gt else {}


def _sampled_fractions(sequence: Sequence, occlusion: Occlusion) -> list[float]:
    masks = parallel_map(
        lambda n: occlusion.masks(sequence[n]), evenly_spaced(sequence.numbers, _SAMPLED_VIEWS)
    )
    return [each.visible_fraction for of_view in masks for each in of_view]


def _write_depth_gt(staged: Sequence, source: Sequence, occlusion: Occlusion) -> dict[str, int]:
    for folder in DEPTH_GT_FOLDERS:
        staged.path(folder).mkdir(exist_ok=True)

    def draw(number: int) -> dict[str, int]:
        depth, is_drawn = occlusion.ground_truth_depth(source[number])
        images = encode_png(quantise_depth(depth, DEPTH_UNIT_MM)), encode_mask(is_drawn, source.size)
        written = {}
        for folder, content in zip(DEPTH_GT_FOLDERS, images, strict=True):
            name = f"{folder}/{staged.layout.image_name(number, '.png')}"
            (staged.folder / name).write_bytes(content)
            written[name] = crc32(content)
        return written

    numbers = [number for number in source.numbers if number in source.truths]
    drawn = parallel_map(draw, numbers, f"Drawing depth for {source.name}")
    return {name: crc for written in drawn for name, crc in written.items()}
