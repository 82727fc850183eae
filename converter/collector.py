"""Keeps Python's cycle collector from walking a large graph over and over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from schemas.graph import Model

MANY_OPERATORS = 2000
OBJECTS_PER_OPERATOR = 20


@contextmanager
def rare_collections(model: Model) -> Iterator[None]:
    """A small graph keeps the usual pace, at which its dead copies give their weights back."""
    usual, count = gc.get_threshold(), sum(len(graph.live) for graph in model.graphs())
    if count < MANY_OPERATORS or not usual[0]:
        yield
        return
    gc.set_threshold(max(usual[0], OBJECTS_PER_OPERATOR * count))
    try:
        yield
    finally:
        gc.set_threshold(*usual)
