"""Improves the labels: spread one order as far as it goes, then keep the part that pays."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from graph_transforms.layout.cut import source_side
from graph_transforms.layout.orders import Label, Order, compose, inverse, label_with, source_label
from graph_transforms.layout.problem import Problem, Use, Value
from schemas.graph import Operator

Labels: TypeAlias = dict[Operator | None, Label]  # None, the graph's boundary, never has one
Form: TypeAlias = tuple[object, int]  # an order of a value, and its cost
Users: TypeAlias = tuple[list[Hashable], list[Hashable]]


def best_labels(problem: Problem) -> Labels:
    labels: Labels = {op: source_label(op) for op in problem.ports}
    improved = True
    while improved:  # every change lowers the cost
        improved = False
        tried: set[tuple[Operator | None, Label]] = set()
        for op, label in _seeds(problem, labels):
            if (op, label) not in tried:
                proposal = _spread(problem, labels, op, label)
                tried.update(proposal.items())
                for winner in _cheapest_part(problem, labels, proposal):
                    labels[winner], improved = proposal[winner], True
    return labels


def _seeds(problem: Problem, labels: Labels) -> Iterator[tuple[Operator, Label]]:
    """Wherever ports disagree, each op may try the others' orders."""
    for value in problem.values:
        for order in dict.fromkeys(port.order(labels.get(port.op)) for port in value.ports):
            for port in value.ports:
                if port.op and (label := _adopting(port, order, labels)):
                    yield port.op, label


def _adopting(port: Use, order: Order, labels: Labels) -> Label | None:
    if port.op is None or port.order(labels[port.op]) == order:
        return None
    return label_with(port.op, labels[port.op], port.slot, compose(inverse(port.view), order))


def _spread(problem: Problem, labels: Labels, seed: Operator, label: Label) -> Labels:
    proposal: Labels = {seed: label}
    visited: set[Value] = set()
    pending = deque([seed])
    while pending:
        op = pending.popleft()
        for port in problem.ports[op]:
            if port.value in visited:
                continue
            visited.add(port.value)
            order = port.order(proposal[op])
            for other in port.value.ports:
                if other.op is None or other.op in proposal:
                    continue
                if adopted := _adopting(other, order, labels):
                    proposal[other.op] = adopted
                    pending.append(other.op)
    return proposal


def _cheapest_part(problem: Problem, labels: Labels, proposal: Labels) -> list[Operator]:
    """The ops that should take their proposed label: those on the source's side of a minimum cut.

    A form of a value is paid for if any op that needs it stays, or any that would need it changes.
    """
    edges: list[tuple[Hashable, Hashable, float]] = []
    changing = [op for op in proposal if op]
    for value in dict.fromkeys(port.value for op in changing for port in problem.ports[op]):
        for (_, cost), (stayers, changers) in _optional_forms(value, labels, proposal).items():
            kept, made = object(), object()
            edges += [("source", kept, cost), *((kept, op, math.inf) for op in stayers)]
            edges += [(made, "sink", cost), *((op, made, math.inf) for op in changers)]
    winners = source_side(edges, "source", "sink")
    return [op for op in changing if op in winners]


def _optional_forms(value: Value, labels: Labels, proposal: Labels) -> dict[Form, Users]:
    """For each form that can be avoided, the ops that need it now and those that would."""
    needs: defaultdict[Form, Users] = defaultdict(lambda: ([], []))
    unavoidable = set()
    for port in value.ports:
        now = labels.get(port.op)
        proposed = proposal.get(port.op, now)
        for before, after in zip(value.costs(port, now), value.costs(port, proposed), strict=True):
            if before == after:
                unavoidable.add(before)
            else:
                needs[before][0].append(port.op)
                needs[after][1].append(port.op)
    return {form: users for form, users in needs.items() if form not in unavoidable}
