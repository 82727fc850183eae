"""Scalars, infinities and odd windows, on which runtimes and kernel sets are apt to differ."""

import numpy as np
import pytest

import converter
from tests.onnx_models import assert_matches_on_both_kernels, model
from tests.quantized import normal

INF, LARGEST = np.inf, np.finfo(np.float32).max
CONSTANTS = {"zero": 0.0, "half": 0.5, "root": -0.5, "inf": INF, "low": [0.2], "high": [3.0]}


def small_model(ports, body):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return model(f"{ports} {{ {body} }}", 21, **used)


@pytest.mark.parametrize(
    "node",
    [
        *(
            f"{op}(x)"
            for op in ["Celu", "Elu", "Selu", "Mish", "Softsign", "Shrink", "HardSwish", "Gelu"]
        ),
        "Celu<alpha=2.0>(x)",
        "Celu<alpha=-2.0>(x)",
        "Clip(x, low, high)",
        "PRelu(x, low)",
    ],
)
def test_activations_of_a_scalar(node):
    proto = small_model("(float x) => (float y)", f"y = {node}")
    assert_matches_on_both_kernels(proto, *({"x": np.array(v, np.float32)} for v in (-1, 0.7)))


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("kernel", "stride", "extra"), [(2, 3, 0), (1, 4, 1)])
def test_a_same_transposed_convolution_with_gaps(mode, kernel, stride, extra):
    proto = model(
        f"""(float[1,1,3] x) => (float[1,1,?] y) {{
            y = ConvTranspose<auto_pad="{mode}", strides=[{stride}], output_padding=[{extra}]>(x, w)
        }}""",
        w=np.arange(1.0, kernel + 1).reshape(1, 1, -1),
    )
    with pytest.warns(converter.ConversionWarning, match="ONNX's text makes it larger"):
        assert_matches_on_both_kernels(proto, {"x": np.array([[[1, 2, 3]]], np.float32)})


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("node", ["AveragePool<{}>(x)", "Conv<{}>(x, w)"])
def test_same_windows_with_gaps_match_or_are_refused(mode, node):
    refused = []
    for length in range(1, 7):
        attributes = f'auto_pad="{mode}", kernel_shape=[1,1], strides=[1,6]'
        text = f"(float[1,1,1,{length}] x) => (float[] y) {{ y = {node.format(attributes)} }}"
        proto = model(text, 19, **({"w": np.ones((1, 1, 1, 1))} if "Conv" in node else {}))
        x = np.arange(length, dtype=np.float32).reshape(1, 1, 1, -1)
        try:
            assert_matches_on_both_kernels(proto, {"x": x})
        except converter.UnsupportedError as error:
            assert "disagree on where the windows lie" in str(error)
            refused.append(length)
    assert 6 in refused and 2 not in refused


def test_an_open_size_of_one_broadcasts_in_an_einsum():
    proto = model(
        """(float[A,B,3] x, float[C,D,2] z) => (float[] y) {
            y = Einsum<equation="nij,nik->nkj">(x, z) }"""
    )
    sizes = [((1, 1, 3), (2, 4, 2)), ((2, 4, 3), (1, 1, 2)), ((2, 4, 3), (2, 4, 2))]
    feeds = ({"x": normal(*x), "z": normal(*z)} for x, z in sizes)
    assert_matches_on_both_kernels(proto, *feeds)


@pytest.mark.parametrize(
    "test", ["IsInf(a)", "IsInf<detect_negative=0>(a)", "IsNaN(a)", "Equal(a, inf)", "Less(a, inf)"]
)
@pytest.mark.parametrize(
    "body",
    [
        *(f"a = {op}(x, d)" for op in ("Add", "Sub", "Mul", "Div")),
        "a = Reciprocal(d)",
        "q = Div(x, d) n = Neg(q) a = Mul(n, half)",
        "q = Div(x, d) a = Sub(q, q)",
        "e = Exp(x) a = Add(e, d)",
        "e = Log(d) a = Mul(e, half)",
        "r = Sqrt(d) a = Div(x, r)",
    ],
)
def test_a_test_for_infinity_or_nan_sees_them(body, test):
    pairs = [(1, 0), (-1, 0), (0, 0), (1, 2), (INF, 1), (-INF, 0.25), (INF, INF), (1e30, 1e30)]
    pairs += [(LARGEST, 1), (-LARGEST, 0.5), (LARGEST, 1e38), (-LARGEST, 1e38), (INF, 0)]
    x, d = np.array(pairs, np.float32).T.copy()
    proto = small_model("(float[13] x, float[13] d) => (bool[13] y)", f"{body} y = {test}")
    assert_matches_on_both_kernels(proto, {"x": x, "d": d})


@pytest.mark.parametrize("scores", ["Identity(x)", "MatMul(x, x)"])
@pytest.mark.parametrize("masked", ["l = Add(s, m)", "k = Add(m, m) l = Add(s, k)"])
def test_a_fully_masked_row_is_cleared(scores, masked):
    proto = small_model(
        "(float[2,2] x, float[2,2] m) => (float[2,2] y)",
        f"s = {scores} {masked} p = Softmax(l) c = IsNaN(p) y = Where(c, zero, p)",
    )
    x, m = np.array([[[1, 2], [0, 1]], [[0, -INF], [-INF, -INF]]], np.float32)
    assert_matches_on_both_kernels(proto, {"x": x, "m": m})


def test_the_inverse_root_of_zero_is_infinite():
    proto = small_model("(float[4] x) => (float[4] y)", "y = Pow(x, root)")
    assert_matches_on_both_kernels(proto, {"x": np.array([0, 4, INF, -1], np.float32)})


def test_ordinary_arithmetic_gains_no_ops():
    proto = model(
        "(float[4] x) => (float[4] y) { s = Mul(x, x) e = Add(s, tiny) r = Sqrt(e) y = Div(x, r) }",
        tiny=1e-5,
    )
    counts = assert_matches_on_both_kernels(proto, {"x": np.arange(4, dtype=np.float32)})
    assert counts == {"MUL": 2, "ADD": 1, "RSQRT": 1}
