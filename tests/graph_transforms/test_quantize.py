import numpy as np
import pytest

from converter import InputError, convert
from tests.onnx_models import model
from tests.quantized import normal, ops_of, quantized

CONV = "(float[1,3,6,6] x) => (float[1,4,4,4] y) { y = Conv(x, w, c) }"


def test_weights_are_symmetric_per_channel_and_biases_at_the_accumulator_scale():
    w = normal(4, 3, 3, 3) * np.float32([1, 2, 4, 8]).reshape(4, 1, 1, 1)
    (conv,) = ops_of(quantized(model(CONV, w=w, c=normal(4))).model, "CONV_2D")
    x, weights, bias = conv.inputs
    assert (x.dtype, weights.dtype, bias.dtype) == ("int8", "int8", "int32")
    assert weights.data.min() >= -127 and not weights.zero_points.any()
    np.testing.assert_allclose(weights.scales, np.abs(w).max((1, 2, 3)) / 127, 1e-6)
    np.testing.assert_allclose(bias.scales, x.scales * weights.scales, 1e-6)


def test_a_dead_channel_keeps_its_large_bias():
    w = normal(4, 3, 3, 3) * np.float32([1, 1e-9, 0, 1]).reshape(4, 1, 1, 1)
    (conv,) = ops_of(quantized(model(CONV, w=w, c=[0.0, 9, -7, 0]), 30).model, "CONV_2D")
    bias = conv.inputs[2]
    np.testing.assert_allclose((bias.data * bias.scales)[1:3], [9, -7], 1e-3)


def test_a_shared_bias_is_quantized_for_each_use():
    text = (
        """(float[1,8] x) => (float[1,8] y) { h = Gemm(x, w, c) r = Relu(h) y = Gemm(r, w, c) }"""
    )
    first, second = ops_of(
        quantized(model(text, w=normal(8, 8), c=normal(8))).model, "FULLY_CONNECTED"
    )
    assert not np.allclose(first.inputs[2].scales, second.inputs[2].scales)


def test_a_fixed_output_is_requantized_by_an_op_of_its_own():
    text = """(float[1,8] x) => (float[1,16] y) {
        s = Sigmoid(x) j = Concat<axis=1>(s, x) y = Mul(j, j) }"""
    content = quantized(model(text)).model
    (logistic,), (concat,) = ops_of(content, "LOGISTIC"), ops_of(content, "CONCATENATION")
    assert logistic.output.grid == (1 / 256, -128)
    assert {part.grid for part in concat.inputs} == {concat.output.grid} != {logistic.output.grid}


def test_an_op_without_an_integer_kernel_stays_float_and_is_named():
    text = "(float[1,8] x) => (float[1,8] y) { a = Add(x, x) [wave] s = Sin(a) y = Mul(s, x) }"
    result = quantized(model(text))
    assert [(op.op, op.where) for op in result.report.float_ops] == [("SIN", "Sin 'wave'")]
    assert {op.name: op.output.dtype for op in ops_of(result.model, "ADD", "SIN", "MUL")} == {
        "ADD": "int8",
        "SIN": "float32",
        "MUL": "int8",
    }


def test_a_final_concat_of_unlike_ranges_stays_float():
    text = """(float[1,8] x) => (float[1,16] y) {
        s = Sigmoid(x) big = Mul(x, k) y = Concat<axis=1>(big, s) }"""
    result = quantized(model(text, k=300.0))
    assert [op.op for op in result.report.float_ops] == ["CONCATENATION"]


def test_a_result_that_is_always_zero_gets_a_scale_that_the_kernels_accept():
    text = """(float[1,8] x) => (float[1,8] y) { h = Gemm(x, w, c) r = Relu(h) y = Add(r, x) }"""
    quantized(model(text, w=normal(8, 8), c=np.full(8, -1e3)), 35)


def test_given_ranges_override_calibration():
    text = "(float[1,8] x) => (float[1,8] y) { h = Gemm(x, w) y = Tanh(h) }"
    ranges = {"x": (-5.1, 5.1 * 127 / 128), "h": (-12.8, 12.7)}
    (dense,) = ops_of(
        quantized(model(text, w=normal(8, 8)), 20, ranges=ranges).model, "FULLY_CONNECTED"
    )
    assert dense.inputs[0].grid == (pytest.approx(5.1 / 128), 0)
    assert dense.output.grid == (pytest.approx(0.1), 0)


def test_every_array_without_a_range_is_listed():
    text = "(float[1,8] x) => (float[1,8] y) { h = Mul(x, x) y = Add(h, x) }"
    with pytest.raises(InputError, match="calibration") as error:
        convert(model(text), quantize="int8", ranges={"x": (-1, 1)}, verify=False)
    assert [finding.where for finding in error.value.findings] == ["'h'", "'y'"]


def test_a_layer_keeps_its_name_when_it_absorbs_the_op_before_it():
    text = "(float[1,8] x) => (float[1,8] y) { [half] h = Mul(x, k) [dense] y = MatMul(h, w) }"
    result = quantized(model(text, k=0.5, w=normal(8, 8)), effort="best")
    assert [layer.node for layer in result.report.layers] == ["dense"]
