"""A small network as onnxruntime's quantizer writes it, in each of its forms."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from converter import convert
from tests.onnx_models import model, op_counts, run_litert

NETWORK = """(float[1,3,12,12] x) => (float[1,5] y, float[1,5] scores) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a)
    p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
    d = Conv<group=8, pads=[1,1,1,1]>(p, w2) l = LeakyRelu<alpha=0.1>(d)
    g = Sigmoid(l) m = Mul(l, g) sum = Add(m, p) c = Concat<axis=1>(sum, l)
    v = AveragePool<kernel_shape=[2,2], strides=[2,2]>(c) u = GlobalAveragePool(v)
    f = Reshape(u, flat) h = MatMul(f, w3) y = Gemm<transB=1>(h, w4, b4) scores = Softmax(y) }"""
SHAPES = {"w1": (8, 3, 3, 3), "b1": 8, "w2": (8, 1, 3, 3), "w3": (16, 9), "w4": (5, 9), "b4": 5}
SAMPLES = np.random.default_rng(0).normal(size=(8, 1, 3, 12, 12)).astype("f")
TYPES = {"i8": QuantType.QInt8, "u8": QuantType.QUInt8}


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": x} for x in SAMPLES)

    def get_next(self):
        return next(self.samples, None)


def float_network():
    rng = np.random.default_rng(1)
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in SHAPES.items()}
    proto = model(NETWORK, flat=[1, 16], **weights)
    del proto.opset_import[1:]
    return proto


def assert_close(path, content, saturates=False):
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if saturates:  # on x86 without VNNI; the setting acts only from this level on
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(path, options)
    for name in ("y", "scores"):
        want = np.array([session.run([name], {"x": x})[0] for x in SAMPLES])
        got = np.array([run_litert(content, {"x": x})[name] for x in SAMPLES])
        assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("types", ["i8 i8", "u8 i8", "u8 u8"])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_static_quantization_becomes_integer_ops(form, types, per_channel, tmp_path):
    path, (activations, weights) = tmp_path / "model.onnx", map(TYPES.get, types.split())
    quantization.quantize_static(
        float_network(),
        path,
        Reader(),
        form,
        per_channel=per_channel,
        activation_type=activations,
        weight_type=weights,
    )
    result = convert(path)
    assert_close(path, result.model, form == QuantFormat.QOperator and types.startswith("u8"))
    assert all(output.sqnr_db > 30 for output in result.report.verification.outputs)
    assert not op_counts(result.model).keys() & {"CAST", "ROUND"}
    if not (per_channel and types == "u8 u8"):  # no kernel takes a zero point for each channel
        assert not result.report.float_ops


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization(per_channel, tmp_path):
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(
        float_network(), path, per_channel=per_channel, weight_type=QuantType.QUInt8
    )
    assert "ConvInteger" in {node.op_type for node in onnx.load(path).graph.node}
    assert_close(path, convert(path, verify=False).model)


@pytest.mark.parametrize("outputs", [None, ["sums"]])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_the_reference_does_not_saturate(dtype, outputs):
    text = f"({dtype}[4,64] x) => (int32[4,8] y) {{ sums = MatMulInteger(x, w) y = Neg(sums) }}"
    weights = np.random.default_rng(0).integers(-127, 128, (64, 8), np.int8)
    verification = convert(model(text, w=weights), outputs=outputs).report.verification
    assert verification.reference == "onnxruntime"
    assert verification.outputs[0].equal_share == 1
