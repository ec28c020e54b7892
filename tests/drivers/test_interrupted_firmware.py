import sys
from inspect import CO_GENERATOR
from itertools import count

import pytest

from viewsphere.drivers import Context
from viewsphere.drivers.clock import VirtualClock
from viewsphere.drivers.mock.grbl.firmware import ImitationGrbl
from viewsphere.drivers.turntables.grbl import GrblTable


def interrupting_at(step):
    """A tracer that raises Ctrl-C at that call into the firmware."""
    calls = count()

    def trace(frame, *_):
        code = frame.f_code  # a generator's frame may be an earlier board's, being collected
        if "mock/grbl" in code.co_filename and not code.co_flags & CO_GENERATOR and next(calls) == step:
            raise KeyboardInterrupt

    return trace


def test_ctrl_c_inside_the_imitation_still_lets_the_table_close_and_reopen():
    for step in range(150):
        clock, earlier = VirtualClock(), sys.gettrace()
        table = GrblTable(GrblTable.Settings(port="test"), Context(clock=clock), port=ImitationGrbl(clock))
        table.open()
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupting_at(step))
            table.move_to(90)
        sys.settrace(earlier)
        table.close()
        table.open()
        table.move_to(10)
        assert table.angle() == pytest.approx(10, abs=0.1)
