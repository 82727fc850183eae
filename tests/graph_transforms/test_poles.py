"""Logarithms and quotients of values that int8 rounds to 0."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from converter import convert
from tests.graphs import RESOLVERS
from tests.onnx_models import model, run_onnxruntime
from tests.quantized import normal, sqnr

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
CONSTANTS = {"w": normal(8, 10) * 2, "eps": 1e-7, "half": 0.5, "one": 1.0, "k": [16, 2, 5]}


def results(body, outputs="y", **options):
    """For each kernel set and output, what the file gives and what the source does."""
    ports = ", ".join(f"float[?,?] {name}" for name in outputs)
    proto = model(f"(float[16,8] x) => ({ports}) {{ m = MatMul(x, w) {body} }}", **CONSTANTS)
    options = {"quantize": "int8", "effort": "fast", **options}
    content = convert(proto, calibration={"x": normal(16, 16, 8)}, verify=False, **options).model
    x = normal(16, 8, seed=1)
    for resolver in RESOLVERS.values():
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        got = interpreter.get_signature_runner()(x=x)
        yield from ((got[name], want) for name, want in run_onnxruntime(proto, {"x": x}).items())


@pytest.mark.parametrize("effort", ["fast", "best"])
@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("p = Softmax(m) y = Log(p)", "y"),
        ("p = Softmax(m) y = Log(p)", "yp"),
        ("h = Mul(m, half) p = Sigmoid(h) y = Log(p)", "y"),  # onnxruntime's is 0 from -18 down
        ("p = Sigmoid(m) q = Sub(one, p) r = Add(q, eps) y = Log(r)", "y"),
        ("p = Softmax(m) q = Clip(p, eps, one) y = Log(q)", "y"),
        ("p = Softmax<axis=0>(m) q = Reshape(p, k) r = Add(q, eps) l = Log(r) y = Flatten(l)", "y"),
        ("y = LogSoftmax(m)", "y"),
    ],
)
def test_logarithms_of_probabilities(body, outputs, effort):
    for got, want in results(body, outputs, effort=effort):
        assert sqnr(got, want) > 20


@pytest.mark.parametrize("options", [{}, {"quantize": "uint8"}, {"target": "micro"}], ids=str)
@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(m) y = Log(a)",
        "a = Mul(m, m) b = Add(a, eps) y = Log(b)",
        "p = Sigmoid(m) y = Log(p)",
        "y = Div(one, m)",
        "a = Mul(m, m) b = Sqrt(a) y = Div(m, b)",
        "a = Mul(m, m) b = Sqrt(a) y = Reciprocal(b)",
        "p = Softmax(m) y = Div(m, p)",
    ],
)
def test_a_rounded_zero_gives_no_infinity(body, options):
    assert all(np.isfinite(got).all() for got, _ in results(body, **options))


def test_a_negative_power_of_a_rounded_zero():
    body = "a = Abs(m) e = Neg(half) p = Mul(e, half) y = Pow(a, p)"
    assert all(np.isfinite(got).all() for got, _ in results(body))
