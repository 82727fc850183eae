"""Ops that move values onto a grid or off it. None is ever folded."""

from typing import Any

from schemas.graph import FLOAT32
from schemas.ops.spec import DATA, FREE, NOT_QUANTIZED, SELECTOR, builtin
from schemas.ops.traits import QUANTIZED, aligned, always, from_option, same_shape
from schemas.traits import Move

# Evaluators work on real values; the interpreter applies each Array's own grid around them.
_UNCHANGED: dict[str, Any] = {
    "infer": same_shape,
    "evaluate": lambda x, **_: x,
    "foldable": lambda *_, **__: False,
}

# fmt: off
QUANTIZE = builtin(
    "QUANTIZE", DATA, result=FREE, types=f"f32 {QUANTIZED}", dtype=from_option("dtype"),
    versions="per_axis 3 2.7; to_i16 2 1.15; 1 1.14", moves=Move.CONVERTS, **_UNCHANGED)
DEQUANTIZE = builtin(
    "DEQUANTIZE", DATA, result=NOT_QUANTIZED, types=f"f16 {QUANTIZED}", dtype=always(FLOAT32),
    versions="int4 6 2.18; i16 3 1.15; f16 3 1.15; i8 per_axis 5 2.7; i8 2 1.14; 1 1.13.1",
    moves=Move.CONVERTS, **_UNCHANGED)
# Holds a grid, `trained`, or a given range, `minmax`, in place: nothing fuses across it. As
# imported it has a second operand, the first as the source rounds it. See `builder.fake_quant`.
FAKE_QUANT = builtin(
    "FAKE_QUANT", DATA, result=FREE, types="f32", versions="", axes=aligned, arity=range(1, 3),
    **{**_UNCHANGED, "evaluate": lambda *operands, **_: operands[-1]})
# A source's own integer codes, until `lower_encode_decode`. ENCODE gives its first operand. The
# second is what that stands for: the real values on `grid`, or else the same numbers as floats.
ENCODE = builtin(
    "ENCODE", DATA, SELECTOR, result=NOT_QUANTIZED, types="", versions="",
    **{**_UNCHANGED, "infer": lambda codes, twin, **_: twin.shape,
       "evaluate": lambda codes, twin, **_: codes})
DECODE = builtin(
    "DECODE", DATA, result=NOT_QUANTIZED, types="", versions="", dtype=always(FLOAT32),
    **{**_UNCHANGED, "evaluate": lambda codes, grid: grid.dequantize(codes)})
# fmt: on
