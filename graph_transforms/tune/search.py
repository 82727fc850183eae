"""Tries each way of tuning, and keeps what measures better on samples that did not shape it."""

from collections.abc import Iterator
from dataclasses import replace

from graph_transforms.quantize.plan import Scheme
from graph_transforms.quantize.weights import is_layer
from graph_transforms.tune.candidate import Candidate
from graph_transforms.tune.clip import clipped, saturated
from graph_transforms.tune.equalize import Recipe, equalized
from graph_transforms.tune.extremes import Extremes
from graph_transforms.tune.probe import Probe
from graph_transforms.tune.rounding import round_weights
from graph_transforms.tune.scoring import Judge

RECIPES = (Recipe(0.5), Recipe(0.75), Recipe(0.6, through_sigmoid=True))
EXTRA_OP_DB = 0.5  # what a recipe has to gain before it may cost time


def tune(
    plain: Candidate, extremes: Extremes, scheme: Scheme, fit: Probe, judge: Judge
) -> Candidate:
    """Never worse than `plain` on the judge's samples. `extremes` are by channel."""
    best, score = plain, judge.score(plain, scheme).mean_db
    for candidate, handicap in _rescaled(plain, extremes, scheme):
        if (found := judge.score(candidate, scheme).mean_db) > score + handicap:
            best, score = candidate, found
    steps = [clipped] * (scheme.mode in ("int8", "uint8"))
    for step in [*steps, lambda candidate, probe: _rounded(candidate, probe, scheme)]:
        candidate = step(best, fit)
        if (found := judge.score(candidate, scheme).mean_db) > score:
            best, score = candidate, found
    return best


def _rescaled(
    plain: Candidate, extremes: Extremes, scheme: Scheme
) -> Iterator[tuple[Candidate, float]]:
    if scheme.mode not in ("int8", "uint8"):
        return
    if (trimmed := saturated(plain)).ranges != plain.ranges:
        yield replace(trimmed, steps=("saturated ranges",)), 0.0
    for recipe in RECIPES:
        if candidate := equalized(plain, extremes, scheme, recipe):
            yield saturated(candidate), EXTRA_OP_DB * recipe.through_sigmoid


def _rounded(candidate: Candidate, probe: Probe, scheme: Scheme) -> Candidate:
    """The rounded constants are kept aside, as a layer that is widened later needs its own."""
    twin = candidate.copy("weights rounded against their inputs")
    layers = {op: list(op.inputs) for op in twin.graph.operators() if is_layer(op)}
    round_weights(twin.graph, probe, {op: scheme.mode_of(op) for op in layers})
    for op, before in layers.items():
        if changed := {i: new for i, new in enumerate(op.inputs) if new not in before}:
            twin.rounded[op], op.inputs = (scheme.mode_of(op), changed), before
    twin.graph.relink()
    return twin
