"""Ops with too many axes run on merged ones."""

import numpy as np
import pytest

from graph_transforms.legalize.ranks import merge_axes
from schemas import builder as b
from schemas import dims, ops
from tests.graph_transforms.checks import assert_close, build, evaluate, noise, run_legalized
from tests.graphs import random_inputs

WIDE = (2, 3, 2, 1, 2, 3, 4)
OPEN = (dims.symbol("n"), *WIDE[1:])
CASES = {
    "bias": lambda x: ops.ADD(x, noise(4)),
    "alternating": lambda x: ops.MUL(x, ops.SUM(x, [0, 2, 5], keep_dims=True)),
    "select": lambda x: ops.SELECT_V2(ops.LESS(x, noise(3, 1)), x, 0),
    "mean": lambda x: ops.MEAN(x, [1, 4, 6], keep_dims=False),
    "arg_max": lambda x: ops.ARG_MAX(x, 2),
    "cumsum": lambda x: ops.CUMSUM(x, -2),
    "softmax": ops.SOFTMAX,
    "windows": lambda x: b.transpose(x, (0, 1, 4, 3, 2, 5, 6)),
    "reversed": lambda x: b.transpose(x, range(6, -1, -1)),
    "pad": lambda x: b.pad(x, [(0, 0)] * 5 + [(1, 2), (0, 0)]),
    "pad_all": lambda x: b.pad(x, [(1, 0)] * 7, 2.5),
    "slice": lambda x: b.narrow(b.narrow(x, 1, 1, 2), 6, 1, 2),
    "strided": lambda x: b.sliced(x, {1: slice(None, None, -1), 4: slice(1, 2), 6: slice(1, 4, 2)}),
    "tile": lambda x: b.tile(x, (1, 2, 1, 3, 1, 2, 1)),
    "broadcast": lambda x: b.broadcast_to(x, (5, 1, 1, 1)),
    "concat": lambda x: b.concat([x, ops.ABS(x)], 2),
    "split": lambda x: b.split(x, [1, 1, 1], 5),
    "gather": lambda x: ops.GATHER(x, np.array([[2, 0]], "i"), axis=1),
    "dense": lambda x: b.matmul(x, ops.ABS(noise(4, 5))),
    "product": lambda x: ops.BATCH_MATMUL(x, noise(3, 1, 2, 1, 4, 2)),
}


@pytest.mark.parametrize("most", [None, 4])
@pytest.mark.parametrize("shape", [WIDE, OPEN], ids=["fixed", "open"])
@pytest.mark.parametrize("case", CASES)
def test_merged_axes_give_the_same_results(case, shape, most):
    model = build(CASES[case], [shape])
    graph, values = next(model.graphs()), random_inputs(model)
    expected = evaluate(graph, values)
    merge_axes(graph, most)
    for op in graph.operators():
        rank = max(array.rank for array in op.inputs + op.outputs)
        assert op.spec is ops.RESHAPE or rank <= (most or op.spec.max_rank), op
    for kernels in ("xnnpack", "builtin"):
        assert_close(run_legalized(model, values, kernels), expected)


def test_rank_five_is_preferred_where_merging_reaches_it():
    graph = next(build(CASES["windows"], [WIDE]).graphs())
    merge_axes(graph)
    assert [op.output.rank for op in graph.operators() if op.spec is ops.TRANSPOSE] == [4]
