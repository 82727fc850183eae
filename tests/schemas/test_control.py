import numpy as np
import pytest

from graph_transforms.context import Context
from graph_transforms.fuse import fuse
from graph_transforms.interface.signatures import merge_twin_signatures
from graph_transforms.layout import optimize_layout
from graph_transforms.simplify import simplify
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import INT32, Model, constant
from schemas.interpreter import run_graph
from tests.graph_transforms.checks import legalize
from tests.graphs import RESOLVERS, model_of, op_names, placeholder, run_litert

ZERO = constant(0, INT32)


def check(inputs, outputs, *cases):
    """Each case is the inputs' values and the expected outputs. Returns the ops."""
    model = model_of(inputs, outputs)
    imported = next(model.copy().graphs())
    for graph in model.graphs():
        for rewrite in (simplify, optimize_layout, fuse):
            rewrite(graph)
    legalize(model)
    for values, expected in cases:
        values = [np.asarray(v, x.dtype) for v, x in zip(values, inputs, strict=True)]
        runs = [run_graph(imported, values), *(run_litert(model, values, k) for k in RESOLVERS)]
        for results in runs:
            for got, want in zip(results, expected, strict=True):
                assert got.shape == np.shape(want)
                np.testing.assert_allclose(got, want, 1e-5)
    return op_names(model)


def counted(limit, step, *state):
    def body(values):
        return [ops.ADD(values[0], 1), *step(*values)]

    return b.while_loop(lambda values: ops.LESS(values[0], limit), body, [ZERO, *state])[1:]


def running_sums(x):
    def step(i, total, rows):
        total = ops.ADD(total, b.gather(x, i, 0))
        starts = b.stack([i, ZERO])
        return total, ops.DYNAMIC_UPDATE_SLICE(rows, b.expand_dims(total, 0), starts)

    zeros = (b.broadcast_to(constant(0.0), shape) for shape in (x.shape[1:], x.shape))
    return counted(b.take(b.shape_of(x, INT32), 0, 0), step, *zeros)[1]


@pytest.mark.parametrize(("steps", "is_unrolled"), [(7, True), (40, False), (None, False)])
def test_only_short_fixed_loops_are_unrolled(steps, is_unrolled):
    x = placeholder(steps or dims.symbol(), dims.symbol())
    data = np.arange((steps or 5) * 3).reshape(-1, 3)
    names = check([x], [running_sums(x)], ([data], [data.cumsum(0)]))
    assert ("WHILE" in names) == ("DYNAMIC_UPDATE_SLICE" in names) == (not is_unrolled)


@pytest.mark.parametrize(("most", "is_unrolled"), [(12, True), (11, False)])
def test_weights_count_even_if_the_first_step_folds(monkeypatch, most, is_unrolled):
    monkeypatch.setattr("schemas.builder.control.MOST_UNROLLED_WEIGHTS", most)
    x, doubling = placeholder(1, 2), 2 * np.eye(2, dtype="f")

    def step(_, state):
        return [ops.ADD(ops.FULLY_CONNECTED(state[0], doubling), x)], []

    final, _ = b.scan(step, [constant(np.zeros((1, 2), "f"))], 3)
    assert ("WHILE" not in check([x], final, ([[[1, 2]]], [[[7, 14]]]))) == is_unrolled


def test_weights_that_ride_along_in_the_state_stay_constant():
    x, n = placeholder(1, 2), placeholder(dtype="int32")
    y, _ = counted(n, lambda i, h, w: (b.matmul(h, w), w), x, constant([[1.0, 1], [1, 0]]))
    cases = (([[[1, 0]], 5], [[[8, 5]]]), ([[[1, 0]], 0], [[[1, 0]]]))
    assert "FULLY_CONNECTED" in check([x, n], [y], *cases)


def test_state_may_grow():
    x, n = placeholder(2), placeholder(dtype="int32")
    (y,) = counted(n, lambda i, row: [b.concat([row, x], 0)], x)
    check([x, n], [y, b.shape_of(y)], ([[1, 2], 2], [[1, 2] * 3, [6]]))


def test_state_may_swap_repeat_and_become_constant():
    x, y, n = placeholder(2), placeholder(2), placeholder(dtype="int32")

    def step(i, first, second, *_):
        twice = ops.ADD(first, first)
        return second, first, twice, twice, constant([7.0, 7])

    results = counted(n, step, x, y, x, x, x)
    check([x, y, n], results, ([[1, 2], [3, 4], 3], [[3, 4], [1, 2], [2, 4], [2, 4], [7, 7]]))


def test_nested_loops_and_branches_read_outer_arrays_and_sizes():
    x, n = placeholder(dims.symbol()), placeholder(dtype="int32")

    def inner(j, total):
        length = lambda: [ops.ADD(total, b.take(b.shape_of(x, INT32), 0, 0))]  # noqa: E731
        return b.branch(ops.LESS(j, 1), length, lambda: [total])

    (y,) = counted(n, lambda i, total: counted(n, inner, total), ZERO)
    check([x, n], [y], ([np.zeros(5), 3], [15]))


def test_branches_may_differ_in_size_but_not_in_rank():
    x, flag = placeholder(2), placeholder(1, dtype="bool")
    results = b.branch(flag, lambda: [x, x], lambda: [b.concat([x, x], 0), constant([5.0, 6])])
    cases = ([[1, 2], [True]], [[1, 2], [1, 2]]), ([[1, 2], [False]], [[1, 2, 1, 2], [5, 6]])
    check([x, flag], results, *cases)
    with pytest.raises(UnsupportedNode, match="rank"):
        b.branch(flag, lambda: [x], lambda: [b.expand_dims(x, 0)])


def test_only_equal_signatures_share_a_graph():
    def scaled(factor):
        x = placeholder(dims.symbol(), 2)
        return next(model_of([x], [ops.MUL(x, factor)]).graphs())

    model = Model({"a": scaled(2), "b": scaled(3), "c": scaled(2)})
    merge_twin_signatures(model, Context())
    assert model.signatures["a"] is model.signatures["c"] is not model.signatures["b"]


def test_a_branch_may_return_what_needs_no_input():
    x, flag = placeholder(dims.symbol(), 3), placeholder(dtype="bool")

    def otherwise():
        row = b.cast(b.take(x, 0, 0), INT32)
        return [b.take(row, 0, 0), b.narrow(row, 0, 0, 2)]

    results = b.branch(flag, lambda: [constant(7, INT32), b.shape_of(x, INT32)], otherwise)
    data = np.full((4, 3), 2)
    check([x, flag], results, ([data, True], [7, [4, 3]]), ([data, False], [2, [2, 2]]))
