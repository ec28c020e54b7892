import sys

import pytest

from tests.bad_input.fuzz import OUT, fuzz
from tests.bad_input.targets import TARGETS, Target
from viewsphere.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def test_the_full_run_has_ten_thousand_mutations():
    assert sum(target.share for target in TARGETS) == 10_000


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_the_first_mutations_give_no_traceback_hang_or_partial_output(target, scratch):
    outcomes = fuzz(target, range(target.share // 40), scratch, cpu_seconds=120)  # kernels may yet compile
    assert not [str(outcome) for outcome in outcomes if outcome.fault]


def crash(file):
    raise KeyError


def spin(file):
    while True:
        pass


def swallow_memory(file):
    try:
        bytearray(1 << 30)
    except MemoryError as error:
        raise InputError("corrupt") from error


def leave_half(file):
    OUT.mkdir()
    raise InputError("corrupt")


@pytest.mark.parametrize(
    "misbehave, fault",
    [
        (crash, "KeyError"),
        (spin, "cap on time"),
        (swallow_memory, "cap on memory"),
        (leave_half, "partial output"),
        (lambda file: file.write_text("mended"), "input was changed"),
    ],
)
def test_the_fuzzer_sees_each_kind_of_fault(tmp_path, misbehave, fault):
    def read(file):
        if not file.exists() or file.read_bytes() != b"1 2 3":
            misbehave(file)

    target = Target("faulty", 1, lambda cli: OUT.with_name("a.txt").write_text("1 2 3"), "*", read)
    [outcome] = fuzz(
        target, [1], tmp_path, cpu_seconds=0.2 if misbehave is spin else 20, memory_bytes=1 << 28
    )
    assert fault in outcome.fault
