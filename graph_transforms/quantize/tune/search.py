"""Tries each way of tuning, and keeps what measures better on samples that did not shape it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graph_transforms.context import Calibrator
from graph_transforms.modes import Scheme
from graph_transforms.quantize.tune.candidate import Candidate, Rounded
from graph_transforms.quantize.tune.clip import clipped, coarsest, halved, histograms, saturated
from graph_transforms.quantize.tune.equalize import Recipe, equalized
from graph_transforms.quantize.tune.extremes import Extremes
from graph_transforms.quantize.tune.rounding import round_weights
from graph_transforms.quantize.tune.scoring import Scorer

RECIPES = [Recipe(strength, sigmoid) for sigmoid in (False, True) for strength in (0.5, 0.75, 1)]
MOST_SUSPECTS, MOST_HALVINGS = 6, 3
EXTRA_OP_DB = 0.5  # what a recipe has to gain before it may cost time


def tune(
    plain: Candidate, extremes: Extremes, scheme: Scheme, fit: Calibrator, scorer: Scorer
) -> Candidate:
    """Never worse than `plain` on the scorer's samples. `extremes` are by channel."""
    scores: list[tuple[float, Candidate]] = []

    def best_of(candidates: Iterable[Candidate]) -> Candidate:
        for candidate in candidates:
            handicap = EXTRA_OP_DB * (len(candidate.graph.live) > len(plain.graph.live))
            scores.append((scorer.score(candidate, scheme).mean_db - handicap, candidate))
            scores[:] = [max(scores, key=lambda entry: entry[0])]
        return scores[0][1]

    best = best_of([plain])
    if scheme.mode in ("int8", "uint8"):
        best = best_of(_rescaled(plain, extremes, scheme))
        counts = histograms(best, fit)
        suspects = coarsest(best, counts)[:MOST_SUSPECTS]
        best = best_of(clipped(best, counts))
        for arrays in suspects:
            for _ in range(MOST_HALVINGS):
                trial = halved(best, arrays)
                best = best_of([trial])
                if best is not trial:
                    break
    elif scheme.mode == "int16x8":  # only the weights are short of bits
        recipes = (Recipe(0.25), Recipe(0.5))
        best = best_of(filter(None, (equalized(plain, extremes, scheme, r) for r in recipes)))
    rounded = _rounded(best, fit, scheme)
    return best_of([rounded] if rounded.rounded else [])


def _rescaled(plain: Candidate, extremes: Extremes, scheme: Scheme) -> Iterator[Candidate]:
    if (trimmed := saturated(plain)).ranges != plain.ranges:
        yield replace(trimmed, steps=("saturated ranges",))
    for recipe in RECIPES:
        if candidate := equalized(plain, extremes, scheme, recipe):
            yield saturated(candidate)


def _rounded(candidate: Candidate, calibrator: Calibrator, scheme: Scheme) -> Candidate:
    """The rounded constants are kept aside, as a layer that is widened later needs its own."""
    modes = {op: scheme.mode_of(op) for op in candidate.graph.operators()}
    constants = round_weights(candidate.graph, calibrator, modes, scheme.per_tensor)
    rounded = {op: Rounded(modes[op], constants[op]) for op in constants}
    steps = (*candidate.steps, "weights rounded against their inputs")
    return replace(candidate, steps=steps, rounded=rounded)
