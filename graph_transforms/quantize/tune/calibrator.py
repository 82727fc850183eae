"""How the transforms that need measurements get them, without knowing a runtime."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from schemas.graph import Array, Graph, Values


class Calibrator(Protocol):
    """Some samples, and a way to run any graph with the model's inputs on them."""

    def __len__(self) -> int: ...

    def observe(
        self, graph: Graph, arrays: Sequence[Array], limit: int | None = None
    ) -> Iterator[list[Values]]:
        """The arrays' real values for each sample, or for `limit` evenly spread ones.

        The arrays are the graph's, or are built on them. Only one sample is held at a time.
        """

    def extremes(
        self, graph: Graph, arrays: Sequence[Array], by_channel: bool
    ) -> Iterator[list[Values]]:
        """For each sample and array, a row of minima and a row of maxima.

        They have one column, or one for each index along the last axis.
        """
