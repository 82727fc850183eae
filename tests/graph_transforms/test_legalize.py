import numpy as np
import pytest

from converter import ConversionWarning, UnsupportedError, convert
from tests.onnx_models import assert_matches, model, run_litert


def test_an_empty_constant_output_can_be_read():
    assert_matches(model("(float[2,3] x) => (int64[0] y) { y = Shape<start=1, end=1>(x) }"))


def test_a_product_over_nothing_is_its_bias():
    proto = model(
        "(float[2,0] x) => (float[2,3] y) { y = Gemm(x, w, c) }",
        w=np.zeros((0, 3)),
        c=[1.0, 2.0, 3.0],
    )
    y = run_litert(convert(proto, verify=False).model, {"x": np.zeros((2, 0), "f")})["y"]
    assert y.tolist() == [[1, 2, 3]] * 2


def test_a_crop_may_reach_into_the_padding_of_the_other_side():
    proto = model("(int32[3] x) => (int32[1] y) { y = Pad(x, p, v) }", p=[-4, 2], v=np.int32(-1))
    y = run_litert(convert(proto, verify=False).model, {"x": np.int32([1, 2, 3])})["y"]
    assert y.tolist() == [-1]


def test_open_sizes_become_ops_only_where_a_reshape_cannot_infer_them():
    text = """(float[N,M,4] x) => (float[M,N,4] y, float[K,4] z) {
        s = Shape(x) t = Gather(s, swap) y = Reshape(x, t) z = Flatten<axis=2>(x) }"""
    x = np.arange(24, dtype="f").reshape(2, 3, 4)
    assert assert_matches(model(text, swap=[1, 0, 2]), {"x": x})["SHAPE"] == 1
    assert "SHAPE" not in assert_matches(model(text, swap=[0, 1, 2]), {"x": x})


def test_an_op_without_a_kernel_for_its_type_runs_in_a_wider_one():
    counts = assert_matches(model("(int8[4] x, int8[4] w) => (int8[4] y) { y = Mul(x, w) }"))
    assert counts == {"CAST": 3, "MUL": 1, "ADD": 2, "FLOOR_MOD": 1}  # the last three ops wrap


def test_narrowing_int64_is_never_silent():
    with pytest.warns(ConversionWarning, match="runs in int32"):
        assert_matches(model("(int64[4] x, int64[4] w) => (int64[4] y) { y = Div(x, w) }"))


def test_a_type_that_nothing_can_hold_is_refused():
    with pytest.raises(UnsupportedError, match="no SQRT for uint64"):
        convert(model("(uint64[4] x) => (uint64[4] y) { y = Sqrt(x) }"), verify=False)


@pytest.mark.parametrize("step", [1.0, 0.75])
def test_a_float_range_up_to_an_open_size(step):
    text = """(float[N] x) => (float[M] y) {
        n = Size(x) limit = Cast<to=1>(n) y = Range(zero, limit, step) }"""
    assert_matches(model(text, zero=0.0, step=step))
