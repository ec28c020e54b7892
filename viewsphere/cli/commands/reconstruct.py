"""`reconstruct`: a mesh of a scene, or the model of an object."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app, note, print_json
from viewsphere.cli.commands.annotate import MODELS_HELP, Sources, Unit, is_recording


def _numbers(text: str, option: str, example: str) -> list[float]:
    with suppress(ValueError):
        numbers = [float(word) for word in text.split(",")]
        if len(numbers) == len(example.split(",")) and all(map(math.isfinite, numbers)):
            return numbers
    raise typer.BadParameter(f"give numbers separated by commas, as in {example}", param_hint=option)


@app.command(rich_help_panel=DATASET)
def reconstruct(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ply file to write.")],
    models: Annotated[Path | None, typer.Option(help=MODELS_HELP)] = None,
    voxel: Annotated[
        float | None, typer.Option(min=0.2, max=10, help="Millimetres; 1, or more for coarse pixels.")
    ] = None,
    box: Annotated[
        str | None,
        typer.Option(metavar="X0,Y0,Z0,X1,Y1,Z1", help="Two corners round the object, in the world frame."),
    ] = None,
    click: Annotated[
        list[str] | None, typer.Option(metavar="VIEW,X,Y", help="A pixel on the object; one for each half.")
    ] = None,
    keep_table: Annotated[bool, typer.Option("--keep-table", help="Write the whole fused scene.")] = False,
    unit: Unit = None,
    as_json: JsonFlag = False,
) -> None:
    """Fuse views into a coloured mesh. An object becomes one watertight model, for `build` too."""
    if output.suffix.lower() != ".ply":
        raise typer.BadParameter("the mesh is written as PLY, so name it FILE.ply", param_hint="-o")
    if models is not None and output.resolve().parent == models.resolve():
        raise typer.BadParameter("write it outside the folder of CAD files", param_hint="-o")
    corners = None if box is None else _numbers(box, "--box", "-50,-50,0,50,50,120")
    pixels = [_numbers(text, "--click", "0,320,240") for text in click or ()]
    if any(not view.is_integer() for view, _, _ in pixels):
        raise typer.BadParameter("the first number is a view's, so it is whole", param_hint="--click")
    from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
    from viewsphere.io.mesh_files import ply_files, texture_file
    from viewsphere.io.outputs import PLY, PNG, Output, check_outputs, write_together
    from viewsphere.reconstruction.selection import Click
    from viewsphere.reconstruction.sequences import reconstruct_sequences

    image = texture_file(output)
    outputs = {output: Output(output, "reconstruct", PLY), image: Output(image, "reconstruct", PNG)}
    check_outputs(outputs[output], None if keep_table else outputs[image])
    clicks = [Click(int(view), x, y) for view, x, y in pixels]
    if is_recording(sources):
        result = reconstruct_recording(
            sources[0], models, voxel=voxel, keep_table=keep_table, unit=unit, box=corners, clicks=clicks
        )
    elif models is None:
        result = reconstruct_sequences(sources, voxel, keep_table, corners, clicks)
    else:
        raise typer.BadParameter("a dataset's own poses place its objects", param_hint="--models")
    write_together({outputs[path]: content for path, content in ply_files(output, result.mesh).items()})
    counts = {"vertices": len(result.mesh.vertices), "faces": len(result.mesh.faces)}
    if as_json:
        files = {"file": str(output), "texture": str(image) if result.mesh.texture else None}
        print_json(files | counts | {k: v for k, v in vars(result).items() if k != "mesh"})
        return
    print(f"{output}: {counts['vertices']:,} vertices" + (", from both halves" if result.halves == 2 else ""))
    if result.seen_fraction is not None:
        size = " × ".join(f"{side:.1f}" for side in result.mesh.bounds[1] - result.mesh.bounds[0])
        print(
            f"One watertight body, {size} mm along its axes. The views show {result.seen_fraction:.0%} of it."
        )
    if result.distance_to_cad_mm is not None:
        print(f"Mean distance to the CAD model: {result.distance_to_cad_mm:.2f} mm")
    elif result.obj_id is not None:
        print(f"Without CAD, this is now the recording's model of object {result.obj_id}.")
    for flag in result.flags:
        note(flag)
