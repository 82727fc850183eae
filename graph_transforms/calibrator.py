"""How the transforms that need measurements get them, without knowing a runtime."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol, Self

from schemas.graph import Array, Graph, Values

Sample = dict[str, Values]


class Calibrator(Protocol):
    """Some samples, and a way to run any graph on them whose inputs have their `joined_name`."""

    @property
    def signatures(self) -> Collection[str]:
        """Those that have samples."""

    def __len__(self) -> int: ...

    def split(self) -> tuple[Self, Self]:
        """The samples that shape candidates, and those that judge them."""

    def first(self, count: int) -> Self: ...

    def mapped(self, change: Callable[[str, Sample], Sample]) -> Self:
        """`change` takes a signature and one of its samples."""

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
