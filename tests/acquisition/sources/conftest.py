from itertools import count

import pytest

from viewsphere.acquisition import import_folder
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame


@pytest.fixture
def imported(tmp_path):
    """Imports a source into a new recording or a named one. Gives the result, and the frames by view."""
    numbers = count()

    def run(source, into=None, sensor="camera", **options):
        out = tmp_path / (into or f"rec{next(numbers)}")
        result = import_folder(source, out, kind="scene", number=1, family="bch", sensor=sensor, **options)
        views = [view for view in result.recording.views().values() if sensor in view.frames]
        return result, {
            view.number: LoadedFrame(result.recording, sensor, view.frames[sensor]) for view in views
        }

    return run
