"""The files at the top of a dataset that describe the whole: the layout's own, the card and the checksums."""

from contextlib import suppress

from isal.isal_zlib import crc32

from viewsphere.dataset.card import CARD, card_text
from viewsphere.dataset.checksums import checksums_text, read_checksums
from viewsphere.dataset.formats.layout import CHECKSUMS, MODEL_KINDS, Layout
from viewsphere.dataset.sequence import Sequence, main_sensor
from viewsphere.dataset.writing.ledger import checksum
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.errors import InputError


def put_overview(
    files: SharedFiles,
    layout: Layout,
    sequences: list[Sequence],
    fresh: list[Sequence],
    title: str,
    *,
    extend: bool,
) -> None:
    """Plans these files, after the models. `title` is the folder's name; see also `Layout.put_index`."""
    layout.put_index(files, sequences, fresh, extend=extend)
    main = main_sensor(sequences)
    if files.is_ours(card := files.root / CARD):
        files.derive(card, card_text(layout, sequences) + layout.how_to_score(title, main))
    files.put_manifest(main)
    _put_checksums(files, layout, sequences, fresh)


def _put_checksums(
    files: SharedFiles, layout: Layout, sequences: list[Sequence], fresh: list[Sequence]
) -> None:
    """A file that does not change keeps its sum, so it is not read again and damage to it stays visible.

    The card is left out, because users add to it.
    """
    earlier: dict[str, int] = {}
    with suppress(InputError):
        earlier = read_checksums(files.root)
    folders = {layout.models_folder(files.root, kind) for kind in MODEL_KINDS}
    models = {path for folder in folders for path in folder.glob("[!.]*") if path.is_file()}
    models |= {path for path in files.changes if path.parent in folders}
    shared = models | files.derived | {files.root / name for name in earlier}
    sums = {}
    for path in filter(files.exists, shared - {files.root / CARD}):
        name = path.relative_to(files.root).as_posix()
        sums[name] = crc32(files.changes[path]) if path in files.changes else earlier.get(name, -1)
        sums[name] = checksum(path) if sums[name] < 0 else sums[name]
    for sequence in sequences:
        name = (
            (layout.sequence_folder(files.root, sequence.id) / CHECKSUMS).relative_to(files.root).as_posix()
        )
        if sequence in fresh or name not in sums:
            sums[name] = checksum(sequence.folder / CHECKSUMS)
    files.merge(files.root / CHECKSUMS, checksums_text({name: crc for name, crc in sums.items() if crc >= 0}))
