"""The conditions and loops of TensorFlow 1, whose extent has to be found from their wiring."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from converter.importers.tensorflow.bodies import Body, Node, Tensor
from converter.importers.tensorflow.control import branch_taken, choose, identity, loop
from converter.importers.tensorflow.scope import Results, Scope, Steps, Value, handles, outputs_of
from schemas.diagnostics import UnsupportedNode

SWITCH, MERGE, ENTER, EXIT, NEXT = (
    (op, f"Ref{op}") for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
)
# The predicates under which a tensor is computed, each with the side of its Switch: 1 is true.
Guard = frozenset[tuple[Tensor, int]]


class Condition(NamedTuple):
    predicate: Tensor
    outer: Guard
    # Counts the Merges above it at each depth of nesting. As it grows with every Merge, those that
    # share it cannot depend on each other, and make one IF.
    stage: tuple[int, ...]


class Wiring:
    """Sorts the Merges and Exits that a body's results need by their conditions and loops."""

    def __init__(self, body: Body) -> None:
        self.nodes, self.cuts = body.nodes, body.cuts
        self.guards: dict[str, Guard] = {}
        self.predicates: dict[str, Tensor] = {}  # by Switch, but for those of loops
        self.conditions: dict[str, Condition] = {}  # by Merge
        self.merges: dict[Condition, list[Node]] = defaultdict(list)
        self.exits: dict[Tensor, list[Node]] = defaultdict(list)  # by LoopCond
        self.stages: dict[str, tuple[int, ...]] = {}
        # Starting from each back edge as well puts every node after its producers.
        backs = [edge for node in body.reached if node.op in NEXT for edge in node.edges]
        roots = [*body.results, *body.effects, *backs]
        for node in body.upstream(roots, lambda node: node.op not in NEXT):
            edges = [edge for edge in node.edges if not self.is_op(edge, NEXT)]
            self.stages[node.name] = max((self.stages.get(x.node, ()) for x in edges), default=())
            if node.op in MERGE:
                self._add_merge(node, [self.guard(x) for x in node.inputs if x in edges])
                continue
            self.guards[node.name] = frozenset().union(*map(self.guard, edges))
            if node.op in SWITCH and not self.is_op(node.input(1), ["LoopCond"]):
                self.predicates[node.name] = body.past_identities(node.input(1))
            if node.op in EXIT and self.is_op(node.input(0), SWITCH):
                self.exits[self.nodes[node.input(0).node].input(1)].append(node)

    def is_op(self, tensor: Tensor, op_types: Sequence[str]) -> bool:
        return tensor.node in self.nodes and self.nodes[tensor.node].op in op_types

    def guard(self, tensor: Tensor) -> Guard:
        guard = self.guards.get(tensor.node, frozenset())
        if tensor.node in self.predicates and tensor.port >= 0:
            return guard | {(self.predicates[tensor.node], tensor.port)}
        return guard

    def side(self, merge: Node, predicate: Tensor, port: int) -> Tensor:
        return next(x for x in merge.inputs if (predicate, port) in self.guard(x))

    def _add_merge(self, node: Node, sides: list[Guard]) -> None:
        outer = self.guards[node.name] = frozenset.intersection(*sides or [frozenset()])
        if len(sides) == 2:
            opposed = {p for p, port in sides[0] - outer if (p, 1 - port) in sides[1] - outer}
            if len(opposed) == 1:
                above = self.stages[node.name] + (0,) * (len(outer) + 1)
                stage = self.stages[node.name] = (*above[: len(outer)], above[len(outer)] + 1)
                condition = self.conditions[node.name] = Condition(opposed.pop(), outer, stage)
                self.merges[condition].append(node)


_WIRINGS: WeakKeyDictionary[Body, Wiring] = WeakKeyDictionary()


def _wiring(body: Body) -> Wiring:
    if body not in _WIRINGS:
        _WIRINGS[body] = Wiring(body)
    return _WIRINGS[body]


handles(*ENTER, *NEXT, "LoopCond")(identity)


