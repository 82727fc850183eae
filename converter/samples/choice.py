"""Chooses some of many, so that the order of the data cannot bias the choice."""

import random
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread(total: int, count: int) -> list[int]:
    """One position from each of `count` equal stretches, in rising order.

    Data is often sorted by class, or runs through the classes in turn, where a fixed stride would
    meet only some of them. Steps of the golden ratio within the stretches match no period.
    """
    if total <= count:
        return list(range(total))
    positions = []
    for index in range(count):
        start, end = index * total // count, (index + 1) * total // count
        share = (0.5 + index * GOLDEN_RATIO) % 1
        positions.append(start + int(share * (end - start)))
    return positions


def reservoir(items: Iterable[T], count: int, keep: Callable[[T], T]) -> tuple[list[T], int]:
    """A seeded draw in one pass, in the items' order, and their number. `keep` preserves one."""
    draw, total = random.Random(0), 0
    kept: dict[int, tuple[int, T]] = {}
    for total, item in enumerate(items, 1):
        slot = total - 1 if total <= count else int(draw.random() * total)
        if slot < count:
            kept[slot] = total, keep(item)
    return [item for _, item in sorted(kept.values())], total
