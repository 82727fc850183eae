import numpy as np
import pytest

from schemas import dims, ops
from schemas.graph import Graph, constant
from schemas.interpreter import run_graph
from tests.graphs import model_of, op_names, placeholder


def graph_of(inputs, outputs) -> Graph:
    return next(model_of(inputs, outputs).graphs())


def assert_use_lists_are_exact(graph):
    operators = graph.operators()
    assert graph.live == set(operators)
    for array in graph.arrays():
        assert set(array.consumers) == {op for op in operators if array in op.inputs}
        assert array.is_root == (array in graph.outputs + graph.anchors)


def test_operators_are_in_running_order_and_dead_ones_are_left_out():
    x = placeholder(2)
    ops.SIN(x)
    shared = ops.ABS(x)
    model = model_of([x], [ops.ADD(ops.EXP(shared), shared)])
    assert op_names(model) == ["ABS", "EXP", "ADD"]
    assert_use_lists_are_exact(*model.graphs())


def test_replace_rewires_readers_and_drops_what_died():
    x = placeholder(2)
    inner = ops.NEG(x)
    old, new = ops.NEG(inner), ops.ABS(x)
    graph = graph_of([x], [ops.MUL(old, old), old])
    added, removed = graph.replace(old, new)
    assert (added, removed) == ([new.producer], [old.producer, inner.producer])
    assert graph.outputs[0].producer.inputs == [new, new] and graph.outputs[1] is new
    assert_use_lists_are_exact(graph)


def test_a_replacement_may_be_built_on_what_it_replaces():
    x = placeholder(2)
    old = ops.NEG(x)
    graph = graph_of([x], [ops.EXP(old)])
    graph.replace(old, ops.RELU(old))
    assert [op.spec for op in graph.operators()] == [ops.NEG, ops.RELU, ops.EXP]
    assert_use_lists_are_exact(graph)


def test_an_operator_lives_while_any_of_its_results_is_read():
    x = placeholder(4)
    halves = ops.SPLIT.results(0, x, num_splits=2)
    graph = graph_of([x], halves)
    assert graph.replace(halves[0], constant([1.0, 2.0]))[1] == []
    assert graph.replace(halves[1], constant([3.0, 4.0]))[1] == [halves[0].producer]
    assert_use_lists_are_exact(graph)


def test_a_copy_is_independent_but_shares_data():
    x, weights = placeholder(2), constant([1.0, 2.0])
    graph = graph_of([x], [ops.ADD(x, weights)])
    twin = graph.copy()
    assert twin.outputs[0].producer.inputs[1].data is weights.data
    twin.outputs[0].producer.options["fused_activation_function"] = "RELU"
    twin.replace(twin.outputs[0], ops.NEG(twin.outputs[0]))
    assert run_graph(graph, [[-5, 5]])[0].tolist() == [-4, 7]
    assert run_graph(twin, [[-5, 5]])[0].tolist() == [0, -7]
    assert_use_lists_are_exact(graph)
    assert_use_lists_are_exact(twin)


def test_an_array_whose_size_alone_is_read_stays_in_the_graph():
    limit = placeholder(dtype="int32")
    counted = ops.RANGE(0, limit, 1)
    graph = graph_of([limit], [constant(np.array([2 * counted.shape[0]], object))])
    assert not dims.is_static(counted.shape) and graph.anchors == [counted]
    assert run_graph(graph.copy(), [4])[0].tolist() == [8]


def test_constants_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        constant(np.zeros(2)).data[0] = 1


def test_a_long_chain_does_not_recurse():
    x = y = placeholder()
    for _ in range(50_000):
        y = ops.NEG(y)
    graph = graph_of([x], [y]).copy()
    assert len(graph.operators()) == 50_000
    assert len(graph.replace(graph.outputs[0], graph.inputs[0])[1]) == 50_000
