"""Whether error bars hold when a lab makes one or two mistakes: 200 seeded, simulated recordings."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.timing import Row
from tests.mistakes.trials import random_mistakes, trial

FIRST_SEED = 2000
"""The seeds below have been used for tests and for debugging."""


def outcome_of(seed):
    names, mistakes = random_mistakes(seed)
    with tempfile.TemporaryDirectory() as scratch:
        return names, trial(Path(scratch), seed, mistakes)


def summary(outcomes):
    errors, bars = (np.concatenate([getattr(each, name) for each in outcomes]) for name in ("errors", "bars"))
    refused = sum(each.refusal is not None for each in outcomes)
    text = (
        f"{refused} refused; {len(errors) / sum(each.true_poses for each in outcomes):.0%} of poses written"
    )
    if len(errors):
        text += (
            f"; {np.mean(errors <= bars):.1%} inside their bar, the worst at {max(errors / bars):.2f} bars"
        )
        text += f"; error {np.median(errors):.2f} mm (median), {errors.max():.2f} (largest)"
        text += f"; median bar {np.median(bars):.2f} mm"
    return text


def run(large):
    by_mistake, outcomes = defaultdict(list), []
    for seed in range(FIRST_SEED, FIRST_SEED + (200 if large else 10)):
        names, outcome = outcome_of(seed)
        outcomes.append(outcome)
        # Poses in metres leave nothing to score, so they would hide the other mistake's figures.
        for name in ["metres"] if "metres" in names else names:
            by_mistake[name].append(outcome)
    yield Row(f"{len(outcomes)} recordings with mistakes", remark=summary(outcomes))
    for name, own in sorted(by_mistake.items()):
        yield Row(f"  {name}, in {len(own)}", remark=summary(own))
