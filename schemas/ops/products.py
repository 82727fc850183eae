"""Matrix products."""

from typing import Any

from schemas import dims
from schemas.dims import Shape
from schemas.graph import Array, Values
from schemas.ops.spatial import BIAS, layer
from schemas.ops.spec import DATA, FREE, builtin
from schemas.ops.traits import agree, broadcast_shapes
from schemas.traits import FUSED, XNNPACK_RANK, Operand


def _dense_shape(x: Array, w: Array, *_: Array, keep_num_dims: bool, **__: Any) -> Shape:
    if keep_num_dims:
        agree(x.shape[-1], w.shape[1], "the inner sizes of the product")
        return (*x.shape[:-1], w.shape[0])
    return dims.product(x.shape) // w.shape[1], w.shape[0]


def _dense(x: Values, w: Values, bias: Any = 0, *, keep_num_dims: bool, **_: Any) -> Any:
    rows = x.reshape(-1, w.shape[1]) @ w.T + bias
    return rows.reshape(*x.shape[:-1], len(w)) if keep_num_dims else rows


def _matmul_shape(a: Array, b: Array, adj_x: bool, adj_y: bool, **_: Any) -> Shape:
    rows, inner = a.shape[-2:][:: -1 if adj_x else 1]
    other, columns = b.shape[-2:][:: -1 if adj_y else 1]
    agree(inner, other, "the inner sizes of the product")
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)


def _matmul(a: Values, b: Values, adj_x: bool, adj_y: bool, **_: Any) -> Any:
    return (a.mT if adj_x else a) @ (b.mT if adj_y else b)


# fmt: off
FULLY_CONNECTED = layer(  # weights: out, in
    "FULLY_CONNECTED", [DATA, Operand("weight", channel_axis=0), BIAS], _dense_shape, _dense,
    "hybrid per_axis 12 2.17; i16 7 2.3; two_operands 6 2.1; keep_num_dims 5 2.0; i8 4 1.14;"
    "hybrid asymmetric_quantize_inputs 9 2.3; hybrid 3 1.14; 1 1.5",
    table="FullyConnectedOptions", arity=range(2, 4), max_rank=XNNPACK_RANK,
    fields={**FUSED, "keep_num_dims": False, "asymmetric_quantize_inputs": False},
    macs=lambda op: dims.product(op.output.shape + op.inputs[1].shape[1:]))
BATCH_MATMUL = builtin(
    "BATCH_MATMUL", [DATA, DATA], _matmul_shape, _matmul,
    "i16 3 2.4; i8 2 2.3; hybrid asymmetric_quantize_inputs 4 2.5; 1 2.3",
    result=FREE, types="f32 qi8 qi16", max_rank=5, table="BatchMatMulOptions",
    fields={"adj_x": False, "adj_y": False, "asymmetric_quantize_inputs": False},
    macs=lambda op: dims.product(op.output.shape) * op.inputs[0].shape[-1 - op.options["adj_x"]])
# fmt: on
