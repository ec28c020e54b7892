"""The layout of the BOP benchmark (Hodaň et al. 2018), as bop_toolkit reads it."""

from pathlib import Path

from viewsphere.dataset.formats.bop import checks, index, labels, onboarding, sitecustomize
from viewsphere.dataset.formats.layout import Layout


class BopLayout(Layout):
    """Tables in JSON, with masks, visibility, evaluation models and test targets derived from them."""

    name = "bop"
    title = "BOP"
    camera_table = "scene_camera.json"
    truth_table = "scene_gt.json"
    id_digits = 6
    image_digits = 6
    default_depth_scale = 1.0
    stores_labels = True
    derives_models = True

    check_labels = staticmethod(checks.check_labels)
    write_labels = staticmethod(labels.write_labels)
    put_index = staticmethod(index.put_index)
    excerpts = staticmethod(onboarding.onboarding_views)

    def how_to_score(self, title: str, main_sensor: str) -> str:
        toolkit = index.TOOLKIT_USAGE.format(name=sitecustomize.plain(title) or "dataset", sensor=main_sensor)
        return super().how_to_score(title, main_sensor) + toolkit

    def models_folder(self, root: Path, kind: str) -> Path:
        """BOP keeps CAD models in "models", except in its own copy of T-LESS."""
        folder = super().models_folder(root, kind)
        return root / "models" if kind == "cad" and not folder.is_dir() else folder

    def sensor_suffixes(self, folder: Path) -> list[str]:
        """Some datasets keep several sensors in one folder, as scene_camera_cam1.json and rgb_cam1."""
        return [
            table.stem.removeprefix("scene_camera") for table in sorted(folder.glob("scene_camera*.json"))
        ]
