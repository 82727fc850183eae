"""Operators of a .tflite file that no row expresses. They are carried along as they are stored."""

from typing import Any, NoReturn

from schemas.diagnostics import UnsupportedNode
from schemas.graph import OpSpec
from schemas.ops.spec import ANY_NUMBER, NOT_QUANTIZED, SELECTOR
from schemas.traits import Function, never

NUMPY_AXES = 64  # the most that an ndarray has


def _unknown(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedNode("only a runtime knows what this op computes")


class Opaque(OpSpec):
    """Not in the table, so no rule matches it, and none of its operands is ever quantized."""

    def __init__(self, name: str, evaluate: Function = _unknown) -> None:
        super().__init__(
            name=name,
            operands=[SELECTOR],
            arity=ANY_NUMBER,
            infer=_unknown,
            evaluate=evaluate,
            result=NOT_QUANTIZED,
            types="",
            versions="",
            max_rank=NUMPY_AXES,
            foldable=never,
        )
