"""LSTM, GRU and RNN."""

import math
from collections.abc import Callable, Sequence

from converter.importers.common.lowering import choice
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands
from schemas.graph import FLOAT32, INT32, Array
from schemas.ops.traits import agree

# The numbers of gates and of states, and the usual activations.
CELLS = {
    "RNN": (1, 1, ["Tanh"]),
    "GRU": (3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}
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


@lowers(*CELLS, since=7)
def layer(
    *inputs: Array | None,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    clip: float = math.inf,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: bool = False,
    input_forget: bool = False,
    op_type: str,
) -> list[Array]:
    gates, states, usual = CELLS[op_type]
    x, weights, recurrence, bias, lengths, *initial, peepholes = (*inputs, *[None] * 7)[:8]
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
        input_bias, hidden_bias = b.split(b.take(bias, index, 0), [gates * size] * 2, 0)
        w, r = b.take(weights, index, 0), b.take(recurrence, index, 0)
        zeros = b.full((x.shape[1], size), 0, FLOAT32)
        state = [b.take(given, index, layout) if given else zeros for given in initial[:states]]
        run = b.Recurrence(x, state, w, r, input_bias, hidden_bias, own, clip, lengths, reverse)
        if op_type == "LSTM":
            results.append(run.lstm(peepholes and b.take(peepholes, index, 0), input_forget))
        else:
            results.append(run.gru(linear_before_reset) if op_type == "GRU" else run.rnn())
    outputs, *finals = zip(*results, strict=True)
    y = b.move_axis(b.stack(outputs, 1), 2, 0) if layout else b.stack(outputs, 1)
    return [y, *(b.stack(final, layout) for final in finals)]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[b.Activation]:
    """The alphas and betas go, in order, to the activations that take one."""
    given = iter(alphas), iter(betas)

    def bound(name: str) -> b.Activation:
        function, defaults = ACTIVATIONS[choice("the activation", name.lower(), *ACTIVATIONS)]
        parameters = [next(rest, default) for rest, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return list(map(bound, names))
