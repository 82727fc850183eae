"""Scores the source and the file against labels, where the source's answers bear the labels out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from converter.comparison.comparison import Comparison
from converter.reports.verification import OutputFigures
from converter.samples.sample import Labels
from schemas.diagnostics import Diagnostics
from schemas.metrics import share_interval

LEAST_REPEATS = 3  # of a mistake, before it counts as a sign of another order
RENUMBER = "Number the labels, or name the folders, by each class's index in the output."


class Reading(NamedTuple):
    """One way to take the labels for the indices of an output."""

    comparison: Comparison
    order: str
    classes: Sequence[int]

    def hits(self, answers: Sequence[int]) -> int:
        return sum(map(int.__eq__, answers, self.classes))

    @property
    def source_hits(self) -> int:
        return self.hits(self.comparison.source_classes)


def figures_with_accuracy(
    comparisons: Sequence[Comparison], labels: dict[str, Labels], log: Diagnostics
) -> list[OutputFigures]:
    """`labels` are by signature. In each, they go to the output that they suit best."""
    figures = {each: each.figures for each in comparisons}
    for key, given in labels.items():
        own = [each for each in comparisons if each.output.signature == key]
        rows = [each for each in own if len(each.source_classes) == len(given.values)]
        readings = [reading for each in rows for reading in _readings(each, given)]
        best = max(readings, key=lambda reading: reading.source_hits, default=None)
        if doubt := _doubt(best) if best else _misfit(rows, given):
            log.note(f"No accuracy is given, as {doubt}")
        elif best:
            total, hits = len(best.classes), best.hits(best.comparison.file_classes)
            figures[best.comparison] = replace(
                figures[best.comparison],
                accuracy=hits / total,
                accuracy_interval=share_interval(hits, total),
                source_accuracy=best.source_hits / total,
                source_accuracy_interval=share_interval(best.source_hits, total),
                labels=best.order,
            )
    return list(figures.values())


def _readings(comparison: Comparison, labels: Labels) -> Iterator[Reading]:
    width, folders, values = comparison.class_count, labels.folders, labels.values
    if not folders and min(values) >= 0 and max(values) < width:
        yield Reading(comparison, "the given labels", values)
    if folders and all(name.isdecimal() and int(name) < width for name in folders):
        yield Reading(comparison, "the folders' numbers", [int(folders[i]) for i in values])
    if folders and len(folders) == width:
        yield Reading(comparison, "the folders in sorted order", values)
    if folders and len(folders) == width - 1:
        order = "the folders in sorted order, after a background class"
        yield Reading(comparison, order, [index + 1 for index in values])


def _misfit(rows: Sequence[Comparison], labels: Labels) -> str:
    if not rows:
        return "no output has one row of class scores for each label."
    given = f"the labels run from {min(labels.values)} to {max(labels.values)}"
    if labels.folders:
        given = f"the pictures lie in {len(labels.folders)} folders"
    return f"{given}, and {rows[0].output} has {rows[0].class_count} classes. {RENUMBER}"


def _doubt(reading: Reading) -> str:
    """Why the labels seem not to be the model's classes. Empty if nothing says so."""
    hits, total, kinds = reading.source_hits, len(reading.classes), len(set(reading.classes))
    if kinds == 1:  # as from a loader that must yield something
        return "all the labels are the same."
    right = f"by {reading.order} the source gets {hits} of {total} right"
    repeats = _repeated_mistakes(reading)
    if repeats >= LEAST_REPEATS and repeats >= (total - hits) / 3:
        return f"{right}, and its mistakes suggest another order of the classes. {RENUMBER}"
    chance = 1 / kinds
    if share_interval(hits, total)[0] <= chance and hits / total < (1 + chance) / 2:
        return (
            f"{right}, which guessing might too. Check the order of the classes, and that the "
            "samples are prepared as in training."
        )
    return ""


def _repeated_mistakes(reading: Reading) -> int:
    """How many mistakes another order would mend, beyond the first of each label."""
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    for label, answer in zip(reading.classes, reading.comparison.source_classes, strict=True):
        answers[label][answer] += 1
    usual = {label: each.most_common(1)[0] for label, each in answers.items()}
    # A weak class is taken for another one, which is itself recognized. No order mends that.
    claims = Counter(answer for answer, _ in usual.values())
    return sum(
        max(count - 1 - answers[label][label], 0)
        for label, (answer, count) in usual.items()
        if claims[answer] == 1
    )
