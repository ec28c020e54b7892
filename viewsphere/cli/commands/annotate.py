"""`annotate`: object poses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app, lower_case, note, print_json

if TYPE_CHECKING:
    from viewsphere.acquisition.ground_truth.store import Annotations, Placement, StoredDisplacement
    from viewsphere.annotation.datasets import Arrangement

RecordingPath = Annotated[Path, typer.Argument(help="A recording from `capture` or `import`.")]
Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="REC | SEQUENCE...",
        help="A recording; or a T-LESS or BOP sequence, as DATASET/test_primesense/20, one for each sensor.",
    ),
]
MODELS_HELP = "Folder of CAD files named by object id: obj_01.ply, obj_02.stl, obj_03.step, obj_04.glb, ..."
Unit = Annotated[
    str | None, typer.Option(callback=lower_case, help="Of the CAD files, if not millimetres: m, cm or in.")
]


def whole_numbers(text: str, option: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 7 for word in words):
        raise typer.BadParameter("give whole numbers separated by commas, as in 1,2,2", param_hint=option)
    return [int(word) for word in words]


def _as_json(placements: Sequence["Placement"]) -> list[dict[str, Any]]:
    return [
        p.model_dump() | {"doubtful": p.doubtful, "in_ground_truth": p.in_ground_truth} for p in placements
    ]


def _place_and_error(part: "Placement | StoredDisplacement") -> str:
    place = " ".join(f"{value:8.2f}" for value in part.pose[:3, 3]) if part.pose is not None else " " * 26
    return f"{place} {'' if part.error_mm is None else f'{part.error_mm:.2f}':>6}"


def _print_table(placements: Sequence["Placement"]) -> None:
    print(f"{'id':>3} {'object':>6}  {'half':7} {'x':>8} {'y':>8} {'z':>8} {'±mm':>6}  state")
    for p in placements:
        state = "accepted" if p.accepted else "; ".join(p.flags) or p.source
        print(
            f"{p.id:3} {p.obj_id:6}  {'flipped' if p.flipped else 'upright'} {_place_and_error(p)}  {state}"
        )
        for each in p.displacements:
            views = f"views {each.first}-{each.last}" if each.last > each.first else f"view {each.first}"
            fate = (
                "has a pose of its own in" if each.pose is not None else "is not confirmed, and left out, in"
            )
            print(f"{'':19} {_place_and_error(each)}  {fate} {views}")


def print_symmetries(notes: Mapping[int, str]) -> None:
    for obj_id, words in sorted(notes.items()):
        print(f"Symmetries of object {obj_id}: {words}.")


def show_instances(annotations: "Annotations", as_json: bool) -> None:
    placements, notes = annotations.placements, annotations.symmetry_notes
    if as_json:
        print_json({"instances": _as_json(placements)} | ({"symmetries": notes} if notes else {}))
        return
    _print_table(placements)
    print_symmetries(notes)
    if left_out := sum(not p.in_ground_truth for p in placements):
        note(
            f"{left_out} of {len(placements)} are left out of the ground truth until placed or accepted."
            " Use `viewsphere ui` or `viewsphere edit`."
        )


def _show_arrangements(arrangements: Sequence["Arrangement"], refined: bool, as_json: bool) -> None:
    from viewsphere.acquisition.ground_truth.store import Placement

    documents = []
    for arrangement in arrangements:
        flipped, numbered = arrangement.views[0].flipped, enumerate(arrangement.findings, 1)
        placements = [Placement.of(found, flipped, id=i) for i, found in numbered]
        numbers = sorted({view.number for view in arrangement.views})
        documents.append({"views": numbers, "instances": _as_json(placements)})
        if not as_json:
            print(f"{arrangement.name}:")
            _print_table(placements)
            if doubtful := sum(not p.in_ground_truth for p in placements):
                fate = "keep the dataset's own pose" if refined else "are left out of the new dataset"
                note(f"{doubtful} of {len(placements)} are not confirmed, and {fate}.")
    if as_json:
        print_json({"arrangements": documents})


def is_recording(sources: Sequence[Path]) -> bool:
    from viewsphere.annotation.datasets import is_in_dataset

    if is_in_dataset(sources[0]):
        return False
    if len(sources) > 1:
        raise typer.BadParameter("give one recording; separate ids by commas, as in --objects 1,2,2")
    return True


@app.command(rich_help_panel=DATASET)
def annotate(
    sources: Sources,
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    objects: Annotated[str | None, typer.Option(help="What to find, an id for each instance: 1,2,2.")] = None,
    poses: Annotated[Path | None, typer.Option(help="YAML or JSON file of poses in the world frame.")] = None,
    refine: Annotated[
        bool, typer.Option("--refine", help="Take the given poses, or a dataset's own, as starts.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="For a dataset's sequence: the new dataset.")
    ] = None,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Find, give or refine the objects' poses. Edited and accepted ones are kept."""
    wanted = None if objects is None else whole_numbers(objects, "--objects")
    if is_recording(sources):
        if models is None:
            raise typer.BadParameter("a recording needs the folder of CAD files", param_hint="--models")
        if output is not None:
            raise typer.BadParameter("a recording keeps its own poses; `build` writes them", param_hint="-o")
        from viewsphere.acquisition.ground_truth.annotate import annotate_recording

        show_instances(
            annotate_recording(sources[0], models, wanted, poses, refine=refine, unit=unit), as_json
        )
        return
    if output is None:
        raise typer.BadParameter("a dataset is left as it is, so name a new one", param_hint="-o")
    if poses is not None or refine == bool(wanted):
        raise typer.BadParameter("for a dataset, give either --objects, or --refine to improve its own poses")
    from viewsphere.annotation.datasets import annotate_sequences

    arrangements = annotate_sequences(sources, output, wanted, models_dir=models, unit=unit)
    _show_arrangements(arrangements, refine, as_json)
