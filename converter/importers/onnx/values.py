"""What a name in a graph may stand for, besides a tensor. Neither reaches the file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from schemas import builder as b
from schemas.diagnostics import UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array


@dataclass(frozen=True)
class Absent:
    """An optional with no element."""


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    items: tuple[Array, ...] = ()

    @property
    def length(self) -> Dim:
        return len(self.items)

    def stacked(self) -> Array:
        if not self.items:
            raise UnsupportedNode("the shape of an empty sequence's elements is unknown")
        if len({item.shape for item in self.items}) > 1:
            raise UnsupportedNode(
                "a sequence that is indexed at run time needs tensors of one shape"
            )
        return b.stack(self.items)


@dataclass(frozen=True)
class Stacked:
    """A sequence of tensors of one shape, whose length may be open."""

    rows: Array  # the first is a spare, as kernels mishandle empty arrays

    @classmethod
    def empty(cls, like: Array) -> "Stacked":
        return cls(b.full((1, *like.shape), 0, like.dtype))

    @classmethod
    def of(cls, elements: Array) -> "Stacked":
        return cls(b.concat([b.full((1, *elements.shape[1:]), 0, elements.dtype), elements], 0))

    @property
    def length(self) -> Dim:
        return self.rows.shape[0] - 1

    def stacked(self) -> Array:
        return b.narrow(self.rows, 0, 1, self.length)

    def appended(self, x: Array) -> "Stacked":
        return Stacked(b.concat([self.rows, b.expand_dims(x, 0)], 0))


Tensors: TypeAlias = Listed | Stacked
Value: TypeAlias = Array | Tensors | Absent


def arrays_in(values: Iterable[Value | None]) -> Iterator[Array]:
    for value in values:
        if isinstance(value, Listed):
            yield from value.items
        elif isinstance(value, Array | Stacked):
            yield value.rows if isinstance(value, Stacked) else value
