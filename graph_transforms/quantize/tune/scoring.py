"""How close a candidate comes to the float graph, on samples that did not shape it."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from graph_transforms.quantize.plan.precision import Scheme
from graph_transforms.quantize.tune.calibrator import Calibrator
from graph_transforms.quantize.tune.candidate import Candidate
from schemas import ops
from schemas.diagnostics import ConversionError
from schemas.graph import FLOAT32, Array, Graph, Operator, Values
from schemas.sqnr import HUGE, decibels, seams_of

BEST_DB = 100.0  # beyond it, differences are float32's own noise
# Probabilities show an error only on the rare doubtful sample. Logits show it on every one.
LOGITS_WEIGHT, SOFTMAX_DEPTH, SIGMOID_DEPTH = 4, 20.0, 6.0
WHOLE: tuple[int, list[int]] = 0, []  # an axis with no seams
MOVES = (ops.DEQUANTIZE, ops.QUANTIZE, ops.RESHAPE, ops.TRANSPOSE, ops.CONCATENATION)


class Score(NamedTuple):
    outputs: dict[str, float]  # SQNR in dB
    mean_db: float  # over the outputs, with the parts of a final concatenation counted apart


FAILED = Score({}, -np.inf)


class Scorer:
    def __init__(self, graph: Graph, probe: Calibrator) -> None:
        self.probe = probe
        self.positions = [i for i, y in enumerate(graph.outputs) if y.dtype == FLOAT32]
        self.names = [graph.output_names[i] for i in self.positions]
        self.seams = [next(iter(seams_of(graph.outputs[i]).items()), WHOLE) for i in self.positions]
        self.expected = self._results(graph)

    def _results(self, graph: Graph) -> list[list[Values]]:
        """For each sample the outputs, and then the logits of those that are probabilities."""
        outputs = [graph.outputs[i] for i in self.positions]
        squashes = [op for output in outputs for op in _squashes(output)]
        return [
            [*row[: len(outputs)], *map(_telling, squashes, row[len(outputs) :])]
            for row in self.probe.observe(graph, outputs + [op.inputs[0] for op in squashes])
        ]

    def score(self, candidate: Candidate, scheme: Scheme) -> Score:
        """A candidate that does not run has failed. Inputs stay float, which changes no result."""
        try:
            graph, _ = candidate.quantized(scheme.with_float_inputs())
            results = self._results(graph)
        except ConversionError:
            return FAILED
        columns = zip(zip(*results, strict=True), zip(*self.expected, strict=True), strict=False)
        totals, parts = [], []
        for (got, want), seams in zip(columns, chain(self.seams, repeat(WHOLE)), strict=False):
            energies = np.sum([_energies(*pair, *seams) for pair in zip(got, want, strict=True)], 0)
            totals.append(_decibels(*energies.sum(0)))
            found = [_decibels(signal, noise) for signal, noise in energies if signal]
            parts += found * (1 if len(totals) <= len(self.names) else LOGITS_WEIGHT)
        return Score(dict(zip(self.names, totals, strict=False)), float(np.mean(parts or [0.0])))


def _squashes(output: Array) -> Iterator[Operator]:
    """The softmaxes and sigmoids whose results are only moved into the output."""
    pending = [output]
    for array in pending:
        if op := array.made_by(*MOVES):
            pending += op.spec.data_operands(op.inputs)
        elif op := array.made_by(ops.SOFTMAX, ops.LOGISTIC):
            yield op


def _telling(squash: Operator, logits: Values) -> Values:
    """Without the differences that the op hides."""
    if squash.spec is ops.LOGISTIC:
        return np.asarray(logits.clip(-SIGMOID_DEPTH, SIGMOID_DEPTH) + SIGMOID_DEPTH)
    return np.asarray(np.maximum(logits - logits.max(-1, keepdims=True), -SOFTMAX_DEPTH))


def _energies(got: Values, want: Values, axis: int, seams: list[int]) -> Values:
    """Signal and noise for each part. A result of another length is all noise."""
    got = got if got.shape == want.shape else np.zeros_like(want)
    is_real = np.abs(want) < HUGE
    signal = np.where(is_real, want, 0).astype(float)
    error = np.where(is_real, np.nan_to_num(got, nan=HUGE).clip(-HUGE, HUGE), 0) - signal
    parts = (np.split(np.atleast_1d(values), seams, axis) for values in (signal, error))
    return np.array([[np.square(part).sum() for part in row] for row in parts]).T


def _decibels(signal: float, noise: float) -> float:
    return min(decibels(signal, noise), BEST_DB)
