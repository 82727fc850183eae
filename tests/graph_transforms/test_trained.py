"""Trained grids, from FAKE_QUANT to the written file."""

import numpy as np
import pytest

from graph_transforms import passes
from graph_transforms.context import Context
from graph_transforms.quantize.drop_fake_quant import drop_fake_quant
from graph_transforms.quantize.ensure_uint8_weights_safe import unsafe_zeros
from graph_transforms.settings import Quantization
from schemas import builder as b
from schemas import ops
from schemas.check import check_graphs
from schemas.diagnostics import InputError, VerificationError
from schemas.graph import constant
from schemas.interpreter import run_graph
from schemas.quantization import TrainedGrid
from tests.graphs import RESOLVERS, model_of, op_names, placeholder, run_litert
from tests.quantized import normal


def fake(x, step, zero=128, low=0, high=255, axis=None):
    steps = b.along(constant(np.float32(step)), axis, x.rank)
    rounded = ops.MUL(b.whole_steps(ops.DIV(x, steps), low - zero, high - zero), steps)
    return b.fake_quant(x, rounded, TrainedGrid.of(step, zero, low, high, axis))


def dense(x, weights):
    return ops.FULLY_CONNECTED(x, weights, np.zeros(weights.shape[0], "f"))


def convert(x, y, mode="int8", steps=0.0, tensors=None, **options):
    """Quantizes with no samples. The file must be within `steps` of the source."""
    model = model_of([x], [y])
    values = [normal(*x.shape) * 2]
    (expected,) = run_graph(next(model.copy().graphs()), values)
    context = Context(
        quantization=Quantization(mode, **options),
        tensors=dict.fromkeys(model.signatures, tensors or {}),
        keeps_grids=mode is None,
        after_pass=check_graphs,
    )
    for stage in (passes.PREPARE, passes.OPTIMIZE, passes.LEGALIZE, passes.QUANTIZE):
        passes.run_passes(stage, model, context)
    for kernels in RESOLVERS:
        np.testing.assert_allclose(run_litert(model, values, kernels)[0], expected, 0, steps + 1e-5)
    return model, context


def only(model, spec):
    (op,) = (op for op in model.operators() if op.spec is spec)
    return op


def test_dropping_leaves_everything_on_the_array():
    x = placeholder(2, 3)
    trained = TrainedGrid.of([0.5, 1, 2], 0, -7, 7, axis=1)
    (graph,) = model_of([x], [ops.ABS(ops.FAKE_QUANT(x, trained=trained))]).graphs()
    drop_fake_quant(graph)
    assert [op.spec for op in graph.operators()] == [ops.ABS]
    assert (x.minmax, x.narrow_range, x.num_bits, x.channel_axis) == ((-14, 14), True, 4, 1)
    assert x.trained == trained


def test_narrow_range_moves_the_minimum_up_a_code_and_clamps_there():
    x, weights = placeholder(1, 4), constant([[-1.27, -3.0, 1.27, 3.0]])
    weights.trained = TrainedGrid.of(0.01, 128, 1, 255)  # two weights have since left the range
    model, _ = convert(x, fake(dense(fake(x, 0.1), weights), 1.0), "uint8", steps=99)
    stored = only(model, ops.FULLY_CONNECTED).inputs[1]
    assert (stored.quantization.scale, stored.quantization.zero_point) == (np.float32(0.01), 128)
    assert stored.data.tolist() == [[1, 1, 255, 255]]


@pytest.mark.parametrize("mode", ["int8", "uint8"])
@pytest.mark.parametrize(("zero", "low", "high"), [(128, 1, 255), (8, 0, 15), (4, 1, 7)])
def test_narrow_activations_are_clamped(mode, zero, low, high):
    x = placeholder(1, 64)
    convert(x, fake(ops.ADD(fake(x, 0.0625), fake(x, 0.0625)), 0.0125, zero, low, high), mode)


@pytest.mark.parametrize("spec", [ops.LOGISTIC, ops.TANH, ops.SOFTMAX], ids=str)
def test_a_trained_range_never_changes_a_fixed_output(spec):
    x = placeholder(4, 16)
    model, _ = convert(x, fake(spec(fake(x, 0.05)), 0.02), steps=0.02)
    assert op_names(model) == ["QUANTIZE", spec.name, "QUANTIZE", "DEQUANTIZE"]
    assert only(model, spec).output.quantization == spec.result.fixed_grid(np.dtype("int8"))


def test_an_average_is_not_clipped_to_the_grid_of_its_result():
    x = placeholder(1, 8, 8, 2)
    pooled = ops.AVERAGE_POOL_2D(fake(x, 0.04), filter_height=4, filter_width=4)
    convert(x, fake(pooled, 0.01), steps=0.03)


