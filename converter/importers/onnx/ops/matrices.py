"""Matrix products, determinants, and ops that mark one place in each row."""

from converter.importers.onnx.registry import lowers
from converter.importers.onnx.storage import computed_type
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands
from schemas.graph import INT64, Array

lowers("MatMul")(b.matmul)
lowers("Det")(b.determinant)


@lowers("Gemm")
def gemm(
    x: Array,
    y: Array,
    bias: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    x = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    y = b.transpose(y, (1, 0)) if transB else y
    product = b.scale(b.matmul(x, y), alpha)
    return ops.ADD(product, b.scale(bias, beta)) if bias and beta else product


@lowers("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    if x.rank != 2:
        raise InvalidOperands(f"the input must have 2 axes, but has {x.rank}")
    rows, columns = map(b.positions, x.shape)
    diagonal = ops.EQUAL(ops.ADD(b.expand_dims(rows, 1), k), columns)
    return b.cast(diagonal, x.dtype if dtype is None else computed_type(dtype))


@lowers("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1, opset: int) -> Array:
    depth = b.reshape(b.cast(depth, INT64), ())
    indices = b.cast(indices, INT64)
    if opset >= 11:
        indices = ops.SELECT_V2(ops.LESS(indices, 0), ops.ADD(indices, depth), indices)
    return b.one_hot(indices, depth, b.take(values, 1, 0), b.take(values, 0, 0), axis)
