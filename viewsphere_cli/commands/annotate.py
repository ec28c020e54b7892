"""`annotate` and `reconstruct`: object poses and models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viewsphere_cli.app import DATASET, JsonFlag, app, note, print_json

if TYPE_CHECKING:
    from acquisition.annotations import Annotations

RecordingPath = Annotated[Path, typer.Argument(help="A recording from `capture` or `import`.")]
MODELS_HELP = "Folder of CAD files named by object id: obj_01.ply, obj_02.stl, obj_03.step, ..."
Unit = Annotated[str | None, typer.Option(help="Of the CAD files, if not millimetres: m, cm or in.")]


def whole_numbers(text: str, option: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 7 for word in words):
        raise typer.BadParameter("give whole numbers separated by commas, as in 1,2,2", param_hint=option)
    return [int(word) for word in words]


def show_instances(annotations: "Annotations", as_json: bool) -> None:
    placements = annotations.placements
    if as_json:
        states = ({"doubtful": p.doubtful, "in_ground_truth": p.in_ground_truth} for p in placements)
        print_json(
            {"instances": [p.model_dump() | state for p, state in zip(placements, states, strict=True)]}
        )
        return
    print(f"{'id':>3} {'object':>6}  {'half':7} {'x':>8} {'y':>8} {'z':>8} {'±mm':>6}  state")
    for p in placements:
        place = " ".join(f"{value:8.2f}" for value in p.pose[:3, 3]) if p.pose is not None else " " * 26
        error = "" if p.error_mm is None else f"{p.error_mm:.2f}"
        state = "accepted" if p.accepted else "; ".join(p.flags) or p.source
        print(f"{p.id:3} {p.obj_id:6}  {'flipped' if p.flipped else 'upright'} {place} {error:>6}  {state}")
    if doubtful := sum(p.doubtful for p in placements):
        left_out = sum(not p.in_ground_truth for p in placements)
        note(
            f"{doubtful} of {len(placements)} in doubt; {left_out} left out of the ground truth until placed"
            " or accepted. Use `viewsphere ui` or `viewsphere edit`."
        )


@app.command(rich_help_panel=DATASET)
def annotate(
    recording: RecordingPath,
    models: Annotated[Path, typer.Option(help=MODELS_HELP)],
    objects: Annotated[str | None, typer.Option(help="What to find, an id for each instance: 1,2,2.")] = None,
    poses: Annotated[Path | None, typer.Option(help="YAML or JSON file of poses in the world frame.")] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Take the given poses as starts.")] = False,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the objects' poses in a recording, or give them. Edited and accepted ones are kept."""
    wanted = None if objects is None else whole_numbers(objects, "--objects")
    from acquisition.annotate import annotate

    show_instances(annotate(recording, models, wanted, poses, refine=refine, unit=unit), as_json)


@app.command(rich_help_panel=DATASET)
def reconstruct(
    recording: RecordingPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ply file to write.")],
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    voxel: Annotated[float, typer.Option(help="Millimetres.")] = 1.0,
    keep_table: Annotated[bool, typer.Option("--keep-table", help="Write the whole fused scene.")] = False,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Fuse a recording into a coloured mesh. An object's two halves become one model, for `build` too."""
    if output.suffix.lower() != ".ply":
        raise typer.BadParameter("the mesh is written as PLY, so name it FILE.ply", param_hint="-o")
    if models is not None and output.resolve().parent == models.resolve():
        raise typer.BadParameter("write it outside the folder of CAD files", param_hint="-o")
    from acquisition.reconstruct import reconstruct
    from viewsphere.geometry.mesh_files import write_ply

    result = reconstruct(recording, models, voxel=voxel, keep_table=keep_table, unit=unit)
    write_ply(output, result.mesh)
    counts = {"vertices": len(result.mesh.vertices), "faces": len(result.mesh.faces)}
    if as_json:
        print_json({"file": str(output)} | counts | {k: v for k, v in vars(result).items() if k != "mesh"})
        return
    print(f"{output}: {counts['vertices']:,} vertices" + (", from both halves" if result.halves == 2 else ""))
    if result.distance_to_cad_mm is not None:
        print(f"Mean distance to the CAD model: {result.distance_to_cad_mm:.2f} mm")
    elif result.obj_id is not None:
        print(f"Without CAD, this is now the recording's model of object {result.obj_id}.")
    for flag in result.flags:
        note(flag)