@handles(*SWITCH)
def switch(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    """The Merge or the Exit below it decides which side is computed."""
    return outputs_of(node, [(yield scope, node.input(0))] * 2)


@handles(*MERGE)
def merge(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    wiring = _wiring(scope.body)
    if any(wiring.is_op(x, NEXT) for x in node.inputs):
        raise UnsupportedNode("the graph cannot be cut inside a loop")
    if node.name not in wiring.conditions:
        raise UnsupportedNode("its inputs are not the two sides of one condition")
    condition = wiring.conditions[node.name]
    predicate = condition.predicate
    test = yield scope, predicate
    if (taken := branch_taken([test])) is not None:
        return outputs_of(node, [(yield scope, wiring.side(node, predicate, 1 - taken))])
    merges, branches = wiring.merges[condition], []
    for port in (1, 0):
        results = [wiring.side(each, predicate, port) for each in merges]
        outside = _outside(scope.body, results, (predicate, port))
        values = dict(zip(outside, (yield from scope.need(outside)), strict=True))
        branches.append(partial(_pass, scope, node, results, values))
    return {Tensor(m.name): x for m, x in zip(merges, choose([test], branches), strict=True)}


@handles(*EXIT)
def exit_loop(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    wiring, nodes = _wiring(scope.body), scope.body.nodes
    tests = [test for test, exits in wiring.exits.items() if node in exits]
    if not tests:
        raise UnsupportedNode("it is not the end of a loop")
    exits = wiring.exits[tests[0]]
    ends = [nodes[each.input(0).node].input(0) for each in exits]
    merges, enters = _frame(scope.body, tests[0], ends)
    carried = [Tensor(each.name) for each in merges]
    firsts, nexts = (
        [x for each in merges for x in each.inputs if wiring.is_op(x, op)] for op in (ENTER, NEXT)
    )
    if not len(firsts) == len(nexts) == len(merges) or not set(ends) <= set(carried):
        raise UnsupportedNode("its loop is not wired as tf.while_loop wires one")
    outer = dict(zip(enters, (yield from scope.need(enters)), strict=True))

    def run(results: Sequence[Tensor], state: list[Value]) -> list[Value]:
        return _pass(scope, node, results, outer | dict(zip(carried, state, strict=True)))

    final = loop(partial(run, tests), partial(run, nexts), (yield from scope.need(firsts)))
    return {Tensor(e.name): final[carried.index(end)] for e, end in zip(exits, ends, strict=True)}


def _pass(scope: Scope, node: Node, results: Sequence[Tensor], values: Results) -> list[Value]:
    return scope.inner(node, scope.body, values).compute(results)


def _outside(body: Body, results: Sequence[Tensor], side: tuple[Tensor, int]) -> list[Tensor]:
    """What a branch reads that is computed whichever branch is taken."""
    wiring = _wiring(body)
    inside, outside = list(results), dict[Tensor, None]()
    seen = set(inside)
    for tensor in inside:
        if side not in wiring.guard(tensor) or tensor in body.cuts:
            outside[tensor] = None
        else:
            fresh = [edge for edge in body.nodes[tensor.node].edges if edge not in seen]
            seen.update(fresh)
            inside += fresh
    return list(outside)


def _frame(body: Body, test: Tensor, ends: Sequence[Tensor]) -> tuple[list[Node], list[Tensor]]:
    """The Merges that hold a loop's state, and the edges from its Enters."""
    wiring = _wiring(body)

    def frame_of(merge: Tensor) -> str | None:
        edges = body.nodes[merge.node].inputs if wiring.is_op(merge, MERGE) else []
        enters = (body.nodes[x.node] for x in edges if wiring.is_op(x, ENTER))
        return next((enter.attribute("frame_name") for enter in enters), None)

    frame = frame_of(ends[0])

    def is_inside(node: Node) -> bool:
        return node.op not in ENTER or node.attribute("frame_name") != frame

    inside = list(body.upstream([test, *ends], is_inside))
    if any(edge in body.cuts for node in inside for edge in node.edges):
        raise UnsupportedNode("the graph cannot be cut inside a loop")
    edges = (edge for node in inside for edge in node.edges if edge.node in body.nodes)
    enters = [edge for edge in dict.fromkeys(edges) if not is_inside(body.nodes[edge.node])]
    return [node for node in inside if frame and frame_of(Tensor(node.name)) == frame], enters
