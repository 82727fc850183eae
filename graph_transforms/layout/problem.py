"""The graph with its transposes taken out: values, and the ports that write and read them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from graph_transforms.layout.orders import Label, Order, compose, without_units
from schemas import dims, ops
from schemas.dims import Shape
from schemas.graph import Array, Graph, Operator
from schemas.ops.traits import known

OP_OVERHEAD = 64  # what any op costs to run, in moved elements


@dataclass(eq=False)
class Value:
    """An array that is no transpose of another. Each further order that it is needed in costs."""

    array: Array
    shape: Shape
    ports: list["Use"] = field(default_factory=list)
    reshape_cost: int = 0
    transpose_cost: int = 0

    def costs(self, port: "Use", label: Label | None) -> Iterator[tuple[object, int]]:
        """The forms that a port needs the value in. All ports share the cost of one form."""
        order = port.order(label)
        yield ("moved", without_units(order, self.shape)), self.transpose_cost
        if not (port.op and port.op.spec is ops.RESHAPE):  # it would absorb another RESHAPE
            yield ("exact", order), self.reshape_cost


class Use(NamedTuple):
    value: Value
    view: Order  # the op's operand is the value in this order
    op: Operator | None = None  # None at the graph's boundary and at verbatim ops
    slot: int = 0

    def order(self, label: Label | None) -> Order:
        return compose(self.view, label.slots[self.slot]) if label else self.view


class Problem:
    def __init__(self, graph: Graph) -> None:
        self.values: list[Value] = []
        self.views: dict[Array, tuple[Value, Order]] = {}
        self.ports: dict[Operator, list[Use]] = {}
        self.verbatim: list[Operator] = []
        for array in graph.inputs:
            self._add_value(array)
            self._add_port(array)
        for op in graph.operators():
            if op.spec is ops.TRANSPOSE and not op.is_verbatim and op.inputs[0] in self.views:
                value, view = self.views[op.inputs[0]]
                self.views[op.output] = value, compose(view, known(op.inputs[1], "the order"))
                continue
            for array in op.outputs:
                self._add_value(array)
            slots = [(i, a) for i, a in enumerate(op.inputs + op.outputs) if a in self.views]
            if op.is_verbatim:  # like the graph's boundary, it keeps the source's order
                self.verbatim.append(op)
                for _, array in slots:
                    self._add_port(array)
            else:
                self.ports[op] = [self._add_port(array, op, slot) for slot, array in slots]
        for array in graph.outputs:
            if array in self.views:
                self._add_port(array)
        # Among equals the later place wins, which keeps activations next to their convolutions.
        count = len(self.values)
        for position, value in enumerate(self.values):
            elements = dims.nominal_size(value.shape) + OP_OVERHEAD
            value.reshape_cost = 2 * count - position
            value.transpose_cost = 4 * count * elements - position

    def _add_value(self, array: Array) -> None:
        self.values.append(Value(array, array.shape))
        self.views[array] = self.values[-1], tuple(range(array.rank))

    def _add_port(self, array: Array, op: Operator | None = None, slot: int = 0) -> Use:
        port = Use(*self.views[array], op, slot)
        port.value.ports.append(port)
        return port
