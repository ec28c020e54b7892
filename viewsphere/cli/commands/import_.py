"""The `import` command."""

from pathlib import Path
from typing import Annotated

import typer

from viewsphere.cli.app import DATASET, JsonFlag, app, note_all, print_json


@app.command("import", rich_help_panel=DATASET)
def import_(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="A folder of pictures, a video, a ROS bag or an Azure Kinect .mkv."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The recording, new or to add to.")],
    camera: Annotated[
        Path | None, typer.Option(help="The camera file. Without it the source or the markers give the lens.")
    ] = None,
    object_: Annotated[int | None, typer.Option("--object", min=0, help="The object's number.")] = None,
    scene: Annotated[int | None, typer.Option(min=0, help="The scene's number.")] = None,
    field: Annotated[
        Path | None, typer.Option(help="The field's .cfg. Without it, the markers are surveyed.")
    ] = None,
    trajectory: Annotated[
        Path | None,
        typer.Option(help="Camera poses in place of markers: TUM, matrices, transforms.json or COLMAP."),
    ] = None,
    trajectory_direction: Annotated[
        str | None, typer.Option(help="camera-to-world or world-to-camera; by default the format's.")
    ] = None,
    trajectory_axes: Annotated[
        str | None, typer.Option(help="The camera's axes: opencv, opengl or ros; by default the format's.")
    ] = None,
    trajectory_unit: Annotated[
        str | None, typer.Option(help="m, cm, mm, in, a number of millimetres, or unknown.")
    ] = None,
    family: Annotated[str | None, typer.Option(help="The markers' family; by default the one seen.")] = None,
    marker_size: Annotated[
        float | None, typer.Option(min=1, help="The markers' printed width in mm. It rescales a field.")
    ] = None,
    sensor: Annotated[str, typer.Option(help="The sensor's name in the dataset.")] = "camera",
    camera_name: Annotated[str | None, typer.Option(help="Which camera, in a file of several.")] = None,
    depth_scale: Annotated[
        float | None, typer.Option(help="Millimetres per depth unit; the camera file's, else 1.")
    ] = None,
    flipped: Annotated[bool, typer.Option("--flipped", help="The object is turned over.")] = False,
    views: Annotated[
        int | None, typer.Option(min=1, help="The most frames to keep; all of a folder, else 100.")
    ] = None,
    rgb_topic: Annotated[str | None, typer.Option(help="A bag's colour topic, if it has several.")] = None,
    depth_topic: Annotated[
        str | None, typer.Option(help="A bag's depth topic, if it has several; or none.")
    ] = None,
    info_topic: Annotated[
        str | None, typer.Option(help="A bag's camera_info topic for the colour; or none.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a recording of images taken some other way. Run again, it adds a sensor or the flipped half."""
    number = scene if object_ is None else object_
    if number is None or (scene is not None and object_ is not None):
        raise typer.BadParameter("Give one of --object N and --scene N.")

    from viewsphere.acquisition.sources.importing import import_folder

    result = import_folder(
        folder, out, camera=camera, kind="scene" if object_ is None else "object", number=number, field=field,
        family=family, marker_size=marker_size, sensor=sensor, camera_name=camera_name,
        depth_scale=depth_scale, flipped=flipped, views=views, rgb_topic=rgb_topic, depth_topic=depth_topic,
        info_topic=info_topic, trajectory=trajectory, trajectory_direction=trajectory_direction,
        trajectory_axes=trajectory_axes, trajectory_unit=trajectory_unit,
    )  # fmt: skip
    note_all(result.notices)
    if as_json:
        print_json({"recording": str(out), "views": result.views, "skipped": result.skipped})
    else:
        print(f"{out}: {result.views} views from {sensor}.")
