"""Bounds what a model's functions, loops and branches expand to."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count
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
        nodes = sum(self._count(key, 0) for key in keys)
        limits.within(nodes, limits.MOST_INLINED_NODES, "nodes in inlined functions", FLATTEN)

    def _count(self, key: Key, depth: int) -> int:
        if depth > limits.DEEPEST_CALL or not (calls := self._calls(key)):
            return 0
        if (key, depth) not in self._counts:
            self._counts[key, depth] = sum(1 + self._count(each, depth + 1) for each in calls)
        return self._counts[key, depth]


@dataclass(frozen=True)
class Nesting:
    """The loops and branches around a scope, whose nodes they have lowered over and over."""

    levels: int = 0
    loops: int = 0
    passes: Iterator[int] = field(default_factory=lambda: count(1))  # of the outermost one

    def for_node(self) -> "Nesting":
        """Each outermost loop or branch has a count of its own."""
        return self if self.levels else Nesting()

    def entered(self, is_loop: bool) -> "Nesting":
        inner = Nesting(self.levels + 1, self.loops + is_loop, self.passes)
        limits.within(inner.levels, limits.DEEPEST_NESTING, "levels of loops and branches", FLATTEN)
        limits.within(inner.loops, limits.DEEPEST_LOOP, "levels of loops", FLATTEN)
        limits.within(next(self.passes), limits.MOST_PASSES, "passes through nested loops", FLATTEN)
        return inner
