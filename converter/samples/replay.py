"""Lets several readers take their turns with an iterator."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from converter.samples.storage import Spool


class Replay:
    """Copies each item as it comes, since a generator may fill one buffer again and again."""

    def __init__(self, items: Iterator[object], spool: Spool) -> None:
        self._items, self._spool = items, spool
        self._seen: list[object] = []

    def __iter__(self) -> Iterator[object]:
        yield from self._seen
        for item in self._items:
            self._seen.append(snapshot(item, self._spool))
            yield self._seen[-1]


def replayable(source: object, spool: Spool) -> object:
    return Replay(source, spool) if isinstance(source, Iterator) else source


def snapshot(item: object, spool: Spool) -> object:
    if isinstance(item, Mapping):
        return {key: snapshot(value, spool) for key, value in item.items()}
    if isinstance(item, tuple | list):
        parts = [snapshot(part, spool) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    if hasattr(item, "__array__") and not isinstance(item, np.generic):
        with suppress(TypeError, ValueError, RuntimeError):  # its reader explains what is wrong
            return spool.store(np.asarray(item))
    return item
