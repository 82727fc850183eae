import numpy as np
import pytest

from graph_transforms.quantize.plan.weights import weight_grid
from graph_transforms.quantize.tune import rounding
from graph_transforms.quantize.tune.rounding import round_weights
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, constant
from schemas.quantization import QuantizedType

SHAPE = (1, 10, 10, 8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def correlated(seed):
    return 2 + normal(1, 1, 1, 1, seed=seed) + 0.2 * normal(*SHAPE, seed=seed + 1000)


def evaluate(graph, x):
    values = {graph.inputs[0]: x}
    for op in graph.operators():
        (values[op.output],) = op.spec.run([values.get(a, a.data) for a in op.inputs], op.options)
    return values


class Samples:
    def __len__(self):
        return 32

    def observe(self, graph, arrays, limit=None):
        for seed in range(limit):
            values = evaluate(graph, correlated(seed))
            yield [values[array] for array in arrays]


LAYERS = {
    "dense": lambda x: ops.FULLY_CONNECTED(x, normal(32, 8), normal(32)),
    "flattening": lambda x: ops.FULLY_CONNECTED(x, normal(32, 80)),
    "conv": lambda x: ops.CONV_2D(x, normal(16, 3, 2, 8), normal(16), padding="SAME", stride_h=2),
    "grouped": lambda x: ops.CONV_2D(x, normal(16, 3, 3, 4), normal(16), dilation_w_factor=2),
    "depthwise": lambda x: ops.DEPTHWISE_CONV_2D(x, normal(1, 3, 3, 16), normal(16)),
    "transposed": lambda x: ops.TRANSPOSE_CONV(
        [1, 20, 20, 6], normal(6, 2, 2, 8), x, normal(6), stride_h=2, stride_w=2
    ),
}


def graph_of(*builders):
    x = Array(FLOAT32, SHAPE)
    return Graph({"x": x}, {f"y{i}": build(x) for i, build in enumerate(builders)})


def rounded(graph, mode="int8", layers=None):
    found = round_weights(graph, Samples(), dict.fromkeys(layers or graph.operators(), mode))
    graph.set_inputs({op: [found[op].get(i, x) for i, x in enumerate(op.inputs)] for op in found})
    return graph


def error(graph, exact):
    pairs = (
        [evaluate(g, correlated(s))[g.outputs[0]] for g in (graph, exact)] for s in range(50, 60)
    )
    return sum(np.square(a - b).sum() for a, b in pairs)


@pytest.mark.parametrize("widest", [rounding.WIDEST, 25])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "int8") for kind in LAYERS),
        ("flattening", "dynamic-int4"),
        ("conv", "dynamic-int4"),
    ],
)
def test_it_beats_nearest_rounding_on_unseen_samples(kind, mode, widest, monkeypatch):
    monkeypatch.setattr(rounding, "WIDEST", widest)
    exact, nearest = graph_of(LAYERS[kind]), graph_of(LAYERS[kind])
    tuned = rounded(graph_of(LAYERS[kind]), mode)
    weights, plain = tuned.operators()[0].inputs[1], nearest.operators()[0]
    grid = weights.trained.stored_as(np.int8)
    assert weights.num_bits == (8 if mode == "int8" else 4)
    np.testing.assert_allclose(grid.dequantize(grid.quantize(weights.data)), weights.data, 1e-5)
    plain.inputs[1] = constant(grid.dequantize(grid.quantize(plain.inputs[1].data)))
    assert error(tuned, exact) < 0.5 * error(nearest, exact)


def test_the_quantizer_keeps_the_grid():
    (op,) = rounded(graph_of(LAYERS["conv"])).operators()
    grid, data = weight_grid(op, QuantizedType.of(np.int8, 0.1)), op.inputs[1].data
    np.testing.assert_allclose(grid.dequantize(grid.quantize(data)), data, 1e-5)


def test_shared_weights_stay_shared():
    w, bias = constant(normal(4, 8)), constant(normal(4))
    graph = graph_of(
        lambda x: ops.FULLY_CONNECTED(x, w, bias),
        lambda x: ops.FULLY_CONNECTED(ops.NEG(x), w, bias),
    )
    first, second = (y.producer for y in rounded(graph).outputs)
    assert first.inputs[1] is second.inputs[1] is not w
    shifts = [op.inputs[2].data - bias.data for op in (first, second)]
    np.testing.assert_allclose(shifts[0], -shifts[1], rtol=0.1, atol=1e-4)


def test_tied_trained_and_other_modes_weights_are_left_alone():
    w = constant(normal(10, 8))
    tied = graph_of(lambda x: ops.FULLY_CONNECTED(x, w), lambda x: ops.ADD(x, w))
    halved, trained = graph_of(LAYERS["dense"]), rounded(graph_of(LAYERS["dense"]))
    for graph, mode in [(tied, "int8"), (halved, "float16"), (trained, "dynamic-int4")]:
        before = graph.arrays()
        assert rounded(graph, mode).arrays() == before


def test_it_is_repeatable_and_survives_small_batches(monkeypatch):
    monkeypatch.setattr(rounding, "HELD_VALUES", 20_000)
    one, other = (rounded(graph_of(*LAYERS.values())).operators() for _ in range(2))
    for a, b in zip(one, other, strict=True):
        assert a.inputs[1].trained
        np.testing.assert_array_equal(a.inputs[1].data, b.inputs[1].data)


def test_tables_make_room_for_8_bit_layers_even_if_only_layers_are_listed():
    graph = graph_of(
        LAYERS["flattening"],
        lambda x: ops.GATHER(normal(256, 32), ops.CAST(ops.ABS(x), dtype=np.dtype("int32"))),
    )
    layer = graph.outputs[0].producer
    rounded(graph, "dynamic-int4", [layer])
    assert layer.inputs[1].num_bits == 8
