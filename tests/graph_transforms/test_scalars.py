"""Scalars, on which several kernels crash or give garbage."""

import numpy as np
import pytest

from graph_transforms.legalize import copies
from schemas import ops
from schemas.check import BrokenGraph, Checker
from schemas.graph import INT32, Array, Operator, constant
from schemas.quantization import QuantizedType
from tests.graph_transforms.checks import run_legalized
from tests.graphs import RESOLVERS, model_of, placeholder, run_litert
from tests.onnx_models import assert_matches, model
from tools.kernels.examples import dtype_of

NO_AXES = np.zeros(0, INT32)


def shared_scalar(dtype):
    return model(
        f"""({dtype}[1] x, {dtype}[1] w, {dtype}[n] v) => ({dtype}[n] y) {{
            b = Mul(x, w) a = Add(b, x) s = Squeeze(a)
            c = Sub(s, v) d = Mul(c, v) y = Add(d, a) }}"""
    )


@pytest.mark.parametrize("kernels", RESOLVERS)
@pytest.mark.parametrize("code", ops.TRANSPOSE.types.split())
def test_a_scalar_is_copied_in_every_type(code, kernels):
    dtype = dtype_of(code)
    grid = QuantizedType.of(dtype, 0.5) if code.startswith("q") else None
    x = Array(dtype, (), quantization=grid)
    value = np.array(7, dtype)
    assert run_litert(model_of([x], [copies.copied(x)]), [value], kernels) == [value]


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("int32", "int32")])
def test_a_shared_scalar_is_not_overwritten(name, dtype, length):
    inputs = {"x": np.array([2], dtype), "w": np.array([3], dtype)}
    inputs["v"] = np.full(length, 5, dtype)
    assert assert_matches(shared_scalar(name), inputs)["TRANSPOSE"]


@pytest.mark.parametrize("kernels", RESOLVERS)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.TRANSPOSE(x, NO_AXES), 3),
        (lambda x: ops.REVERSE_V2(x, NO_AXES), 3),
        (lambda x: ops.SLICE(x, NO_AXES, NO_AXES), 3),
        (lambda x: ops.STRIDED_SLICE(x, NO_AXES, NO_AXES, NO_AXES), 3),
        (lambda x: ops.DYNAMIC_UPDATE_SLICE(x, ops.NEG(x), NO_AXES), -3),
        (ops.SOFTMAX, 1),
        (ops.LOG_SOFTMAX, 0),
        (lambda x: ops.SCATTER_ND(constant([1], INT32), x, [3]), [0, 3, 0]),
    ],
)
def test_ops_that_need_an_axis(function, expected, kernels):
    x = placeholder()
    (y,) = run_legalized(model_of([x], [function(ops.ABS(x))]), [np.array(-3, "f")], kernels)
    assert y.tolist() == expected


def test_the_check_names_the_pass_that_transposes_a_scalar(monkeypatch):
    def transposed(x):
        result = Array(x.dtype, x.shape)
        return Operator(ops.TRANSPOSE, [x, constant(range(x.rank), INT32)], [result], {}).output

    monkeypatch.setattr(copies, "copied", transposed)
    with pytest.raises(Exception, match=r"(?s)After copy_shared_views.*TRANSPOSE takes at least"):
        assert_matches(shared_scalar("float"))


def test_the_check_allows_many_axes_only_until_the_kernels_are_fitted():
    x, check = placeholder(*[2] * 6), Checker("fit")
    padded = model_of([x], [ops.PAD(x, [[1, 1]] * 6)])
    check(padded, "import")
    with pytest.raises(BrokenGraph, match="PAD takes at most 5 axes"):
        check(padded, "fit")
