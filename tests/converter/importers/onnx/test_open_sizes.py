"""One file has to be right for every size that onnxruntime accepts."""

import itertools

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
            c = Add(a, b) s = Shape(c) e = Expand(a, s) j = Concat<axis=1>(c, e)
            y = Flatten(j) }}"""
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


@pytest.mark.parametrize("step", [-2, -1, 1, 3])
def test_slices_of_an_open_axis_clamp_their_bounds(step):
    bounds = [-(2**63), -4, -2, -1, 0, 1, 3, 2**40]
    pairs = list(itertools.product(range(len(bounds)), repeat=2))
    outputs = ", ".join(f"float[?,2] y{i}{j}" for i, j in pairs)
    nodes = " ".join(f"y{i}{j} = Slice(x, k{i}, k{j}, axis, step)" for i, j in pairs)
    constants = {f"k{i}": [bound] for i, bound in enumerate(bounds)}
    proto = model(
        f"(float[n,2] x) => ({outputs}) {{ {nodes} }}", axis=[0], step=[step], **constants
    )
    assert_matches_on_both_kernels(proto, *feeds("x", *([(n, 2)] for n in (5, 1, 2, 3, 0))))


@pytest.mark.parametrize("start", ["Neg(m)", "Sub(m, three)", "Identity(m)"])
@pytest.mark.parametrize("step", [-1, 1])
def test_a_slice_may_start_at_another_open_size(start, step):
    proto = model(
        f"""(float[n] x, float[k] z) => (float[?] y) {{ m = Shape(z) s = {start}
            c = Slice(x, s, end, axis, step) y = Concat<axis=0>(c, z) }}""",
        three=[3],
        end=[step * 99],
        axis=[0],
        step=[step],
    )
    sizes = itertools.product([(4,), (1,), (2,)], [(1,), (3,), (6,)])
    assert_matches_on_both_kernels(proto, *feeds("x z", *sizes))


def test_a_slice_back_to_the_largest_integer_follows_onnxruntime():
    text = "(float[n] x) => (float[?] y) { y = Slice(x, back, end, axis, back) }"
    proto = model(text, back=[-1], end=[2**63 - 1], axis=[0])
    with pytest.warns(converter.ConversionWarning, match="as in onnxruntime"):
        assert_matches_on_both_kernels(proto, *feeds("x", [(3,)]))


@pytest.mark.parametrize(
    "taken", ["Reshape(x, square)", "MatMul(x, w)", "Add(x, w)", "Concat<axis=0>(x, w)"]
)
def test_the_branch_that_is_not_taken_need_not_fit(taken):
    proto = model(
        f"""(float[n,m] x, bool c) => (float[?,?] y) {{ y = If(c) <
            then_branch = t () => (float[?,?] a) {{ p = {taken} a = Relu(p) }},
            else_branch = e () => (float[?,?] b) {{ b = Neg(x) }}> }}""",
        square=[2, 2],
        w=normal(2, 2),
    )
    calls = [((3, 5), False), ((2, 2), True), ((2, 3), False), ((2, 2), True)]
    inputs = [{"x": normal(*shape), "c": np.array(c)} for shape, c in calls]
    assert_matches_on_both_kernels(proto, *inputs)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(("rest", "axis"), [("3,a,3,b", 0), ("3,a,3,b", 2), ("2,a,2,b,a", 0)])
def test_scatters_of_high_rank(reduction, rest, axis):
    proto = model(
        f"""(float[n,{rest}] x, int64[1,{rest}] i, float[1,{rest}] u) => (float[n,{rest}] y) {{
            y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u) }}""",
        18,
    )
    inputs = []
    for sizes in ({"a": 5, "b": 3}, {"a": 2, "b": 1}, {"a": 4, "b": 7}):
        shape = [sizes.get(size) or int(size) for size in rest.split(",")]
        indices = np.random.default_rng(0).integers(-2, 2, (1, *shape))
        inputs.append({"x": normal(2, *shape), "i": indices, "u": normal(1, *shape)})
    assert_matches_on_both_kernels(proto, *inputs)
