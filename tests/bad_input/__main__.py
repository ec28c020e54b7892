"""Runs the product on seeded mutations of every kind of input file. Exit status 1 on a fault."""

import argparse
import faulthandler
import sys
import tempfile
from pathlib import Path

from tests.bad_input.fuzz import fuzz
from tests.bad_input.targets import TARGETS

names = [target.name for target in TARGETS]
parser = argparse.ArgumentParser(prog="python -m tests.bad_input", description=__doc__)
parser.add_argument("--count", type=int, default=10_000, help="mutations over all targets")
parser.add_argument(
    "--only", nargs="+", choices=names, default=names, metavar="TARGET", help=", ".join(names)
)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--seed", type=int, help="run this seed alone")
parser.add_argument("--keep", type=Path, help="work in this new folder; its case/ keeps the last input")
options = parser.parse_args()
faulthandler.enable()

runs = faults = 0
with tempfile.TemporaryDirectory() as scratch:
    for target in (target for target in TARGETS if target.name in options.only):
        count = -(-target.share * options.count // 10_000)
        seeds = range(options.first, options.first + count) if options.seed is None else [options.seed]
        outcomes = list(fuzz(target, seeds, (options.keep or Path(scratch)).absolute()))
        failed = [outcome for outcome in outcomes if outcome.fault]
        for outcome in failed:
            print(f"FAULT in {outcome}")
        seconds = [outcome.seconds for outcome in outcomes]
        print(
            f"{target.name:22} {len(outcomes):5} runs, {sum(o.refused for o in outcomes):5} refused,"
            f" {len(failed)} faults; {sum(seconds):.1f} CPU-s, at most {max(seconds):.2f}",
            flush=True,
        )
        runs, faults = runs + len(outcomes), faults + len(failed)
print(f"{runs:,} mutations, {faults} faults.")
sys.exit(bool(faults))
