"""`reconstruct`: a mesh of a scene, or the model of an object."""

from pathlib import Path
from typing import Annotated

import typer

from viewsphere_cli.app import DATASET, JsonFlag, app, note, print_json
from viewsphere_cli.commands.annotate import MODELS_HELP, Sources, Unit, is_recording


@app.command(rich_help_panel=DATASET)
def reconstruct(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ply file to write.")],
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    voxel: Annotated[float, typer.Option(min=0.2, max=10, help="Millimetres.")] = 1.0,
    keep_table: Annotated[bool, typer.Option("--keep-table", help="Write the whole fused scene.")] = False,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Fuse views into a coloured mesh. An object's two halves become one model, for `build` too."""
    if output.suffix.lower() != ".ply":
        raise typer.BadParameter("the mesh is written as PLY, so name it FILE.ply", param_hint="-o")
    if models is not None and output.resolve().parent == models.resolve():
        raise typer.BadParameter("write it outside the folder of CAD files", param_hint="-o")
    from acquisition.reconstruct import Reconstruction, reconstruct_recording
    from viewsphere.geometry.mesh_files import write_ply
    from viewsphere.reconstruction.sequences import fuse_sequences

    if is_recording(sources):
        result = reconstruct_recording(sources[0], models, voxel=voxel, keep_table=keep_table, unit=unit)
    elif models is None:
        result = Reconstruction(fuse_sequences(sources, voxel, keep_table))
    else:
        raise typer.BadParameter("a dataset's own poses place its objects", param_hint="--models")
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
