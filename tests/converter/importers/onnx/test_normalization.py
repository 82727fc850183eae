"""Normalizations, against onnxruntime."""

import numpy as np
import pytest

import converter
from tests.onnx_models import assert_matches, model


def normalization(call, shape="2,6,4,5", opset=21, size=6):
    rng = np.random.default_rng(0)
    constants = {name: rng.uniform(0.5, 2, size) for name in "ABCD" if f", {name}" in call}
    return model(f"(float[{shape}] x) => (float[{shape}] y) {{ y = {call} }}", opset, **constants)


@pytest.mark.parametrize("shape", ["2,6,4,5", "n,6,h,w", "2,6,7"])
@pytest.mark.parametrize(
    "call",
    [
        "BatchNormalization <epsilon = 0.1> (x, A, B, C, D)",
        "InstanceNormalization <epsilon = 0.1> (x, A, B)",
        "GroupNormalization <num_groups = 2> (x, A, B)",
        "LpNormalization <axis = 1, p = 1> (x)",
        "LpNormalization (x)",
        "MeanVarianceNormalization <axes = [0, 2]> (x)",
    ],
)
def test_by_channel(call, shape):
    assert_matches(normalization(call, shape))


@pytest.mark.parametrize("call", ["LayerNormalization (x, A, B)", "RMSNormalization (x, A)"])
def test_over_the_last_axis_without_slow_ops(call):
    counts = assert_matches(normalization(call, opset=23, size=5))
    assert counts.keys() <= {"MEAN", "SUB", "MUL", "ADD", "RSQRT"}


def test_layer_normalization_gives_its_statistics():
    text = """(float[2,3,4] x) => (float[2,3,4] y, float[2,1,1] mean, float[2,1,1] inverse) {
        y, mean, inverse = LayerNormalization <axis = 1> (x, scale)
    }"""
    assert_matches(model(text, scale=np.arange(12.0).reshape(3, 4)))


def test_local_response():
    assert_matches(normalization("LRN <size = 3, alpha = 0.5, beta = 0.6, bias = 2.0> (x)"))


@pytest.mark.parametrize("p", [1, 2])
def test_zero_and_tiny_vectors(p):
    x = np.array([[0, 0], [3e-9, -4e-9]], np.float32)
    assert_matches(normalization(f"LpNormalization <p = {p}> (x)", "2,2"), {"x": x})


def test_training_mode_is_refused():
    text = """(float[2,3] x) => (float[2,3] y) {
        y, mean, variance = BatchNormalization <training_mode = 1> (x, p, p, p, p)
    }"""
    with pytest.raises(converter.ConversionError, match="training mode"):
        converter.convert(model(text, p=np.ones(3)))
