"""What a tensor of the source can become, besides an Array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from converter.importers.common.obstacles import Failed
from schemas import builder as b
from schemas.dims import Dim
from schemas.graph import Array, DType, constant


@dataclass(frozen=True)
class TensorList:
    """A TensorList or TensorArray, held as one array with a row for each element."""

    dtype: DType
    rows: Array | None = None  # None until an element shows what shape they have
    reserved: Dim = 0
    declared: Sequence[Dim | None] | None = None  # the shape of an element
    grows: bool = False

    @property
    def length(self) -> Dim:
        return self.rows.shape[0] if self.rows else self.reserved

    def holding(self, rows: Array) -> TensorList:
        return replace(self, rows=rows)

    def filled(self, element: Sequence[Dim]) -> Array:
        """The rows. Those that were never written are zeros."""
        return self.rows or b.full((self.reserved, *element), 0, self.dtype)


# None is the value of a control edge with nothing in its way.
Value: TypeAlias = Array | TensorList | Failed | None


def array_of(value: Value) -> Array | None:
    if isinstance(value, TensorList):
        return value.rows
    return value if isinstance(value, Array) else None


def scalar(size: Dim) -> Array:
    return constant(np.array(size, object), np.int32)
