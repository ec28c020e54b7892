import random

import pytest

from tests.drivers.benches import FIRMWARES, PseudoTerminal, in_process
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError, PositionLostError
from viewsphere.drivers.mock.grbl.firmware import TURNTABLE
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.registry import driver_class
from viewsphere.errors import InputError

GCODE = ["grbl", "marlin", "horus"]


def opened(name, **arguments):
    bench = in_process(name, **arguments)
    bench.info = bench.table.open()
    return bench


def happen(bench, seconds, event):
    """Lets `event` happen that long from now, in the middle of whatever the driver is waiting for."""
    sleep, moment = bench.clock.sleep, bench.clock.now() + seconds

    def watchful_sleep(duration):
        if bench.clock.now() + duration < moment:
            return sleep(duration)
        bench.clock.sleep = sleep
        sleep(moment - bench.clock.now())
        event()

    bench.clock.sleep = watchful_sleep


def interrupt():
    raise KeyboardInterrupt


def test_grbl_says_idle_before_it_moves_so_the_driver_dwells():
    bench = opened("grbl")
    bench.board.write(b"G1 X5 F1200\n?")
    assert b"<Idle" in bench.board.read(0)
    bench.table.open()
    start = bench.true_angle()
    bench.table.move_to(90)
    assert bench.true_angle() == pytest.approx(start + 90)
    assert bench.board.commands[-1] == "G4 P0"


@pytest.mark.parametrize("name", GCODE)
@pytest.mark.parametrize("banner", ["heard", "garbled", "missed"])
def test_after_a_reset_the_table_does_not_move_from_a_false_origin(name, banner):
    bench = opened(name)
    bench.table.move_to(40)
    bench.board.garble(banner == "garbled")
    bench.board.reset()
    bench.wait(1)
    if banner == "missed":
        bench.board.read(0)
    for _ in range(2):
        with pytest.raises(PositionLostError, match="angle is lost"):
            bench.table.move_to(45)
    assert bench.true_angle() == pytest.approx(40, abs=0.06)
    bench.table.open()
    bench.table.move_to(5)
    assert bench.true_angle() == pytest.approx(45, abs=0.12)


@pytest.mark.parametrize("name", FIRMWARES)
def test_a_reset_in_mid_move_loses_the_position(name):
    bench = opened(name)
    happen(bench, 1, bench.board.reset)
    with pytest.raises(PositionLostError):
        bench.table.move_to(90)


@pytest.mark.parametrize("name", GCODE)
@pytest.mark.parametrize("after", range(8))
def test_any_one_garbled_reply_is_survived(name, after):
    bench = opened(name)
    bench.board.garble(after=after)
    for angle in (30, 10):
        bench.table.move_to(angle)
        assert bench.true_angle() == pytest.approx(angle, abs=0.06)


@pytest.mark.parametrize("name", GCODE)
def test_a_command_changed_on_its_way_never_leaves_a_wrong_angle(name):
    bench = opened(name)
    write = bench.board.write

    def noisy_write(data):
        if b"5.0000" in data:
            bench.board.write = write
        write(data.replace(b"5.0000", b"9.0000"))

    bench.board.write = noisy_write
    if name == "marlin":
        with pytest.raises(PositionLostError):
            bench.table.move_to(24)
    else:
        bench.table.move_to(25)
        assert bench.true_angle() == pytest.approx(25, abs=0.06)
        assert [motion.direction[0] for motion in bench.motions if motion.length] == [1, -1, 1]


def test_comxim_never_repeats_a_relative_move():
    bench = opened("comxim")
    bench.board.garble()
    bench.table.move_to(10)
    bench.board.garble(after=2)
    with pytest.raises(PositionLostError, match="end of a move"):
        bench.table.move_to(20)
    assert bench.true_angle() == pytest.approx(20)


@pytest.mark.parametrize("name", FIRMWARES)
def test_random_faults_end_in_the_right_angle_or_an_error(name):
    outcomes = set()
    for seed in range(60):
        rng, bench = random.Random(seed), opened(name)
        board = bench.board
        for fault in rng.sample([board.reset, board.freeze, board.unplug, *[board.garble] * 5], 2):
            happen(bench, rng.uniform(0, 5), fault)
        try:
            for angle in rng.sample(range(-40, 40), 4):
                bench.table.move_to(angle)
                assert bench.true_angle() == pytest.approx(angle, abs=0.06), seed
            outcomes.add("survived")
        except DeviceError:
            outcomes.add("refused")
        bench.table.close()
        assert bench.clock.now() < 200
    assert outcomes == {"survived", "refused"}


