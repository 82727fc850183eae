"""Matrix products."""

from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.graph import Array


@lowers("MatMul")
def matmul(x: Array, y: Array) -> Array:
    return b.matmul(x, y)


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
