"""What a lowering may get besides tensors: sequences, optionals and subgraphs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from converter.importers.onnx.protos import GraphProto, NodeProto
from schemas import builder as b
from schemas.builder import TensorList
from schemas.diagnostics import InvalidOperands, UnsupportedNode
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


Tensors: TypeAlias = Listed | TensorList
Value: TypeAlias = Array | Tensors | Absent


def arrays_in(values: Iterable[Value | None]) -> Iterator[Array]:
    for value in values:
        if isinstance(value, Listed):
            yield from value.items
        elif isinstance(value, Array | TensorList):
            yield value.array if isinstance(value, TensorList) else value


@dataclass(frozen=True)
class Subgraph:
    """Each call lowers the nodes anew, and raises Failed if something is in their way."""

    proto: GraphProto
    run: Callable[[Sequence[Value | None], Sequence[str]], list[Value]]

    def __call__(self, *arguments: Value | None, count: int | None = None) -> list[Value]:
        """The first `count` results. An argument of None is one that they should not need."""
        constants = {tensor.name for tensor in self.proto.initializer}
        needed = sum(value.name not in constants for value in self.proto.input)
        if not needed <= len(arguments) <= len(self.proto.input) or not self.proto.output:
            raise InvalidOperands(f"its subgraph does not fit its {len(arguments)} operands")
        return self.run(arguments, [value.name for value in self.proto.output[:count]])


def names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from outer_names(attribute.g)


def outer_names(graph: GraphProto) -> list[str]:
    own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in names_read(node)]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name and name not in own]
