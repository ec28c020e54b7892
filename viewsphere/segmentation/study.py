"""Scoring folders of segmentations, and the whole study of Ikkala et al.: train, segment, score.

The default method keeps its shipped weights. Times per frame are measured while all cores are in use.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import FitError, InputError
from viewsphere.io.images import size_of
from viewsphere.segmentation.data.frames import Split, TabletopFrame, files_by_stem, for_each_frame
from viewsphere.segmentation.data.labelled_sets import LabelledSet
from viewsphere.segmentation.data.labels import LABEL_SUFFIXES, read_labels
from viewsphere.segmentation.data.toy_dataset import TRAIN_SHARE, draw_splits, name_groups
from viewsphere.segmentation.scores import FrameScore, MeanWithInterval, bootstrap, f_scores, score_frame


@dataclass(frozen=True)
class Summary:
    """The mean true and false positive rates of some frames."""

    frames: int
    tp: MeanWithInterval
    fp: MeanWithInterval

    @classmethod
    def of(cls, scores: Sequence[FrameScore]) -> "Summary":
        return cls(len(scores), bootstrap([s.tp for s in scores]), bootstrap([s.fp for s in scores]))

    def as_json(self) -> dict[str, Any]:
        rates = {
            "tp": self.tp.mean,
            "fp": self.fp.mean,
            "tp_interval": self.tp[1:],
            "fp_interval": self.fp[1:],
        }
        return rates | {"frames": self.frames}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of one folder of results."""

    name: str
    results: dict[str, Path]
    scores: dict[str, FrameScore]
    overall: Summary
    groups: dict[str, Summary]
    """Summaries by the number of objects, the fewest first."""
    notices: list[str]
    problems: list[str]
    """One message for each frame that could not be scored."""
    seconds: float | None = None
    """The median time per frame, where the study ran the method itself."""

    def segments(self, name: str, truth: Array) -> Array:
        return read_labels(self.results[name]) if name in self.results else np.zeros_like(truth)

    def as_json(self) -> dict[str, Any]:
        return self.overall.as_json() | {
            "seconds": self.seconds,
            "groups": {name: summary.as_json() for name, summary in self.groups.items()},
            "per_frame": {
                name: {"tp": s.tp, "fp": s.fp, "objects": s.objects} for name, s in self.scores.items()
            },
            "notices": self.notices,
            "problems": self.problems,
        }


def evaluate_segmentation(truth: LabelledSet, folder: Path, split: Split | None = None) -> Evaluation:
    """Scores the frames that have a result in `folder`; with `split`, the split's others too, as missed."""
    results = files_by_stem(folder, LABEL_SUFFIXES)
    frames = truth.of_split(split) if split else [frame for frame in truth.frames if frame.name in results]
    if split and not frames:
        raise InputError(f"The ground truth has no frames in the split '{split}'.")
    if not split and not frames:
        raise InputError(
            f"{folder} holds no label image named like the ground truth's, as {truth.frames[0].name}.png."
        )

    def score(frame: TabletopFrame) -> FrameScore:
        labels = frame.truth()
        segments = read_labels(results[frame.name]) if frame.name in results else np.zeros_like(labels)
        if segments.shape != labels.shape:
            sizes = "{}×{}, but the ground truth is {}×{}".format(*size_of(segments), *size_of(labels))
            raise InputError(f"{results[frame.name]}: the labels are {sizes}. Save them at the same size.")
        return score_frame(labels, segments)

    problems: list[str] = []
    scored = dict(for_each_frame(score, frames, problems, f"Scoring {folder.name}"))
    scores = {name: score for name, score in scored.items() if score.objects}
    if not scores:
        raise InputError(
            " ".join(["No frame could be scored.", *(problems[:1] or ["None shows an object."])])
        )
    stated = {frame.name: frame.group for frame in frames}
    members: dict[str, list[FrameScore]] = {}
    counted = zip(scores, name_groups([score.objects for score in scores.values()]), strict=True)
    for name, group in sorted(counted, key=lambda entry: scores[entry[0]].objects):
        members.setdefault(stated[name] or group, []).append(scores[name])
    groups = {name: Summary.of(group) for name, group in members.items()}

    splits = {frame.split for frame in frames}
    lacking = [frame.name for frame in truth.frames if frame.split in splits and frame.name not in results]
    known = {frame.name for frame in truth.frames}
    notices = [
        f"{folder}: {what}: {', '.join(names[:5])}{f' and {len(names) - 5} more' * (len(names) > 5)}."
        for what, names in (
            ("no result, so counted as missed" if split else "no result, so not scored", lacking),
            ("no ground truth, so not scored", [name for name in results if name not in known]),
            ("no object in the ground truth, so not scored", [name for name in scored if name not in scores]),
        )
        if names
    ]
    overall = Summary.of(list(scores.values()))
    return Evaluation(folder.absolute().name, results, scores, overall, groups, notices, problems)


