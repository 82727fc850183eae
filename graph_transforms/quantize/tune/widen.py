"""Finds the cheapest layers to widen, so that every output reaches an SQNR.

An estimate of each node's noise at the outputs orders the choices, and the judge decides.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from graph_transforms.modes import INTEGER_MODES, is_match
from graph_transforms.quantize.plan.precision import Scheme
from graph_transforms.quantize.tune import costs
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.layer_errors import blame, node_of
from graph_transforms.quantize.tune.overrides import shortest_overrides
from graph_transforms.quantize.tune.scoring import Score, Scorer
from schemas.diagnostics import ConversionError
from schemas.graph import FLOAT32, Operator, Origin, Values

LADDERS = {  # for targets that have float kernels
    "int8": ("int8", "dynamic-int8", "float32"),
    "uint8": ("uint8", "dynamic-int8", "float32"),
    "int16x8": ("int16x8", "float32"),
    "dynamic-int4": ("dynamic-int4", "dynamic-int8", "float32"),
    "dynamic-int8": ("dynamic-int8", "float32"),
    "float16": ("float16", "float32"),
}
FIRMWARE_LADDERS = LADDERS | {"int8": ("int8", "int16x8"), "int16x8": ("int16x8",)}
STRETCHES, RETREATS = 10, 6  # each takes one score, and the bisection at most nine
NOISE_PRICES = np.logspace(-3, 6, 250)  # of the allowed noise, in sizes and times of the model
STEP_COST, BORDER_COST = 0.05, 0.5  # in average nodes; they keep the choice small and in one piece


def worst_db(score: Score) -> float:
    return min(score.outputs.values(), default=-np.inf)


def widen(
    candidate: Candidate,
    scheme: Scheme,
    judge: Scorer,
    goal: float,
    ladder: Sequence[str],
    fixed: Mapping[str, str],
) -> tuple[dict[str, str], Score]:
    """A `precision` that reaches the goal, or else the widest one, with its score.

    The ladder starts at the scheme's mode. No node gets narrower than the scheme has it, and the
    `fixed` pins stay.
    """
    search = _Search(candidate, scheme, judge, ladder, fixed)
    best = search.top
    if search.nodes and worst_db(search.score(best)) >= goal:
        choices = search.choices(10 ** (-goal / 10))
        first = bisect_left(choices, True, key=lambda each: worst_db(search.score(each)) >= goal)
        best = choices[first] if first < len(choices) else best
        for run in search.dearest_runs(best)[:RETREATS]:
            narrower = best.copy()
            narrower[run] -= 1
            best = narrower if worst_db(search.score(narrower)) >= goal else best
    return search.precision(best), search.score(best)


class _Search:
    """A choice is a rung of the ladder for each node, in running order."""

    def __init__(
        self,
        candidate: Candidate,
        scheme: Scheme,
        judge: Scorer,
        ladder: Sequence[str],
        fixed: Mapping[str, str],
    ) -> None:
        self.candidate, self.scheme, self.judge = candidate, scheme, judge
        self.ladder, self.fixed = ladder, fixed
        self.scores: dict[tuple[tuple[str, str], ...], Score] = {}
        self.nodes: dict[Origin, list[Operator]] = {}
        for op in candidate.graph.operators():
            is_real = any(array.dtype == FLOAT32 for array in op.inputs + op.outputs)
            if is_real and not any(is_match(op, pattern) for pattern in fixed):
                self.nodes.setdefault(node_of(op), []).append(op)
        groups = list(self.nodes.values())
        self.floor = np.array([ladder.index(scheme.mode_of(each[0])) for each in groups], int)
        self.top = np.full(len(groups), len(ladder) - 1)
        sizes, times = (
            np.reshape(
                [sum(price(op, mode) for op in each) for each in groups for mode in ladder],
                (-1, len(ladder)),
            )
            for price in (costs.bytes_of, costs.time_of)
        )
        size, time, count = sizes[:, 0].sum() + 1, times[:, 0].sum() + 1, len(groups) + 1
        self.costs = sizes / size + times / time + np.arange(len(ladder)) * STEP_COST / count
        self.borders = [
            costs.conversion_time(each[-1].output) / time + BORDER_COST / count for each in groups
        ]

    def precision(self, choice: Values) -> dict[str, str]:
        floats = [mode for mode in self.ladder if mode not in INTEGER_MODES]
        allowed = {}
        for operators, rung in zip(self.nodes.values(), choice, strict=True):
            mode = self.ladder[rung]
            for op in operators:
                has_constants = any(x.data is not None and x.dtype == FLOAT32 for x in op.inputs)
                is_affected = has_constants if mode == "float32" else bool(costs.weights_of(op))
                allowed[op] = [mode] if mode in INTEGER_MODES or is_affected else floats
        pins = shortest_overrides(allowed, self.ladder)
        return {key: mode for key, mode in pins.items() if key not in self.fixed} | {**self.fixed}

    def score(self, choice: Values) -> Score:
        precision = self.precision(choice)
        if (key := tuple(precision.items())) not in self.scores:
            scheme = replace(self.scheme, precision=precision)
            self.scores[key] = self.judge.score(self.candidate, scheme)
        return self.scores[key]

    def choices(self, allowed_noise: float) -> list[Values]:
        """The best trades of noise against cost, cheapest first, by Viterbi's algorithm."""
        kinds = np.array([mode if mode in INTEGER_MODES else "" for mode in self.ladder])
        converts, rungs = kinds[:, None] != kinds, np.arange(len(self.ladder))
        prices = np.where(rungs < self.floor[:, None], np.inf, self.costs)
        totals, steps = np.zeros((len(NOISE_PRICES), len(rungs))), []
        noises = self._output_noise() / allowed_noise
        for price, noise, border in zip(prices, noises, [0.0, *self.borders], strict=False):
            ways = totals[:, :, None] + border * converts
            steps.append(ways.argmin(1))
            totals = ways.min(1) + price + NOISE_PRICES[:, None] * noise
        path = [totals.argmin(1)]
        for step in reversed(steps[1:]):
            path.append(step[np.arange(len(step)), path[-1]])
        distinct = dict.fromkeys(map(tuple, np.transpose(path[::-1])))
        return [np.array(each) for each in distinct if each != tuple(self.floor)]

    def dearest_runs(self, choice: Values) -> list[list[int]]:
        """Neighbours that were widened alike, by what a step back would save."""
        rungs = np.where(choice > self.floor, choice, 0)
        runs = [list(run) for rung, run in groupby(range(len(rungs)), rungs.__getitem__) if rung]
        return sorted(
            runs,
            key=lambda run: np.sum(self.costs[run, choice[run] - 1] - self.costs[run, choice[run]]),
        )

    def _output_noise(self) -> Values:
        """By node and rung. Each stretch of the graph is scored with all else at its widest, and
        its nodes share that noise by their own errors."""
        noise = np.transpose([self._own_noise(rung) for rung in range(len(self.ladder))])
        indices, least = np.arange(len(noise)), _noise(self.score(self.top))
        for stretch in np.array_split(indices, min(STRETCHES, len(indices))):
            if own := noise[stretch, self.floor[stretch]].sum():
                alone = np.where(np.isin(indices, stretch), self.floor, self.top)
                measured = _noise(self.score(alone))
                noise[stretch] *= max(measured - least, measured / 100) / own
        return noise

    def _own_noise(self, rung: int) -> list[float]:
        if self.ladder[rung] == "float32":
            return [0.0] * len(self.nodes)
        scheme = replace(self.scheme, precision=self.precision(np.full_like(self.top, rung)))
        try:
            found = blame(self.candidate, scheme, self.judge.probe)
        except ConversionError:  # then all nodes count alike
            return [10.0**-rung] * len(self.nodes)
        return [found[node].noise if node in found else 0.0 for node in self.nodes]


def _noise(score: Score) -> float:
    """A model that does not run counts as far worse than one that gives zeros."""
    return float(10 ** (-max(worst_db(score), -20) / 10))
