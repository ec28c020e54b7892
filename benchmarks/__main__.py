"""Runs every benchmark, or those named, and prints each time beside its peer's."""

import argparse
import importlib
from pathlib import Path

names = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
parser.add_argument("--large", action="store_true", help="the full sizes behind docs/figures.md")
options = parser.parse_args()
for name in options.names or names:
    print(f"\n{name}")
    for row in importlib.import_module(f"benchmarks.bench_{name}").run(options.large):
        print(f"  {row}", flush=True)
