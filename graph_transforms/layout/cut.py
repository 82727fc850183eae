"""Minimum cuts, by Dinic's algorithm."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import TypeAlias

Network: TypeAlias = defaultdict[Hashable, dict[Hashable, float]]


def source_side(
    edges: Iterable[tuple[Hashable, Hashable, float]], source: Hashable, sink: Hashable
) -> set[Hashable]:
    """The smallest set around the source that a minimum cut separates from the sink."""
    spare: Network = defaultdict(dict)
    for tail, head, capacity in edges:
        spare[tail][head] = spare[tail].get(head, 0) + capacity
        spare[head].setdefault(tail, 0)
    while sink in (depths := _depths(spare, source)):
        _saturate(spare, depths, source, sink)
    return set(depths)


def _depths(spare: Network, source: Hashable) -> dict[Hashable, int]:
    depths, frontier = {source: 0}, [source]
    for node in frontier:
        for head, capacity in spare[node].items():
            if capacity and head not in depths:
                depths[head] = depths[node] + 1
                frontier.append(head)
    return depths


def _saturate(
    spare: Network, depths: dict[Hashable, int], source: Hashable, sink: Hashable
) -> None:
    """Push flow until no shortest path is left. The sink counts as next from any depth."""
    onward = {
        node: [head for head in spare[node] if head == sink or depths.get(head) == depth + 1]
        for node, depth in depths.items()
    }
    path = [source]
    while path:
        node = path[-1]
        if node == sink:
            steps = list(pairwise(path))
            flow = min(spare[tail][head] for tail, head in steps)
            for tail, head in steps:
                spare[tail][head] -= flow
                spare[head][tail] += flow
            path = [source]
        elif not onward[node]:
            path.pop()
            if path:
                onward[path[-1]].pop()
        elif spare[node][onward[node][-1]]:
            path.append(onward[node][-1])
        else:
            onward[node].pop()
