"""LSTM, GRU and RNN. The inputs of all steps are projected at once, before the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from converter.importers.common.lowering import choice
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands
from schemas.graph import FLOAT32, INT32, Array, constant
from schemas.ops.traits import agree

Function = Callable[[Array], Array]
Cell = Callable[[Array, list[Array]], list[Array]]  # a projected input and the states, hidden first

# Each with the defaults of the alpha and beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (ops.RELU, ()),
    "tanh": (ops.TANH, ()),
    "sigmoid": (ops.LOGISTIC, ()),
    "affine": (lambda x, alpha, beta: ops.ADD(b.scale(x, alpha), beta), (1.0, 0.0)),
    "leakyrelu": (b.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.SELECT_V2(ops.GREATER(x, alpha), x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: b.scale(ops.TANH(b.scale(x, beta)), alpha), (1.0, 1.0)),
    "hardsigmoid": (b.hard_sigmoid, (0.2, 0.5)),
    "elu": (b.elu, (1.0,)),
    "softsign": (b.softsign, ()),
    "softplus": (b.softplus, ()),
}


@dataclass(frozen=True)
class _Direction:
    index: int
    recurrence: Array
    input_bias: Array
    hidden_bias: Array
    activations: Sequence[Function]
    clipped: Function

    @property
    def bias(self) -> Array:
        return ops.ADD(self.input_bias, self.hidden_bias)


@lowers("RNN", since=7)
def rnn(*inputs: Array | None, **attributes: Any) -> list[Array]:
    def cell(d: _Direction) -> tuple[Array, Cell]:
        recur, (f,) = _dense(d.recurrence), d.activations
        return d.bias, lambda x, state: [f(d.clipped(ops.ADD(x, recur(state[0]))))]

    return _layer(cell, 1, 1, ["Tanh"], inputs, **attributes)


@lowers("GRU", since=7)
def gru(*inputs: Array | None, linear_before_reset: int = 0, **attributes: Any) -> list[Array]:
    def cell(d: _Direction) -> tuple[Array, Cell]:
        (f, g), size = d.activations, d.recurrence.shape[1]
        parts = [2 * size, size]
        if linear_before_reset:
            recur = _dense(d.recurrence, d.hidden_bias)
        else:
            recur, recur_reset = map(_dense, b.split(d.recurrence, parts, 0))

        def step(x: Array, state: list[Array]) -> list[Array]:
            (h,), (x_gates, x_new) = state, b.split(x, parts, 1)
            h_gates, *h_new = b.split(recur(h), parts, 1) if linear_before_reset else [recur(h)]
            update, reset = b.split(f(d.clipped(ops.ADD(x_gates, h_gates))), [size] * 2, 1)
            kept = ops.MUL(reset, h_new[0]) if h_new else recur_reset(ops.MUL(reset, h))
            new = g(d.clipped(ops.ADD(x_new, kept)))
            return [ops.ADD(new, ops.MUL(update, ops.SUB(h, new)))]

        return d.input_bias if linear_before_reset else d.bias, step

    return _layer(cell, 3, 1, ["Sigmoid", "Tanh"], inputs, **attributes)


@lowers("LSTM", since=7)
def lstm(*inputs: Array | None, input_forget: int = 0, **attributes: Any) -> list[Array]:
    peepholes = inputs[7] if len(inputs) > 7 else None

    def cell(d: _Direction) -> tuple[Array, Cell]:
        recur, (f, g, h), size = _dense(d.recurrence), d.activations, d.recurrence.shape[1]
        peeps = b.split(b.take(peepholes, d.index, 0), [size] * 3, 0) if peepholes else []

        def step(x: Array, state: list[Array]) -> list[Array]:
            sums = b.split(ops.ADD(x, recur(state[0])), [size] * 4, 1)  # input, output, forget, new

            def gate(which: int, memory: Array) -> Array:
                y = ops.ADD(sums[which], ops.MUL(memory, peeps[which])) if peeps else sums[which]
                return f(d.clipped(y))

            admit = gate(0, state[1])
            keep = ops.SUB(1, admit) if input_forget else gate(2, state[1])
            memory = ops.ADD(ops.MUL(keep, state[1]), ops.MUL(admit, g(d.clipped(sums[3]))))
            return [ops.MUL(gate(1, memory), h(memory)), memory]

        return d.bias, step

    return _layer(cell, 4, 2, ["Sigmoid", "Tanh", "Tanh"], inputs, **attributes)


@lowers("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    return b.reverse_sequence(x, lengths, time_axis, batch_axis)


def _layer(
    cell: Callable[[_Direction], tuple[Array, Cell]],
    gates: int,
    states: int,
    usual: list[str],
    inputs: Sequence[Array | None],
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    clip: float = np.inf,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **others: Any,
) -> list[Array]:
    for name in others:
        choice("the attribute", name)
    x, weights, recurrence, bias, lengths, *initial = (*inputs, *[None] * 7)[: 5 + states]
    if not (x and weights and recurrence) or {x.rank, weights.rank, recurrence.rank} != {3}:
        raise InvalidOperands("X, W and R must have rank 3")
    choice("direction", direction, "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    agree(weights.shape[0], len(backwards), "the numbers of weight sets and of directions")
    size = agree(recurrence.shape[2], hidden_size or recurrence.shape[2], "R and hidden_size")
    functions = _activations(
        activations or usual * len(backwards), activation_alpha, activation_beta
    )
    if len(functions) < len(usual) * len(backwards):
        raise InvalidOperands(f"each direction needs {len(usual)} activations")
    bias = bias or b.full((len(backwards), 2 * gates * size), 0, FLOAT32)
    x = b.move_axis(x, layout, 0)
    lengths = lengths and b.expand_dims(b.cast(lengths, INT32), 1)
    if lengths and lengths.data is not None and set(lengths.data.flat) == {x.shape[0]}:
        lengths = None

    results = []
    for index, reverse in enumerate(backwards):
        own = functions[index * len(usual) :][: len(usual)]
        biases = b.split(b.take(bias, index, 0), [gates * size] * 2, 0)
        clipped = partial(b.clamp, low=-clip, high=clip)
        offset, step = cell(
            _Direction(index, b.take(recurrence, index, 0), biases[0], biases[1], own, clipped)
        )
        projected = _dense(b.take(weights, index, 0), offset)(x)
        zeros = b.full((x.shape[1], size), 0, FLOAT32)
        state = [b.take(given, index, layout) if given else zeros for given in initial]
        results.append(_run(step, projected, state, lengths, reverse))
    outputs, *finals = zip(*results, strict=True)
    y = b.move_axis(b.stack(outputs, 1), 2, 0) if layout else b.stack(outputs, 1)
    return [y, *(b.stack(final, layout) for final in finals)]


def _run(
    cell: Cell, projected: Array, state: list[Array], lengths: Array | None, reverse: bool
) -> list[Array]:
    """Every step's hidden state, then the final states. A row rests outside its length."""

    def step(index: Array, before: list[Array]) -> tuple[list[Array], list[Array]]:
        after = cell(b.row(projected, index), before)
        if not lengths:
            return after, after[:1]
        live = ops.LESS(index, lengths)
        kept = [ops.SELECT_V2(live, new, old) for new, old in zip(after, before, strict=True)]
        return kept, [ops.SELECT_V2(live, after[0], 0)]

    final, outputs = b.scan(step, state, projected.shape[0], reverse)
    if lengths:  # as onnxruntime has it
        final = [ops.SELECT_V2(ops.GREATER(lengths, 0), each, 0) for each in final]
    return outputs + final


def _dense(weights: Array, bias: Array | None = None) -> Function:
    """Every call reads the same weights, so they are stored once."""
    if weights.data is not None and (not bias or bias.data is not None):
        offset = bias or constant(np.zeros(len(weights.data), FLOAT32))
        return lambda x: ops.FULLY_CONNECTED(x, weights, offset, keep_num_dims=True)
    columns = b.transpose(weights, (1, 0))
    return lambda x: ops.ADD(b.matmul(x, columns), bias) if bias else b.matmul(x, columns)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Function]:
    """The alphas and betas go, in order, to the activations that take one."""
    given = iter(alphas), iter(betas)

    def bound(name: str) -> Function:
        function, defaults = ACTIVATIONS[choice("the activation", name.lower(), *ACTIVATIONS)]
        parameters = [next(rest, default) for rest, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return list(map(bound, names))
