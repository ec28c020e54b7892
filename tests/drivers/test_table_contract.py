"""What every table must do: the motor tables in-process and over a pty, the manual one and the mock."""

import re

import pytest

from tests.drivers.benches import FIRMWARES, Bench, PseudoTerminal, in_process
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.registry import driver_class, driver_names

OVER_PTY = [f"{name} over a pty" for name in FIRMWARES]


def manual_bench():
    turns = []

    def operator(request):
        way, degrees = re.search(r"(clockwise|anticlockwise) by ([\d.]+)°", request).groups()
        turns.append(float(degrees) * (1 if way == "clockwise" else -1))

    driver = driver_class("turntables", "manual")
    return Bench(
        driver(driver.Settings(), Context(prompt=operator)), lambda: sum(turns), lambda seconds: None
    )


def mock_bench(folder):
    simulator, driver = driver_class("simulators", "mock"), driver_class("turntables", "mock")
    lab = simulator(simulator.Settings(backlash=0), Context(folder=folder))
    table = driver(driver.Settings(), Context(lab.clock, folder, simulation=lab))
    return Bench(table, lambda: lab.table_angle(lab.state(), lab.clock.now()), lab.clock.sleep)


@pytest.fixture(params=[*FIRMWARES, *OVER_PTY, "manual", "mock"])
def bench(request, tmp_path):
    name = request.param.split()[0]
    if request.param in OVER_PTY:
        terminal = PseudoTerminal(name)
        request.addfinalizer(terminal.unplug)
        bench = terminal.bench(name)
    elif name == "mock":
        bench = mock_bench(tmp_path)
    else:
        bench = manual_bench() if name == "manual" else in_process(name)
    yield bench
    bench.table.close()


def miss(bench, start, angle):
    return abs((bench.true_angle() - start - angle + 180) % 360 - 180)


def test_every_table_is_under_this_contract():
    assert set(driver_names("turntables")) == {*FIRMWARES, "manual", "mock"}


def test_a_move_has_ended_at_its_angle_when_it_returns(bench):
    info, start = bench.table.open(), bench.true_angle()
    assert bench.table.angle() == 0
    for angle in (0, 5, 47.3, 47.3, 20, -15, 400):
        bench.table.move_to(angle)
        assert miss(bench, start, angle) <= info.resolution / 2 + 1e-3
        assert bench.table.angle() == pytest.approx(angle, abs=info.resolution / 2 + 0.01)
        if moves := [motion for motion in bench.motions if motion.length]:
            assert moves[-1].direction[0] > 0


def test_rounding_does_not_accumulate(bench):
    info, start = bench.table.open(), bench.true_angle()
    for step in range(1, 11):
        bench.table.move_to(step * 5.04)
    assert miss(bench, start, 50.4) <= (info.resolution / 2 + 1e-3 if info.resolution else 0.5)


def test_it_spins_and_stops_or_says_that_it_cannot(bench):
    info, start = bench.table.open(), bench.true_angle()
    if not info.can_spin:
        with pytest.raises(DeviceError, match="cannot spin"):
            bench.table.spin(10)
    else:
        bench.table.spin(2)
        bench.table.angle()
        before = bench.true_angle()
        bench.wait(10)
        assert bench.true_angle() - before >= 19
    bench.table.stop()
    stopped = bench.true_angle()
    bench.wait(10)
    assert bench.true_angle() == stopped
    assert bench.table.angle() == pytest.approx(stopped - start, abs=0.02)
    bench.table.move_to(10)
    assert miss(bench, start, 10) < 0.06


def test_without_a_tilt_axis_it_says_so_and_goes_on(bench):
    assert not bench.table.open().can_tilt
    with pytest.raises(DeviceError, match="no tilt axis"):
        bench.table.tilt_to(45)
    bench.table.move_to(5)


def test_closing_stops_it_and_opening_again_counts_from_there(bench):
    with pytest.raises(DeviceError, match="not open"):
        bench.table.move_to(5)
    bench.table.close()
    if bench.table.open().can_spin:
        bench.table.spin(2)
        bench.wait(3)
    else:
        bench.table.move_to(30)
    bench.table.close()
    bench.table.close()
    stopped = bench.true_angle()
    bench.wait(10)
    assert bench.true_angle() == stopped
    with pytest.raises(DeviceError, match="not open"):
        bench.table.move_to(5)
    bench.table.open()
    bench.table.move_to(10)
    assert miss(bench, stopped, 10) < 0.06
