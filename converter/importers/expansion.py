"""Counts what a model's functions expand to, before any is expanded."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import Generic, TypeVar

from schemas import limits

Key = TypeVar("Key", bound=Hashable)
FLATTEN = "Export the model with fewer levels of functions, loops and branches."


class Expansion(Generic[Key]):
    def __init__(self, calls: Callable[[Key], Iterable[Key]]) -> None:
        """`calls` gives the ops and functions that a function uses, and nothing for an op."""
        self._calls = cache(lambda key: list(calls(key)))
        self._counts: dict[tuple[Key, int], int] = {}

    def require_bounded(self, keys: Iterable[Key]) -> None:
        count = sum(self._count(key, 0) for key in keys)
        limits.within(count, limits.MOST_INLINED_NODES, "nodes in inlined functions", FLATTEN)

    def _count(self, key: Key, depth: int) -> int:
        if depth > limits.DEEPEST_CALL or not (calls := self._calls(key)):
            return 0
        if (key, depth) not in self._counts:
            self._counts[key, depth] = sum(1 + self._count(each, depth + 1) for each in calls)
        return self._counts[key, depth]


def count_pass(passes: Iterator[int], nesting: int) -> None:
    """Each level of loops multiplies the number of times that the innermost body is lowered."""
    limits.within(nesting, limits.DEEPEST_NESTING, "levels of loops and branches", FLATTEN)
    limits.within(next(passes), limits.MOST_PASSES, "passes through nested loops", FLATTEN)
