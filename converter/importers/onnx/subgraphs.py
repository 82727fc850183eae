"""The graphs that If, Loop and Scan hold as attributes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from converter.importers.onnx.protos import GraphProto, NodeProto
from converter.importers.onnx.values import Value
from schemas.diagnostics import InvalidOperands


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
