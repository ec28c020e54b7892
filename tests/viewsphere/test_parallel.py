import threading
import time

import pytest

from viewsphere import parallel
from viewsphere.progress import report


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)


def test_jobs_run_together_and_answer_in_order():
    meeting = threading.Barrier(2, timeout=30)
    jobs = [lambda name=name: (meeting.wait(), name)[1] for name in "ab"]
    assert parallel.run_together(jobs, "Meeting") == ["a", "b"]


def test_an_interruption_unwinds_the_other_jobs():
    running, log = threading.Event(), []

    def interrupted():
        running.wait(30)
        raise KeyboardInterrupt

    def long_job():
        running.set()
        try:
            for step in range(3000):
                report("Working", step, 3000)
                time.sleep(0.01)
            log.append("finished")
        finally:
            log.append("unwound")

    with pytest.raises(KeyboardInterrupt):
        parallel.run_together([interrupted, long_job], "Working")
    assert log == ["unwound"]
