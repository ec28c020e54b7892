import subprocess

import numpy as np
import pytest

from viewsphere.acquisition import rehearsal


def test_the_rehearsal_gets_through_tracking_and_annotation():
    pose, found = rehearsal.track_markers(), rehearsal.find_part()
    assert len(pose.marker_ids) == 6 and pose.residual_px < 0.3
    assert found.confirmed and np.abs(found.fit.T_world_model[:3, 3]).max() < 1
    with rehearsal.rehearsing():
        assert rehearsal.any_cached(rehearsal.search.__name__)


@pytest.mark.parametrize(("cores", "cached", "processes"), [(2, False, 1), (1, False, 0), (2, True, 0)])
def test_a_process_is_started_only_if_it_helps_and_ends_with_the_block(monkeypatch, cores, cached, processes):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    monkeypatch.setattr(rehearsal, "core_count", lambda: cores)
    monkeypatch.setattr(rehearsal, "any_cached", lambda _: cached)
    with pytest.raises(KeyboardInterrupt), rehearsal.rehearsing():
        assert [process.poll() for process in started] == [None] * processes
        raise KeyboardInterrupt
    assert all(process.returncode for process in started)
