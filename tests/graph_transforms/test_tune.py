import numpy as np
import pytest

from converter import convert
from graph_transforms.modes import Scheme
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.clip import clipped, saturated
from graph_transforms.quantize.tune.equalize import Recipe, equalized
from graph_transforms.quantize.tune.extremes import ranges_of
from graph_transforms.quantize.tune.gates import useful_ranges
from graph_transforms.quantize.tune.heads import heads_of
from schemas import builder as b
from schemas import ops
from schemas.graph import Graph
from schemas.interpreter import run_graph
from schemas.quantization import MinMax
from tests.graphs import model_of, placeholder
from tests.onnx_models import model, run_litert, run_onnxruntime
from tests.quantized import normal, samples_for, sqnr

GAINS = np.geomspace(0.02, 2, 8, dtype=np.float32)
X = normal(1, 12, 12, 8)


def conv(x, gains=1.0, seed=0, **options):
    weights = normal(8, 1, 1, x.shape[-1], seed=seed) * np.reshape(gains, (-1, 1, 1, 1))
    return ops.CONV_2D(x, np.float32(weights), normal(8) * np.float32(gains), **options)


def ramp(x):
    return ops.ADD(x, 3, fused_activation_function="RELU6")


def extremes_of(graph):
    arrays = [array for array in graph.arrays() if array.data is None]
    twin = graph.copy()
    twins = dict(zip(graph.arrays(), twin.arrays(), strict=True))
    every = Graph({"x": twin.inputs[0]}, {str(i): twins[a] for i, a in enumerate(arrays)})
    rows = (x.reshape(-1, x.shape[-1]) for x in run_graph(every, [X]))
    return {a: np.array([x.min(0), x.max(0)]) for a, x in zip(arrays, rows, strict=True)}


def equalize(middle, **options):
    x = placeholder(*X.shape)
    graph = next(model_of([x], [conv(middle(conv(x, GAINS, **options)), seed=1)]).graphs())
    extremes = extremes_of(graph)
    plain = Candidate(graph, ranges_of(extremes))
    results = (equalized(plain, extremes, Scheme(), Recipe(1, gated)) for gated in (True, False))
    return graph, next(filter(None, results), None)


PASSING = {
    "relu": ops.RELU,
    "pool": lambda h: ops.MAX_POOL_2D(h, filter_height=2, filter_width=2),
    "residual": lambda h: ops.ADD(h, conv(h, GAINS / 4, seed=2)),
    "split": lambda h: b.concat(b.split(h, [4, 4], 3)[::-1], 3),
    "slice": lambda h: b.narrow(h, 3, 2, 5),
    "excite": lambda h: ops.MUL(h, ops.LOGISTIC(conv(ops.MEAN(h, [1, 2], keep_dims=True)))),
    "silu": lambda h: ops.MUL(h, ops.LOGISTIC(h)),
    "hard_swish": lambda h: ops.MUL(ramp(h), h),
}
PINNING = {
    "tanh": ops.TANH,
    "square": lambda h: ops.MUL(h, h),
    "shift": lambda h: ops.ADD(h, 1),
    "across": lambda h: b.transpose(b.narrow(h, 2, 0, 8), (0, 1, 3, 2)),
    "channel_mean": lambda h: ops.MEAN(h, [3], keep_dims=True),
}


@pytest.mark.parametrize("name", [*PASSING, "relu6"])
def test_equalizing_evens_the_channels_and_keeps_the_results(name):
    options = {"fused_activation_function": "RELU6"} if name == "relu6" else {}
    graph, candidate = equalize(PASSING.get(name, lambda h: h), **options)
    np.testing.assert_allclose(run_graph(candidate.graph, [X]), run_graph(graph, [X]), 1e-4, 1e-4)
    before, after = (
        np.abs(extremes_of(g)[g.operators()[0].output]).max(0) for g in (graph, candidate.graph)
    )
    assert (after / before).max() > 5


@pytest.mark.parametrize("name", PINNING)
def test_equalizing_stops_at_ops_that_a_scale_would_change(name):
    assert equalize(PINNING[name])[1] is None


def test_a_range_is_useful_only_as_far_as_some_reader_tells_values_apart():
    x, gated, shared = (placeholder(2, 8) for _ in range(3))
    outputs = [ops.LOGISTIC(b.reshape(x, [16])), ops.MUL(gated, ramp(gated))]
    (graph,) = model_of([x, gated, shared], [*outputs, ops.TANH(shared), ops.ABS(shared)]).graphs()
    useful = useful_ranges(graph)
    assert (useful[x], useful[gated], shared in useful) == ((-6.3, 6.3), (-3, np.inf), False)
    # Scores keep room for a confidence that no sample had.
    assert saturated(Candidate(graph, {x: MinMax(-40, -1)})).ranges[x] == (-6.3, 6.3)


def test_clipping_drops_an_outlier_only_if_enough_values_gain():
    x = placeholder(1)
    candidate = Candidate(next(model_of([x], [ops.ABS(x)]).graphs()), {x: MinMax(-1, 9.24)})

    def highest(count):
        counts = np.zeros(1024)
        counts[:200], counts[-1] = count, 1
        return next(clipped(candidate, {x: counts})).ranges[x].max

    assert highest(1) == 9.24
    assert 1 <= highest(10**6) < 1.1


def test_the_last_layers_of_a_deep_model_are_its_head():
    arrays = [placeholder(*X.shape)]
    for _ in range(8):
        arrays.append(conv(arrays[-1]))
    heads = heads_of(next(model_of(arrays[:1], arrays[-1:]).graphs()))
    assert [array in heads for array in arrays] == [False] * 6 + [True] * 3


def test_best_beats_fast_and_int16_beats_both_on_unseen_samples():
    text = """(float[1,8,6,6] x) => (float[1,4,4,4] y) {
        d = Conv<group=8>(x, depthwise) h = HardSwish(d) y = Conv(h, pointwise) }"""
    weights = {
        "depthwise": normal(8, 1, 3, 3) * GAINS.reshape(8, 1, 1, 1),
        "pointwise": normal(4, 8, 1, 1) / GAINS.reshape(1, 8, 1, 1),
    }
    proto, unseen = model(text, **weights), [{"x": x} for x in normal(16, 1, 8, 6, 6, seed=9)]
    expected = [run_onnxruntime(proto, sample)["y"] for sample in unseen]

    def figure(mode, effort):
        options = {"quantize": mode, "effort": effort, "calibration": samples_for(proto, 100)}
        result = convert(proto, **options, verify=False)
        assert not result.report.float_ops and not result.report.warnings
        return sqnr([run_litert(result.model, sample)["y"] for sample in unseen], expected)

    assert figure("int8", "fast") + 6 < figure("int8", "best") < figure("int16x8", "best")
