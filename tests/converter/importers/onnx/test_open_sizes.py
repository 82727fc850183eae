"""One file has to be right for every size that onnxruntime accepts."""

import numpy as np
import pytest

import converter
from tests.onnx_models import assert_matches_on_both_kernels, model


def normal(*shape):
    return np.asarray(np.random.default_rng(len(shape) + sum(shape)).normal(size=shape), np.float32)


def feeds(names, *rows):
    return [{name: normal(*s) for name, s in zip(names.split(), row, strict=True)} for row in rows]


@pytest.mark.parametrize("pins", [{}, {"x": [1, 3, 4]}])
def test_sizes_of_one_name_may_differ_between_inputs(pins):
    proto = model(
        """(float[1,seq,4] x, float[1,seq,4] past) => (float[1,?,4] y) {
            p = Shape(past) s = Shape(x) a = Gather(p, one) b = Gather(s, one) e = Add(a, b)
            r = Range(a, e, one) t = Gather(table, r) y = Add(x, t) }""",
        one=1,
        table=normal(32, 4),
    )
    inputs = feeds("x past", [(1, 3, 4), (1, 6, 4)], [(1, 3, 4), (1, 3, 4)])
    assert_matches_on_both_kernels(proto, *inputs, input_shapes=pins)


@pytest.mark.parametrize(
    "body",
    [
        "y = InstanceNormalization(x, gain, bias)",
        "y = GroupNormalization<num_groups=2>(x, gain, bias)",
        "s = Shape(x) g = Reshape(x, groups) n = Softmax(g) y = Reshape(n, s)",
        "t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)",
    ],
)
def test_sizes_of_one_name_may_differ_within_an_input(body):
    text = f"(float[1,4,size,size] x) => (float[1,4,?,?] y) {{ {body} }}"
    proto = model(text, 21, gain=normal(4), bias=normal(4), groups=[0, 2, -1])
    assert_matches_on_both_kernels(proto, *feeds("x", [(1, 4, 6, 10)], [(1, 4, 5, 2)]))


@pytest.mark.parametrize("rest", [(), (2, 1, 2, 3, 2)])
def test_sizes_of_one_name_broadcast(rest):
    kind = f"float[{','.join(map(str, ['n', 'n', *rest]))}]"
    proto = model(
        f"""({kind} a, {kind} b) => (float[?,?] y, int64[?] s) {{
            c = Add(a, b) s = Shape(c) e = Expand(a, s) j = Concat<axis=1>(c, e) y = Flatten(j) }}"""
    )
    pairs = [((1, 3), (2, 1)), ((2, 3), (1, 1)), ((1, 1), (2, 3)), ((2, 2), (2, 2))]
    assert_matches_on_both_kernels(proto, *feeds("a b", *[(a + rest, b + rest) for a, b in pairs]))


def test_a_model_that_needs_namesakes_to_be_equal_says_so():
    proto = model(
        """(float[n] a, float[n] b, int64 i) => (float[n] y) {
            s = SequenceConstruct(a, b) y = SequenceAt(s, i) }"""
    )
    inputs = {"a": normal(3), "b": -normal(3), "i": np.array(1)}
    with pytest.warns(converter.ConversionWarning, match=r"one name \('n'\) are taken as equal"):
        assert_matches_on_both_kernels(proto, inputs)
