from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_transforms.fuse import fuse
from graph_transforms.interface.changes import use_channels_last, use_int32
from graph_transforms.layout import optimize_layout
from graph_transforms.layout.orders import without_units
from graph_transforms.layout.problem import OP_OVERHEAD
from schemas import builder as b
from schemas import dims, ops
from schemas.check import check_graph
from schemas.graph import constant
from schemas.quantization import QuantizedType
from tests.graph_transforms import checks
from tests.graph_transforms.checks import noise
from tests.graph_transforms.random_graphs import SIZES, random_model
from tests.graphs import op_names, placeholder, random_inputs, run_litert

CUBE = (3, 3, 3, 3)


def moved_elements(graph):
    """Each transpose also counts for what it costs to run an op, as in the pass."""
    total = 0
    for op in graph.operators():
        if op.spec is ops.TRANSPOSE:
            order = without_units(op.inputs[1].data.tolist(), op.inputs[0].shape)
            if list(order) != sorted(order):
                total += dims.nominal_size(op.output.shape) + OP_OVERHEAD
    return total


def check_random_graph(seed, sizes):
    model = random_model(Random(seed), SIZES[sizes])
    graph, values = next(model.graphs()), random_inputs(model)
    expected = checks.evaluate(graph, values)
    for transform in (optimize_layout, fuse):
        before = moved_elements(graph)
        transform(graph)
        check_graph(graph)
        assert moved_elements(graph) <= before
        checks.assert_close(checks.evaluate(graph, values), expected)
        checks.assert_close(checks.run_legalized(model, values), expected)


@pytest.mark.parametrize("sizes", SIZES)
@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(seed=st.integers(0, 2**32))
def test_layout_and_fusion_keep_random_graphs_right(sizes, seed):
    check_random_graph(seed, sizes)


@pytest.mark.parametrize(
    ("middle", "transposes"),
    [
        (lambda x: ops.PRELU(x, noise(3, 1, 1)), 0),
        (lambda x: ops.MUL(x, ops.MEAN(x, [2, 3], keep_dims=True)), 0),
        (lambda x: b.concat(b.split(x, [1, 1, 1], 1)[::-1], 1), 0),
        (lambda x: b.sliced(x, {1: slice(1, None), 3: slice(None, None, -2)}), 0),
        (lambda x: ops.MIRROR_PAD(x, [[0, 0], [0, 0], [1, 2], [0, 1]]), 0),
        (lambda x: b.reshape(ops.TANH(b.reshape(x, (3, 3, 9))), CUBE), 0),
        (lambda x: b.reshape(ops.TANH(b.reshape(x, (3, 9, 3))), CUBE), 2),
        (ops.SOFTMAX, 2),
    ],
)
def test_transposes_cancel_across_ops_that_can_run_in_any_order(middle, transposes):
    model = checks.build(lambda x: b.move_axis(middle(b.move_axis(x, -1, 1)), 1, -1), [CUBE])
    assert checks.rewritten(optimize_layout, model).split().count("TRANSPOSE") == transposes


def test_a_constant_that_is_reshaped_at_run_time_keeps_its_order():
    def function(x):
        weights = constant(np.arange(9).reshape(3, 3), "int8")
        weights.quantization = QuantizedType.of(weights.dtype, 1.0, 0)
        return b.transpose(b.reshape(weights, (3, 1, 3)), (2, 1, 0))

    checks.rewritten(optimize_layout, checks.build(function, [CUBE]))


def test_channels_last_applies_to_the_named_ports_only():
    model = checks.build(lambda x, y: [ops.SUB(x, y)] * 2, [CUBE, CUBE])
    x, y = random_inputs(model)
    use_channels_last(graph := next(model.graphs()), {"x0", "y1"})
    check_graph(graph)
    got = run_litert(model, [x.transpose(0, 2, 3, 1).copy(), y])
    checks.assert_close(got, [x - y, (x - y).transpose(0, 2, 3, 1)])


def test_int32_ports_around_an_input_that_is_also_an_output_leave_no_cast():
    model = checks.build(lambda x: x, [lambda: placeholder(4, dtype="int64")])
    use_int32(graph := next(model.graphs()), {"x0"}, {"y0"})
    fuse(graph)
    assert op_names(model) == []
    assert [array.dtype.name for array in graph.inputs + graph.outputs] == ["int32"] * 2
