"""Trained segmenters as .npz files of plain numbers. Nothing in them is ever executed."""

import io
import zipfile
import zlib
from functools import cache
from itertools import count, pairwise, takewhile
from pathlib import Path

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.files import read_bytes
from viewsphere.io.outputs import ZIP, Output
from viewsphere.segmentation.merging import MergeModel
from viewsphere.segmentation.network import Network
from viewsphere.segmentation.regions import FEATURE_COUNT
from viewsphere.segmentation.relations import FEATURES
from viewsphere.segmentation.svm import Svm
from viewsphere.segmentation.v4r import V4rModel

Model = MergeModel | V4rModel
FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"
_MAX_BYTES = 64 << 20
_SVM_PARTS = ("scale", "vectors", "weights")


def weights_output(path: Path | str) -> Output:
    return Output(Path(path), "train", ZIP)


def write_weights(path: Path | str, model: Model) -> None:
    """Raises InputError rather than replace a file that was written otherwise, or changed since."""
    if isinstance(model, MergeModel):
        arrays = {
            f"{name}.{i}": layer for name, net in vars(model).items() for i, layer in enumerate(net.layers)
        }
    else:
        arrays = {
            f"{name}.{part}": getattr(svm, part) for name, svm in model.svms.items() for part in _SVM_PARTS
        }
    file = io.BytesIO()
    stored = {name: array.astype(np.float32) for name, array in arrays.items()}
    np.savez_compressed(file, allow_pickle=False, format_version=FORMAT_VERSION, **stored)
    weights_output(path).write(file.getvalue())


def read_weights(path: Path | str) -> Model:
    path = Path(path)
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path, _MAX_BYTES))) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
                raise ValueError("too large")
            arrays = {name.removesuffix(".npy"): _numbers(archive.read(name)) for name in archive.namelist()}
        if (version := arrays["format_version"].item()) > FORMAT_VERSION:
            raise InputError(f"{path}: format version {version:g} is newer than this viewsphere. Upgrade it.")
        if "near.0" in arrays:
            return MergeModel(_network(arrays, "near"), _network(arrays, "distant"))
        with_colour = [f"{level}_colour" for level in FEATURES if f"{level}_colour.scale" in arrays]
        return V4rModel({name: _svm(arrays, name) for name in (*FEATURES, *with_colour)})
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        LookupError,
        RuntimeError,
        EOFError,
        OSError,
        MemoryError,
    ) as error:
        raise InputError(f"{path}: not weights that `viewsphere train` wrote, or damaged ones.") from error


@cache
def shipped_weights(name: str) -> Model:
    return read_weights(SHIPPED / f"{name}.npz")


def _numbers(data: bytes) -> Array:
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError("not finite numbers")
    return array.astype(np.float32)


def _network(arrays: dict[str, Array], name: str) -> Network:
    layers = [arrays[key] for key in takewhile(arrays.__contains__, (f"{name}.{i}" for i in count()))]
    widths = [FEATURE_COUNT, *(layer.shape[1] for layer in layers[:-1]), 1]
    if [layer.shape for layer in layers] != [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]:
        raise ValueError("the layers do not fit together")
    return Network(layers)


def _svm(arrays: dict[str, Array], name: str) -> Svm:
    svm = Svm(*(arrays[f"{name}.{part}"] for part in _SVM_PARTS))
    vectors, features = svm.weights.shape[0] - 1, len(FEATURES[name.removesuffix("_colour")])
    if (svm.scale.shape, svm.vectors.shape, svm.weights.ndim) != ((features,), (vectors, features), 1):
        raise ValueError("the parts do not fit together")
    return svm
