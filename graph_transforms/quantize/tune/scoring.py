"""How close a candidate comes to the float graph, on samples that did not shape it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_transforms.context import Calibrator
from graph_transforms.modes import Scheme
from graph_transforms.quantize.tune.candidate import Candidate
from schemas import ops
from schemas.diagnostics import ConversionError
from schemas.graph import FLOAT32, Array, Graph, Operator, Values
from schemas.metrics import Difference, Metric, Outputs, compare, decibels, seams_of
from schemas.ops.spec import Move, moving

BEST_DB = 100.0  # beyond it, differences are float32's own noise
# Probabilities show an error only on the rare doubtful sample. Logits show it on every one.
LOGITS_WEIGHT = 4
SOFTMAX_DEPTH, SIGMOID_DEPTH = 20.0, 6.0


class Score(NamedTuple):
    worst_db: float  # the lowest SQNR of an output
    mean_db: float  # over the outputs, with the parts of a final concatenation counted apart
    metric: float = np.nan  # which meets no bound


FAILED = Score(-np.inf, -np.inf)


class Scorer:
    def __init__(self, graph: Graph, calibrator: Calibrator, metric: Metric | None = None) -> None:
        self.calibrator, self.metric = calibrator, metric
        outputs = graph.named_outputs
        self.seams = {name: seams_of(y) for name, y in outputs.items() if y.dtype == FLOAT32}
        self.expected = self._results(graph)

    def score(self, candidate: Candidate, scheme: Scheme) -> Score:
        """A candidate that does not run has failed. Inputs stay float, which changes no result."""
        try:
            graph, _ = candidate.quantized(scheme.with_float_inputs())
            results = self._results(graph)
        except ConversionError:
            return FAILED
        logits = [name for name in self.expected[0] if name.isdigit() and name in results[0]]
        names = [*self.seams, *logits]
        differences = {name: Difference(axes=self.seams.get(name, ())) for name in names}
        pairs = zip(map(_fitted, results, self.expected), self.expected, strict=True)
        figure = compare(pairs, differences, self.metric)
        outputs = (differences[name] for name in self.seams)
        totals = [_decibels(each.signal, each.noise) for each in outputs]
        parts = []
        for name, difference in differences.items():
            weight = LOGITS_WEIGHT if name in logits else 1
            parts += weight * _part_decibels(difference, self.seams.get(name, {}))
        metric = np.nan if figure is None else figure
        return Score(min(totals, default=-np.inf), float(np.mean(parts or [0.0])), metric)

    def _results(self, graph: Graph) -> list[Outputs]:
        """For each sample the outputs, and by number the logits of those that are probabilities."""
        outputs = graph.named_outputs
        names = list(outputs if self.metric else self.seams)
        squashes = [op for name in self.seams for op in _squashes(outputs[name])]
        arrays = [outputs[name] for name in names] + [op.inputs[0] for op in squashes]
        results: list[Outputs] = []
        for row in self.calibrator.observe(graph, arrays):
            logits = enumerate(map(_telling, squashes, row[len(names) :]))
            results.append(dict(zip(names, row, strict=False)) | {str(i): x for i, x in logits})
        return results or [{}]


def _squashes(output: Array) -> Iterator[Operator]:
    """The softmaxes and sigmoids whose results are only moved into the output."""
    pending = [output]
    for array in pending:
        if op := array.made_by(ops.SOFTMAX, ops.LOGISTIC):
            yield op
        elif op := array.made_by(*moving(Move.REARRANGES, Move.CONVERTS)):
            pending += op.spec.data_operands(op.inputs)


def _telling(squash: Operator, logits: Values) -> Values:
    """Without the differences that the op hides."""
    if squash.spec is ops.LOGISTIC:
        return np.asarray(logits.clip(-SIGMOID_DEPTH, SIGMOID_DEPTH) + SIGMOID_DEPTH)
    return np.asarray(np.maximum(logits - logits.max(-1, keepdims=True), -SOFTMAX_DEPTH))


def _fitted(results: Outputs, expected: Outputs) -> Outputs:
    """A result of another length is all noise."""
    return {
        name: values if values.shape == expected[name].shape else np.zeros_like(expected[name])
        for name, values in results.items()
        if name in expected
    }


def _part_decibels(difference: Difference, seams: dict[int, list[int]]) -> list[float]:
    energies = [(difference.signal, difference.noise)]
    for axis, sums in difference.by_axis.items():
        energies = [tuple(part.sum(1)) for part in np.split(sums, seams[axis], 1)]
    return [_decibels(signal, noise) for signal, noise in energies if signal]


def _decibels(signal: float, noise: float) -> float:
    return min(decibels(signal, noise), BEST_DB)
