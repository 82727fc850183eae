"""Draws a graph: its inputs, their values in several feeds, and a few rows of the table."""

from random import Random
from typing import Any

import numpy as np

from tools.fuzz.makers import MAKERS
from tools.fuzz.tracing import Tensor, Trace, Unfit

FEEDS, LARGEST, MOST_TRIES = 4, 1000, 30


def random_graph(rng: Random, is_static: bool = False, has_batch: bool = True) -> Trace:
    """Without `has_batch`, no input's first size is open."""
    graph = Trace(rng, FEEDS)
    _add_inputs(graph, 0 if is_static else rng.choice([0, 0.3, 0.6]), has_batch)
    nodes = rng.randint(2, 9)
    for _ in range(MOST_TRIES):
        if len(graph.steps) < nodes:
            _try_a_maker(graph)
    read = {x for step in graph.steps for x in step.reads}
    made = [y for y in graph.tensors if y not in graph.inputs]
    graph.outputs = [y for y in made if y not in read or rng.random() < 0.1]
    graph.inputs = {x: dims for x, dims in graph.inputs.items() if x in read}
    return graph if graph.inputs else random_graph(rng, is_static, has_batch)


def _add_inputs(graph: Trace, open_share: float, has_batch: bool) -> None:
    rng = graph.rng
    rank = graph.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 5, 5, 6)
    fixed, varying = ([1, 2, 3, 4, 6, 8], [1, 2, 3, 4, 5, 7]) if rank < 5 else ([1, 2, 3],) * 2
    dims: list[Any] = [
        graph.word("a b c") if rng.random() < open_share else rng.choice(fixed) for _ in range(rank)
    ]
    if rank > 2 and not isinstance(dims[0], str):
        dims[0] = graph.pick(1, 1, 2)
    sizes = [{name: rng.choice(varying) for name in "abc"} for _ in graph.feeds]
    # ONNX says that sizes with one name are equal, but exporters write such models regardless.
    alias: dict[Any, str] = dict.fromkeys("abc", "size") if rng.random() < 0.15 else {}
    shapes = {"x": dims}
    for name in rng.sample(["y", "k"], graph.pick(0, 0, 1, 1, 2)):
        shapes[name] = [graph.pick(dim, dim, dim, 1) for dim in dims[graph.pick(0, 0, 1) :]]
    for name, shape in shapes.items():
        if shape and not has_batch and isinstance(shape[0], str):
            shape[0] = 1
        actual = [[sizes[feed].get(dim, dim) for dim in shape] for feed in graph.feeds]
        x = Tensor(name, [_values(graph, name, feed, actual[feed]) for feed in graph.feeds])
        graph.inputs[x] = [alias.get(dim, dim) for dim in shape]
        graph.tensors.insert(0, x)


def _values(graph: Trace, name: str, feed: int, shape: list[int]) -> Any:
    if name == "k":
        return np.asarray(graph.numbers.integers(-3, 4, shape))
    normal = graph.numbers.normal(size=shape)
    with_ties = np.round(normal * 2) / 2 + 0.0  # which has no -0
    return np.asarray([normal, with_ties, normal * 3, normal - 1][feed], np.float32)


def _try_a_maker(graph: Trace) -> None:
    rng, steps, tensors = graph.rng, len(graph.steps), len(graph.tensors)
    x = graph.tensors[-1] if rng.random() < 0.7 else rng.choice(graph.tensors)
    rows = [row for row in MAKERS if x.rank in row.ranks and x.dtype.kind in row.kinds]
    row = rng.choices(rows, [row.weight for row in rows])[0]
    try:
        y = row.make(graph, x)
        if not all(abs(value.astype(float)).max() < LARGEST for value in y.values):  # or NaN
            raise Unfit
        graph.tensors.append(y)
    except Unfit:
        del graph.steps[steps:], graph.tensors[tensors:]
