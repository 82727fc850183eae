"""Tells a wrong value from a near tie or an ill-conditioned graph.

Where a file differs from onnxruntime, the source runs many times, with as much noise after each
node as rounding may put there. An element may be off by a few times as much as that moves it.
"""

from typing import Any

import numpy as np

from tools.fuzz.tracing import Step, Tensor, Trace

CLOSE, FLOAT_NOISE, MARGIN, MOST_RUNS = 1e-4, 2e-6, 3, 300
EXACT = """Abs Cast Ceil Clip Concat DepthToSpace Expand Flatten Floor Gather GatherElements
GatherND GlobalMaxPool Max MaxPool Min Neg OneHot Pad ReduceMax ReduceMin Relu Reshape Round Sign
Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where"""
# The error of these shrinks with their result. That of the others need not.
RELATIVE = "Add DequantizeLinear Div Exp Mul Pow Reciprocal Sqrt Sub"


class Judge:
    """Of one feed. `coarseness` is what quantizing may cost, as a share of a tensor's peak."""

    def __init__(self, graph: Trace, feed: int, coarseness: float) -> None:
        self.graph, self.feed, self.coarseness = graph, feed, coarseness
        self.numbers, self.runs = np.random.default_rng(feed), 0
        self.spread: dict[Tensor, Any] = dict.fromkeys(graph.outputs, 0.0)
        self.elements = self.unjudged = 0

    def fault(self, y: Tensor, got: Any) -> str | None:
        expected = y.values[self.feed].astype(float)
        peak = abs(expected).max()
        error = _distance(got, expected)
        close = CLOSE * (1 + peak) if y.dtype.kind == "f" else 0
        while (wrong := error > close + MARGIN * self.spread[y]).any():
            if self.runs == MOST_RUNS:
                at = np.argmax(np.where(wrong, error, 0))
                found = f"{got.flat[at]:.6g} for {expected.flat[at]:.6g}"
                return f"{wrong.sum()} of {wrong.size} values differ, such as {found}"
            self._run_with_noise()
        self.elements += error.size
        self.unjudged += int((error > 0.25 * (peak + 1)).sum())
        return None

    def _run_with_noise(self) -> None:
        self.runs += 1
        values = {x: self._noisy(x, x.values[self.feed], None) for x in self.graph.inputs}
        for step in self.graph.steps:
            operands = {x.name: values[x] for x in step.reads}
            if step.node.op_type == "QuantizeLinear":
                operands = {name: self._off_by_a_step(x, step) for name, x in operands.items()}
            try:
                results = step.session.run(None, operands)
            except Exception:  # the noise has pushed an index out of range
                return
            for y, value in zip(step.results, results, strict=True):
                values[y] = self._noisy(y, value, step.node.op_type)
        for y, spread in self.spread.items():
            self.spread[y] = np.maximum(spread, _distance(values[y], y.values[self.feed]))

    def _off_by_a_step(self, value: Any, step: Step) -> Any:
        """Integer kernels may miss by a step. But what saturates in the source stays saturated."""
        scale = np.frombuffer(step.constants[0].raw_data, np.float32)[0]
        return np.asarray(value + scale * self.numbers.uniform(-1, 1, value.shape), np.float32)

    def _noisy(self, y: Tensor, value: Any, op: str | None) -> Any:
        if y.dtype.kind != "f":
            return value
        size = _finite_size(value)
        amount: Any = 0
        if op and op not in EXACT.split():
            amount = FLOAT_NOISE * (size if op in RELATIVE.split() else 1 + size.max())
        if self.coarseness and not self._is_logged_probability(y, op):
            peak = max(_finite_size(each).max() for each in y.values)
            amount = amount + self.coarseness * peak
        if self.runs % 4 == 0 and np.ndim(amount) == 0 and amount:
            # Rounding also makes values equal, or zero, which noise never does.
            step = 2.0 ** np.floor(np.log2(amount * self.numbers.uniform(0.5, 2)))
            return np.asarray(np.round(value / step) * step, np.float32)
        return np.asarray(value + amount * self.numbers.uniform(-1, 1, value.shape), np.float32)

    def _is_logged_probability(self, y: Tensor, op: str | None) -> bool:
        """Rounding it would ruin the logarithm, and a converter can avoid that."""
        readers = [step.node.op_type for step in self.graph.steps if y in step.reads]
        return op in ("Softmax", "Sigmoid") and readers == ["Log"]


def _distance(a: Any, b: Any) -> Any:
    """NaN is infinitely far from everything."""
    return np.fmin(abs(a.astype(float) - b), np.inf)


def _finite_size(x: Any) -> Any:
    return np.where(np.isfinite(x), abs(x), 0)
