import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture.operators import operator_in
from viewsphere.acquisition.capture.station import Station
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context


def do_each_step(operator):
    operator.place("object", 3, fresh=True)
    operator.tilt(35, "Tilt.")
    operator.flip(True, "Flip.")
    operator.arrange(2, "Arrange.")
    operator.hold_up(None, 2)


def test_a_person_is_asked_for_each_step():
    asked = []
    do_each_step(operator_in(Context(prompt=asked.append)))
    assert asked == ["Tilt.", "Flip.", "Arrange."]


@pytest.mark.parametrize("asks", [False, True])
def test_the_simulated_lab_does_each_step_itself(tmp_path, asks):
    asked = []
    station = Station(labs.tiny_rig(tmp_path, lab={"asks": asks}), prompt=asked.append)
    do_each_step(station.operator)
    state = station.lab.state()
    assert (state.number, state.elevation, state.flipped, state.snapshot) == (3, 35, True, 2)
    assert asked == ["Tilt.", "Flip.", "Arrange."] * asks


def test_a_table_that_fails_is_closed_until_it_is_opened_again(tmp_path):
    table = Station(labs.tiny_rig(tmp_path)).table
    table.open()
    with pytest.raises(DeviceError, match="no tilt axis"):
        table.tilt_to(30)
    with pytest.raises(DeviceError, match="no table is open"):
        table.angle()
    table.open()
    table.move_to(20)
    assert table.angle() == pytest.approx(20)
    table.close()