@dataclass(frozen=True)
class FeatureScores:
    """The F-score of each feature at one of V4R's two levels."""

    pairs: int
    prior: float
    """The share of the pairs that lie on one object."""
    f_scores: dict[str, float]


def score_features(examples: Sequence[Any]) -> dict[str, FeatureScores]:
    """Scores V4R's features on its examples. Those of colour are scored on frames that have colour."""
    from viewsphere.segmentation.relations import FEATURES, NEED_COLOUR
    from viewsphere.segmentation.v4r import labelled_pairs

    levels = {}
    for level, names in FEATURES.items():
        features, same = labelled_pairs(examples, level)
        coloured = f_scores(*labelled_pairs([example for example in examples if example.colour], level))
        scores = np.where(np.isin(list(names), NEED_COLOUR), coloured, f_scores(features, same)).tolist()
        levels[level] = FeatureScores(
            len(same), float(same.sum() / max(len(same), 1)), dict(zip(names, scores, strict=True))
        )
    return levels


@dataclass(eq=False)
class Study:
    """Several methods' evaluations on one labelled set, as the report shows them."""

    truth: LabelledSet
    evaluations: list[Evaluation] = field(default_factory=list)
    features: dict[str, FeatureScores] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, evaluation: Evaluation) -> None:
        taken = {earlier.name for earlier in self.evaluations}
        name = f"{evaluation.name} ({len(taken) + 1})" if evaluation.name in taken else evaluation.name
        self.evaluations.append(replace(evaluation, name=name))
        self.notices += evaluation.notices
        self.problems = list(dict.fromkeys(self.problems + evaluation.problems))

    def measure_features(self, frames: Sequence[TabletopFrame]) -> list[Any]:
        """Fills in `features`. Returns V4R's examples, so that training need not measure them again."""
        from viewsphere.segmentation.methods import collect_examples

        examples = collect_examples(frames, "v4r", self.problems)
        self.features = score_features(examples)
        return examples

    def as_json(self) -> dict[str, Any]:
        """All figures. The first method's stand at the top level too."""
        return self.evaluations[0].as_json() | {
            "format_version": 1,
            "convention": self.truth.convention,
            "methods": {evaluation.name: evaluation.as_json() for evaluation in self.evaluations},
            "features": {level: vars(scores) for level, scores in self.features.items()},
            "notices": self.notices,
            "problems": self.problems,
        }


def with_splits(truth: LabelledSet, seed: int = 0) -> LabelledSet:
    """The set's own split if every frame has one, else a seeded one."""
    if all(frame.split for frame in truth.frames):
        return truth
    splits = draw_splits([""] * len(truth.frames), TRAIN_SHARE, seed)
    return replace(
        truth, frames=[replace(f, split=split) for f, split in zip(truth.frames, splits, strict=True)]
    )


def run_study(truth: LabelledSet, out: Path, methods: Sequence[str] = (), seed: int = 0) -> Study:
    """Trains V4R on the training frames, then runs each method on the test frames and scores it."""
    from viewsphere.segmentation.methods import METHODS, method_named, segment_frames
    from viewsphere.segmentation.v4r import V4rModel, train_v4r
    from viewsphere.segmentation.weight_files import write_weights

    learners = {name: method_named(name).learner for name in methods or METHODS}
    study = Study(with_splits(truth, seed))
    train, test = study.truth.of_split("train"), study.truth.of_split("test")
    if not test:
        raise InputError("The set has no test frames. Export it with a smaller --train-share.")
    if not any(frame.read for frame in test):
        test[0].cloud()
    examples, v4r = study.measure_features(train), None
    trained = [name for name, learner in learners.items() if learner and learner.model is V4rModel]
    if trained:
        try:
            write_weights(out / "v4r.npz", v4r := train_v4r(examples))
        except FitError as error:
            study.notices.append(f"V4R uses its shipped weights. {error}")
    for name in learners:
        weights = v4r if name in trained else None
        (out / name).mkdir(parents=True)
        done = segment_frames(test, out / name, name, weights)
        if not done.seconds:
            raise InputError(f"No frame could be segmented. {done.problems[0]}")
        study.problems += done.problems
        evaluation = evaluate_segmentation(study.truth, out / name, "test")
        study.add(replace(evaluation, seconds=statistics.median(done.seconds.values())))
    return study
