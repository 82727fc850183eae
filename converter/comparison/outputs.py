"""What the imported graph tells of the meaning of an output."""

from typing import NamedTuple

from schemas import dims, ops
from schemas.graph import Array, size_origins, upstream
from schemas.sqnr import seams_of

NARROWEST_VECTOR = 32


class Output(NamedTuple):
    signature: str
    name: str
    is_scores: bool  # one row of class scores for each item
    size_depends_on_data: bool
    seams: dict[int, list[int]]  # by axis, the indices at which tensors were joined
    is_random: bool = False
    is_vectors: bool = False  # one for each item or token, as embeddings are

    def __str__(self) -> str:
        place = "" if self.signature == "serving_default" else f" of signature {self.signature!r}"
        return f"output {self.name!r}{place}"


def describe(signature: str, name: str, array: Array) -> Output:
    varies = any(symbol.origin for dim in array.shape for symbol in dims.symbols_in(dim))
    output = Output(signature, name, _is_scores(array), varies, seams_of(array), _is_random(array))
    return output._replace(is_vectors=_is_vectors(array) and not output.seams)


def _is_vectors(array: Array) -> bool:
    width = array.shape[-1] if array.rank in (2, 3) else None
    is_wide = isinstance(width, int) and width >= NARROWEST_VECTOR
    return is_wide and not array.made_by(ops.SOFTMAX, ops.LOG_SOFTMAX, ops.LOGISTIC)


def _is_random(array: Array) -> bool:
    """Chance may also reach it through a size that depends on data."""
    sources = size_origins([], [array])
    return any(op.is_random for op in upstream([array, *sources]))


def _is_scores(array: Array) -> bool:
    if sum(dim != 1 for dim in array.shape[1:]) != 1:
        return False
    passing = (ops.RESHAPE, ops.TRANSPOSE, ops.ADD, ops.DEQUANTIZE, ops.QUANTIZE)
    while (op := array.producer) and op.spec in passing:
        array = op.inputs[0]
    return op is not None and op.spec in (ops.SOFTMAX, ops.LOG_SOFTMAX, ops.FULLY_CONNECTED)
