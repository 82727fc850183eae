"""Removes transposes by letting ops run in other axis orders. The results never change.

Every op that allows it gets a label, the order in which it runs. Labels start as the source's
order, and improve by minimum cuts, with the elements that are moved as the cost.
"""

from collections import defaultdict

import numpy as np

from graph_transforms.layout.orders import Label, Order, axis_map, compose, inverse, without_units
from graph_transforms.layout.problem import Problem, Value
from graph_transforms.layout.search import best_labels
from schemas import builder as b
from schemas import ops
from schemas.graph import INT32, Array, Graph, Operator, constant


def optimize_layout(graph: Graph) -> None:
    """Makes each op run in the order of its label, with transposes where neighbours differ."""
    problem = Problem(graph)
    labels = best_labels(problem)
    forms: defaultdict[Value, dict[Order, Array]] = defaultdict(dict)

    def in_order(value: Value, order: Order) -> Array:
        made = forms[value] = forms[value] or {tuple(range(len(order))): value.array}
        if order not in made:
            moved = without_units(order, value.shape)
            twin = next((o for o in made if without_units(o, value.shape) == moved), None)
            if twin is not None:
                made[order] = b.reshape(made[twin], [value.shape[axis] for axis in order])
            else:
                first = next(iter(made))
                made[order] = b.transpose(made[first], compose(inverse(first), order))
        return made[order]

    def as_in_source(arrays: list[Array]) -> list[Array]:
        return [in_order(*problem.views[a]) if a in problem.views else a for a in arrays]

    operands = {}
    for op, ports in problem.ports.items():
        label = labels[op]
        arrays = operands[op] = list(op.inputs)
        axes = axis_map(op)
        for port in ports:
            order = port.order(label)
            if port.slot < len(arrays):
                arrays[port.slot] = in_order(port.value, order)
            else:
                port.value.array.shape = tuple(port.value.shape[axis] for axis in order)
                forms[port.value][order] = port.value.array
        if op.spec is ops.RESHAPE and arrays[1].value is not None:
            arrays[1] = b.shape_of(op.output, INT32)
        elif axes and label.order != tuple(range(axes.rank)):
            for slot, numbers in enumerate(axes.operands):
                role = op.spec.operand(slot).role
                arrays[slot] = _reordered(arrays[slot], role, slot, numbers, label)
            _reorder_options(op, label.order)
    graph.set_inputs(operands | {op: as_in_source(op.inputs) for op in problem.verbatim})
    anchors = [problem.views[a][0].array for a in graph.anchors if a in problem.views]
    graph.set_outputs(as_in_source(graph.outputs), anchors)


def _reordered(operand: Array, role: str, slot: int, numbers: Order | None, label: Label) -> Array:
    """Computed operands are in their order already, but may lack axes that now matter."""
    order = label.order
    if role == "axes" and operand.data is not None:
        moved = sorted(order.index(axis % len(order)) for axis in operand.data.flat)
        return constant(np.reshape(moved, operand.data.shape), INT32)
    if role == "per_axis" and operand.value is not None:
        return constant(operand.value[list(order)], INT32)
    if not numbers:
        return operand
    if operand.value is not None:
        operand = b.transpose(operand, label.slots[slot])
    start = min(map(order.index, numbers))
    return b.expand_dims(operand, *(i for i, n in enumerate(order[start:]) if n not in numbers))


def _reorder_options(op: Operator, order: Order) -> None:
    for name, value in op.options.items():
        if name == "axis":
            op.options[name] = order.index(value % len(order))
        elif name.endswith("_mask"):
            op.options[name] = sum((value >> axis & 1) << i for i, axis in enumerate(order))
