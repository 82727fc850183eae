"""The idioms of transformers reach their fast forms, and open sizes stay open."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import converter
from tests.graph_transforms.checks import noise
from tests.onnx_models import assert_matches, model, seeded_inputs

LOWEST = float(np.finfo(np.float32).min)
QK = "float[2,3,4,5] q, float[2,3,5,4] k"
GUARD = "p = Softmax(m) n = IsNaN(p) y = Where(n, zero, p)"


def with_a_row_masked(proto):
    inputs = seeded_inputs(proto)
    inputs["keep"][0, 0, 1] = False
    return inputs


@pytest.mark.parametrize("fill", [LOWEST, -np.inf])
def test_the_guard_after_softmax_leaves_the_scores(fill):
    proto = model(
        f"({QK}, bool[2,1,4,4] keep) => (y) {{ s = MatMul(q, k) "
        f"a = Where(keep, zero, fill) m = Add(s, a) {GUARD} }}",
        zero=0.0,
        fill=fill,
    )
    counts = assert_matches(proto, with_a_row_masked(proto))
    assert (counts["NOT_EQUAL"], counts["MUL"]) == (0, fill != LOWEST)


def test_the_guard_stays_on_logits_that_may_be_anything():
    proto = model(f"(float[2,2] m) => (y) {{ {GUARD} }}", zero=0.0)
    counts = assert_matches(proto, {"m": np.array([[-np.inf, -np.inf], [1, 2]], "f")})
    assert counts["NOT_EQUAL"] == 1


@pytest.mark.parametrize(("fill", "products"), [(LOWEST, 0), (-1e4, 1)])
@pytest.mark.parametrize(
    "masking", ["m = Where(keep, s, fill)", "d = Not(keep) m = Where(d, fill, s)"]
)
def test_a_selected_mask_is_added(masking, fill, products):
    text = f"({QK}, bool[2,1,4,4] keep) => (y) {{ s = MatMul(q, k) {masking} y = Softmax(m) }}"
    proto = model(text, fill=fill)
    counts = assert_matches(proto, with_a_row_masked(proto))
    assert (counts["ADD"], counts["MUL"]) == (1, products)


@pytest.mark.parametrize(
    ("scores", "outputs", "left"),
    [
        ("s = MatMul(q, k) y = Mul(s, c)", "y", 0),
        ("a = Mul(q, c) d = Mul(k, c) y = MatMul(a, d)", "y", 0),
        ("s = MatMul(q, k) y = Mul(s, c)", "y, q", 1),
    ],
)
def test_the_scale_goes_into_the_projection(scores, outputs, left):
    text = (
        f"(float[2,4,6] x, float[2,3,5,4] k) => ({outputs}) {{ f = MatMul(x, w) "
        f"h = Reshape(f, heads) q = Transpose<perm=[0,2,1,3]>(h) {scores} }}"
    )
    assert assert_matches(model(text, w=noise(6, 15), heads=[2, 4, 3, 5], c=0.3))["MUL"] == left


def test_tied_weights_are_stored_once():
    table = noise(600, 32)
    proto = model(
        "(int64[1,3] i) => (y) { e = Gather(t, i) "
        "n = LayerNormalization(e, g, g) y = MatMul(n, u) }",
        t=table,
        u=table.T.copy(),
        g=noise(32),
    )
    assert assert_matches(proto)["FULLY_CONNECTED"] == 1
    assert len(converter.convert(proto, verify=False).model) < 1.1 * table.nbytes


def test_one_matrix_with_batch_axes_is_fully_connected():
    proto = model("(float[3,4] x) => (y) { y = MatMul(x, w) }", w=noise(1, 1, 4, 5))
    assert assert_matches(proto) == {"FULLY_CONNECTED": 1, "RESHAPE": 1}


@pytest.mark.parametrize(
    "ending",
    ["r = Sqrt(e) y = Div(d, r)", "r = Sqrt(e) i = Reciprocal(r) y = Mul(i, d)"],
)
def test_layer_norm_has_one_form(ending):
    text = (
        "(float[2,8] x) => (y) { m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) c = Sub(x, m) "
        f"s = Pow(c, two) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) {ending} }}"
    )
    counts = assert_matches(model(text, two=2.0, eps=1e-5))
    assert counts == {"MEAN": 2, "SUB": 1, "MUL": 2, "ADD": 1, "RSQRT": 1}


def test_no_reshape_stays_between_convolutions_in_one_dimension():
    text = "(float[1,2,9] x) => (y) { a = Conv(x, w) t = Tanh(a) y = Conv<pads=[2,1]>(t, w) }"
    assert assert_matches(model(text, w=noise(2, 2, 3)))["RESHAPE"] <= 2


@pytest.mark.parametrize(("first", "wraps"), [(0, 0), (-2, 1)])
def test_positions_that_are_never_negative_are_not_wrapped(first, wraps):
    text = (
        "(float[n,4] x) => (y) { n = Shape<end=1>(x) i = Slice(p, z, n) "
        "e = Gather(t, i) y = Add(x, e) }"
    )
    proto = model(text, p=np.arange(first, 8), z=[0], t=noise(8, 4))
    assert assert_matches(proto)["SELECT_V2"] == wraps


@pytest.mark.parametrize(("order", "gathers"), [([0, 1, 2], 0), ([0, 2, 1], 1)])
def test_a_gather_of_everything_in_order_is_dropped(order, gathers):
    proto = model("(float[3,2] x) => (y) { y = Gather(x, i) }", i=[order])
    assert assert_matches(proto)["GATHER"] == gathers


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("test", ["Greater(n, zero)", "Equal(n, zero)", "Max(n, one)"])
def test_a_cache_may_be_empty(test, past):
    text = f"(float[p,2] c) => (y) {{ n = Shape<end=1>(c) y = {test} }}"
    assert_matches(model(text, zero=[0], one=[1]), {"c": np.ones((past, 2), "f")})


@pytest.mark.parametrize("less", [1, 4])
def test_a_scalar_size_can_be_divided(less):
    text = (
        "(float[n] x) => (y) { s = Shape(x) n = Squeeze(s) m = Sub(n, less) h = Div(m, two) "
        "k = Add(h, one) v = Reshape(k, flat) y = Expand(half, v) }"
    )
    proto = model(text, less=less, one=1, two=2, flat=[-1], half=0.5)
    assert assert_matches(proto)["DIV"] == 0


def test_a_fresh_interpreter_allocates_a_model_that_needs_a_larger_picture():
    proto = model(
        "(float[n,2,h,w] x) => (y) { p = Conv<strides=[4,4]>(x, k) "
        "u = ConvTranspose<strides=[4,4]>(p, k) y = Concat<axis=1>(x, u) }",
        k=noise(2, 2, 4, 4),
    )
    interpreter = Interpreter(model_content=converter.convert(proto, verify=False).model)
    interpreter.allocate_tensors()
    (details,) = interpreter.get_input_details()
    assert details["shape"].tolist() == [1, 2, 4, 4]
    assert details["shape_signature"].tolist() == [-1, 2, -1, -1]
    assert_matches(proto, {"x": noise(2, 2, 8, 12)})