@pytest.mark.parametrize("name", FIRMWARES)
def test_a_silent_controller_times_out(name):
    bench = opened(name)
    bench.board.freeze()
    with pytest.raises(PositionLostError if name == "comxim" else DeviceTimeoutError):
        bench.table.move_to(5)
    assert bench.clock.now() < 30


@pytest.mark.parametrize("name", FIRMWARES)
def test_an_unplugged_cable_is_named(name):
    terminal = PseudoTerminal(name)
    table = terminal.bench(name).table
    table.open()
    terminal.unplug()
    with pytest.raises(DeviceError, match=r"disconnected.*cable"):
        table.move_to(5)
    table.close()


def test_a_missing_or_busy_port_is_named(tmp_path):
    driver = driver_class("turntables", "grbl")
    with pytest.raises(DeviceError, match="list_ports"):
        driver(driver.Settings(port=str(tmp_path / "ttyUSB9")), Context()).open()
    terminal = PseudoTerminal("grbl")
    first = terminal.bench("grbl").table
    first.open()
    with pytest.raises(DeviceError, match="other program"):
        terminal.bench("grbl").table.open()
    first.move_to(5)
    first.close()
    terminal.unplug()


@pytest.mark.parametrize(("name", "other"), [("grbl", "marlin"), ("horus", "grbl"), ("marlin", "comxim")])
def test_the_wrong_driver_is_refused_without_a_move(name, other):
    bench, driver = in_process(other), driver_class("turntables", name)
    with pytest.raises(DeviceError, match="`driver`"):
        driver(driver.Settings(), Context(bench.clock), bench.board).open()
    assert not any(motion.length for motion in bench.motions)


