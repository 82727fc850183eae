"""A list of tensors of one shape, held as one array so that it can pass through IF and WHILE."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from schemas.builder.arrange import concat, expand_dims, full, narrow
from schemas.builder.control import require_known_before
from schemas.diagnostics import UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array, DType


@dataclass(frozen=True)
class TensorList:
    dtype: DType
    rows: Array | None = None  # None until an element shows what shape they have
    reserved: Dim = 0
    declared: Sequence[Dim | None] | None = None  # the shape of an element
    grows: bool = False
    spare: int = 0  # leading rows that are no elements, as kernels mishandle empty arrays

    @classmethod
    def with_spare(cls, elements: Array) -> Self:
        first = full((1, *elements.shape[1:]), 0, elements.dtype)
        return cls(elements.dtype, concat([first, elements], 0), spare=1)

    @property
    def length(self) -> Dim:
        return self.rows.shape[0] - self.spare if self.rows else self.reserved

    @property
    def array(self) -> Array:
        if not self.rows:
            raise UnsupportedNode("it carries a list whose elements have no known shape")
        return self.rows

    def holding(self, rows: Array) -> Self:
        return replace(self, rows=rows)

    def filled(self, element: Sequence[Dim]) -> Array:
        """The rows. Those that were never written are zeros."""
        return self.rows or full((self.spare + self.reserved, *element), 0, self.dtype)

    def shaped(self, element: Sequence[Dim], start: int) -> Self:
        """For the elements that a trial step, begun at `start`, wrote into it."""
        require_known_before(element, start)
        return self.holding(self.filled(element))

    def stacked(self) -> Array:
        return narrow(self.array, 0, self.spare, self.length)

    def appended(self, x: Array) -> Self:
        return self.holding(concat([self.array, expand_dims(x, 0)], 0))
