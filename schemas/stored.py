"""What a .tflite file says beyond the graph's own fields. Only the exporter looks inside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schemas.graph import Array, Values


@dataclass(frozen=True)
class StoredTensor:
    table: Any  # the schema's TensorT
    packed: Values | None = None  # the bytes of a constant that numpy cannot view: sparse, int4


@dataclass(frozen=True)
class StoredOperator:
    table: Any  # the schema's OperatorT; its tensor indices tell only which operands are absent
    builtin: str  # the op's name in the schema, which is CUSTOM for a custom op
    version: int  # as the file declares it
    custom_code: bytes | None = None
    intermediates: tuple[Array, ...] = ()