@pytest.mark.parametrize("name", FIRMWARES)
def test_ctrl_c_in_mid_move_stops_the_table(name):
    bench = opened(name)
    happen(bench, 2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        bench.table.move_to(300)
    if name != "comxim":
        bench.table.stop()
        assert bench.table.angle() == pytest.approx(bench.true_angle(), abs=0.02)
    bench.table.close()
    bench.wait(60)
    assert 10 < bench.true_angle() < 50


@pytest.mark.parametrize("name", ["grbl", "marlin"])
def test_a_spin_left_by_a_killed_host_is_stopped_on_opening_or_ends_by_itself(name):
    bench = opened(name, board={"resets_on_open": False})
    bench.table.spin(10)
    bench.wait(5)
    assert bench.table.angle() == pytest.approx(bench.true_angle(), abs=0.2)
    successor = type(bench.table)(bench.table.Settings(), Context(bench.clock), bench.board)
    successor.open()
    stopped = bench.true_angle()
    bench.wait(5)
    assert bench.true_angle() == stopped
    successor.spin(10)
    bench.wait(1e4)
    assert bench.true_angle() == pytest.approx(stopped + 3600, abs=0.02)


@pytest.mark.parametrize(
    ("grbl", "switches", "cause"),
    [({21: 1}, (30, 99, 99), "limit switch"), ({20: 1, 22: 1}, None, r"set \$20=0")],
)
def test_an_alarm_is_explained(grbl, switches, cause):
    bench = opened("grbl", board={"settings": TURNTABLE | grbl, "switches": switches})
    with pytest.raises(PositionLostError, match=cause):
        bench.table.move_to(60)
    assert bench.true_angle() < 30.1


@pytest.mark.parametrize(("grbl", "cause"), [({22: 1}, "no switch"), ({}, r"\$22=1"), ({13: 1}, "inches")])
def test_a_board_that_cannot_serve_is_refused_on_opening(grbl, cause):
    with pytest.raises(DeviceError, match=cause):
        opened("grbl", home=True, board={"settings": TURNTABLE | grbl})


@pytest.mark.parametrize("grbl", [None, TURNTABLE | {10: 0}, TURNTABLE | {10: 3, 100: 8.889}, {22: 1}])
def test_grbl_works_however_it_reports_or_starts(grbl):
    bench = opened("grbl", board={"settings": grbl}, degrees_per_unit=-9)
    bench.table.move_to(90)
    assert bench.true_angle() == pytest.approx(-10, abs=0.06)
    assert bench.table.angle() == pytest.approx(90, abs=bench.info.resolution / 2 + 0.01)


@pytest.mark.parametrize("report_mask", [0, 1])
@pytest.mark.parametrize("garbled", [0, 1])
def test_a_stored_work_offset_changes_nothing(report_mask, garbled):
    bench = in_process("grbl", board={"settings": TURNTABLE | {10: report_mask}})
    bench.board.work_offset = (-70.0, 0.0, 0.0)
    bench.board.garble(garbled, after=1)
    bench.table.open()
    for angle in range(5, 80, 5):
        bench.table.move_to(angle)
        assert bench.true_angle() == pytest.approx(angle)


def test_a_stall_is_invisible_to_the_controller():
    bench = opened("grbl")
    bench.board.stall()
    bench.table.move_to(20)
    assert (bench.table.angle(), bench.true_angle()) == (20, 0)


@pytest.mark.parametrize(
    ("name", "board", "reference"),
    [
        ("grbl", {"settings": TURNTABLE | {22: 1}, "switches": (7, 90, 1), "start": (0, 33, 0)}, 89),
        ("marlin", {"start": (0, 33, 0)}, 0),
    ],
)
def test_the_tilt_axis_homes_and_arrives_from_below_within_its_range(name, board, reference):
    bench = opened(name, board=board, home=True, tilt={"reference": reference, "highest": 89})
    assert bench.info.can_tilt
    table_angle = bench.true_angle()
    for elevation in (85, 45, 1):
        bench.table.tilt_to(elevation)
        assert bench.board.position()[:2] == pytest.approx((table_angle, elevation), abs=0.01)
        assert bench.motions[-1].direction[1] > 0
        assert bench.motions[-1].start[1] >= -0.01
    with pytest.raises(DeviceError, match="tilts from 0° to 89°"):
        bench.table.tilt_to(-5)


def test_without_a_switch_the_elevation_is_asked_for_and_never_guessed():
    arguments = {"tilt": {"reference": 60}, "board": {"start": (0, 60, 0)}}
    with pytest.raises(DeviceError, match="home: true"):
        opened("grbl", **arguments)
    requests = []
    bench = opened("grbl", prompt=requests.append, **arguments)
    bench.table.tilt_to(45)
    assert requests == ["Set the jig to an elevation of 60°."]
    assert bench.board.position()[1] == pytest.approx(45)


def test_impossible_requests_send_nothing():
    bench = opened("grbl")
    sent = list(bench.board.commands)
    for request, value in [("move_to", float("nan")), ("move_to", 1e9), ("spin", -1), ("spin", 61)]:
        with pytest.raises(DeviceError, match="cannot"):
            getattr(bench.table, request)(value)
    assert bench.board.commands == sent


def test_a_manual_table_needs_an_operator():
    driver = driver_class("turntables", "manual")
    with pytest.raises(DeviceError, match="terminal"):
        driver(driver.Settings(), Context()).open()


def test_an_unknown_driver_lists_the_known_ones():
    with pytest.raises(InputError, match="comxim, grbl, horus"):
        driver_class("turntables", "gbrl")


@pytest.mark.parametrize("own_baud", [250_000, 115_200])
@pytest.mark.parametrize("settings", [{}, {"baud": 115_200}])
def test_marlin_is_found_at_its_rate_and_behind_its_boot_screen(own_baud, settings):
    bench = in_process("marlin", board={"own_baud": own_baud, "boot_screen": 7.0}, **settings)
    hints = bench.table.open().gaps
    bench.table.move_to(30)
    assert bench.true_angle() == pytest.approx(30, abs=0.02)
    assert [f"`baud: {own_baud}`" in hint for hint in hints] == [True] * (
        settings.get("baud", 250_000) != own_baud
    )


def test_marlin_at_an_unusual_rate_names_the_rates_that_were_tried():
    with pytest.raises(DeviceError, match=r"250000 or 115200 baud.*`baud`"):
        in_process("marlin", board={"own_baud": 57_600}).table.open()
