"""What a sample is, and the sequence in which samples are handed out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from schemas.diagnostics import InputError

Sample = dict[str, np.ndarray]
Reader = Callable[[], Sample]
OpenShape = Sequence[object]  # whatever is no int is open


def fits(one: OpenShape, other: OpenShape) -> bool:
    return len(one) == len(other) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(one, other, strict=True)
    )


@dataclass(frozen=True)
class InputSpec:
    """An input of the model, in the source's layout. An open dimension is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype
    taken_names: frozenset[str] = frozenset()  # of the inputs of all signatures

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"input '{self.name}' [{sizes}]"

    @property
    def channel_axes(self) -> list[int]:
        """The axes, counted from the end, that could hold the channels of a picture."""
        if len(self.shape) not in (3, 4):
            return []
        return [axis for axis in (-3, -1) if self.shape[axis] in (1, 3, 4)]

    def cast(self, values: np.ndarray, where: str) -> np.ndarray:
        """`values` in this port's type. Only rounding from one float to another may change them."""
        if not np.isfinite(values).all():
            raise InputError(f"{where}: {self} holds NaN or infinity. Repair or remove the sample")
        with np.errstate(invalid="ignore", over="ignore"):
            result = values.astype(self.dtype, order="C", copy=False)
        rounds = values.dtype.kind in "fc" and result.dtype.kind in "fc"
        kept = np.isfinite(result) if rounds else result == values
        if not kept.all():
            raise InputError(
                f"{where}: {self} is {result.dtype}, which cannot hold the {values.dtype} value "
                f"{values[~kept][0]}. Give the values that the model itself takes"
            )
        return result


class Labels(NamedTuple):
    values: Sequence[int]  # one for each row of a batch
    folders: Sequence[str] = ()  # sorted; if there are any, the values index them


@dataclass(frozen=True)
class Labelled:
    """A reader that knows its sample's classes, so that they follow it through every choice."""

    read: Reader
    labels: Labels

    def __call__(self) -> Sample:
        return self.read()


class Samples:
    """Samples that are read on demand, any number of times and in any order.

    A fault in the values, such as NaN or a broken picture, is raised when that sample is read.
    """

    def __init__(self, readers: Sequence[Reader], files: Sequence[Path] = ()) -> None:
        self.readers = readers
        self.files = files  # all that the source names, whether chosen or not

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, index: int) -> Sample:
        return self.readers[index]()

    def __iter__(self) -> Iterator[Sample]:
        return (read() for read in self.readers)

    @property
    def labels(self) -> Labels | None:
        """Of all the samples in a row, unless one lacks them."""
        found = [read.labels for read in self.readers if isinstance(read, Labelled)]
        if not found or len(found) < len(self):
            return None
        return Labels([value for each in found for value in each.values], found[0].folders)

    def subset(self, indices: Iterable[int]) -> Samples:
        return Samples([self.readers[index] for index in indices])

    def mapped(self, change: Callable[[Sample], Sample]) -> Samples:
        def changed(read: Reader) -> Sample:
            return change(read())

        return Samples([partial(changed, read) for read in self.readers])


BySignature = Mapping[str, Samples]


def labels_of(samples: BySignature) -> dict[str, Labels]:
    return {key: labels for key, each in samples.items() if (labels := each.labels)}