def test_batch_norm_folds_into_the_scales_and_leaves_the_codes():
    x, gains = placeholder(2, 16), np.float32([0.5, -2, 0])
    weights = b.transpose(fake(constant(normal(16, 3)), [0.02, 0.03, 0.04], low=1, axis=1), (1, 0))
    y = fake(ops.ADD(ops.MUL(dense(fake(x, 0.05), weights), gains), 1.0), 0.2)
    model, context = convert(x, y, steps=0.2)
    stored = only(model, ops.FULLY_CONNECTED).inputs[1]
    np.testing.assert_allclose(stored.quantization.scales[:2], [0.01, 0.06], 1e-6)
    codes = np.rint(weights.data[:2] / [[0.02], [-0.03]])
    np.testing.assert_array_equal(stored.data[:2], codes)
    assert not context.log.warnings


def asymmetric_layer():
    x = placeholder(2, 16)
    weights = fake(constant(np.abs(normal(3, 16)) - 0.2), 0.01, zero=30)
    return x, fake(dense(fake(x, 0.05), weights), 0.2)


def test_asymmetric_weights_are_exact_only_in_uint8():
    assert 'quantize="uint8"' in convert(*asymmetric_layer(), steps=0.4)[1].log.warnings[0]
    for mode in ("uint8", None):
        model, context = convert(*asymmetric_layer(), mode, steps=0.2)
        assert (context.mode, context.log.warnings) == ("uint8", ())
        assert only(model, ops.FULLY_CONNECTED).inputs[1].quantization.zero_point == 30


def test_weights_at_minus_128_are_counted():
    x = placeholder(1, 3)
    weights = fake(constant([[-1.28, -1.28, 0.5]]), 0.01)
    model, context = convert(x, fake(dense(fake(x, 0.05), weights), 0.1), steps=0.1)
    assert only(model, ops.FULLY_CONNECTED).inputs[1].data.tolist() == [[-127, -127, 50]]
    assert context.log.notes[0].startswith("2 trained weights moved")


@pytest.mark.parametrize(
    ("zeros", "unsafe"), [([3, 19], []), ([3, 18], [18]), ([0, 8, 16, 24], [8, 24])]
)
def test_zeros_must_be_16_apart(zeros, unsafe):
    def layer():
        x, values = placeholder(1, 32), np.full((1, 32), 0.3, "f")
        values[0, zeros] = -1.28
        return x, fake(dense(fake(x, 0.05), fake(constant(values, name="w"), 0.01)), 0.2)

    if unsafe:
        with pytest.raises(VerificationError, match=r"(?s)nudge_weights.*'w'"):
            convert(*layer(), "uint8")
    model, _ = convert(*layer(), "uint8", steps=0.2, nudge_weights=bool(unsafe))
    op = only(model, ops.FULLY_CONNECTED)
    assert np.flatnonzero(op.inputs[1].data == 1).tolist() == unsafe
    assert not unsafe_zeros(op)


def test_ranges_spread_both_ways_through_moves():
    x = placeholder(2, 8)
    y = b.transpose(ops.RELU(fake(b.reshape(x, (4, 4)), 0.05)), (1, 0))
    assert not convert(x, y, steps=0.025)[1].float_ops


def test_a_default_fills_what_is_left_open():
    x = placeholder(2, 8)
    with pytest.raises(InputError, match=r"calibration.*ranges.*default_range"):
        convert(x, ops.MUL(fake(x, 0.05), 2.5))
    x = placeholder(2, 8)
    model, _ = convert(x, ops.MUL(fake(x, 0.05), 2.5), steps=0.1, default_range=(-25.6, 25.4))
    assert only(model, ops.MUL).output.quantization.scale == np.float32(0.2)


def test_a_given_range_replaces_a_trained_one():
    x = placeholder(2, 8)
    options = {"tensors": {"x": x}, "ranges": {"x": (-12.8, 12.7)}}
    model, _ = convert(x, ops.ABS(fake(x, 0.05)), steps=0.2, default_range=(0, 8), **options)
    assert only(model, ops.QUANTIZE).output.quantization.scale == np.float32(0.1)


def test_by_default_only_what_the_source_quantized_is_integer():
    x, weights = placeholder(2, 32), fake(constant(normal(16, 32)), 0.02)
    y = dense(fake(ops.SIN(fake(ops.ADD(fake(x, 0.05), fake(x, 0.1)), 0.1)), 0.25), weights)
    model, context = convert(x, y, None, steps=1.5)
    assert [op.spec.name for op in context.float_ops] == ["SIN", "FULLY_CONNECTED"]
    operands = only(model, ops.FULLY_CONNECTED).inputs[:2]
    assert [array.producer.inputs[0].dtype for array in operands] == [np.int8] * 2


def test_concat_ranges_may_be_shared():
    def requantizes(**options):
        x = placeholder(2, 8)
        parts = [fake(ops.MUL(fake(x, 0.05), k), 0.05 * k) for k in (2, 3)]
        parts = [b.reshape(part, (4, 4)) for part in parts]
        model, _ = convert(x, fake(b.concat(parts, 1), 0.15), steps=0.15, **options)
        return op_names(model).count("QUANTIZE") - 1

    assert (requantizes(), requantizes(share_concat_ranges=True)) == (1, 0)
