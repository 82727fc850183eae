"""Signal and noise along each axis of an output, to find a part that its overall SQNR hides."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from schemas.graph import Values
from schemas.sqnr import decibels

LOST_DB = 12.0
# Without a seam, a part is a good share of an axis, and set apart by a gap in magnitude.
LEAST_GAP, LEAST_SHARE, LEAST_VALUES_PER_INDEX = 8.0, 1 / 8, 8
RANGES_NAMED = 6


class Part(NamedTuple):
    axis: int
    indices: str
    sqnr_db: float


class Energies:
    def __init__(self) -> None:
        self.signal = self.noise = 0.0
        self.count = 0
        self.are_probabilities = True
        # A row of signal and a row of noise, for each axis whose length has not varied.
        self.by_axis: dict[int, Values] = {}

    def add(self, signal: Values, error: Values) -> None:
        squares = np.square([signal, error])
        for axis, length in enumerate(signal.shape):
            sums = squares.sum(tuple(1 + other for other in range(signal.ndim) if other != axis))
            if not self.count:
                self.by_axis[axis] = sums
            elif (before := self.by_axis.pop(axis, None)) is not None and len(before.T) == length:
                self.by_axis[axis] = before + sums
        self.signal += float(squares[0].sum())
        self.noise += float(squares[1].sum())
        self.count += signal.size
        self.are_probabilities &= bool(signal.min() >= 0 and signal.max() <= 1 + 1e-5)

    def lost_parts(self, seams: Mapping[int, list[int]]) -> Iterator[Part]:
        for axis, sums in self.by_axis.items():
            indices = np.arange(len(sums.T))
            lost = [part for part in np.split(indices, seams.get(axis, [])) if _is_lost(sums, part)]
            enough = self.count >= LEAST_VALUES_PER_INDEX * len(indices)
            if not lost and enough and not self.are_probabilities:
                lost = [part for part in _faint_groups(sums[0]) if _is_lost(sums, part)][-1:]
            if lost and len(part := np.concatenate(lost)) < len(indices):
                yield Part(axis, _ranges(part), decibels(*sums[:, part].sum(1)))


def _is_lost(sums: Values, part: Values) -> bool:
    signal, noise = sums[:, part].sum(1)
    return bool(signal) and decibels(signal, noise) < LOST_DB


def _faint_groups(signal: Values) -> list[Values]:
    """The indices below each gap. Weak channels of one kind of value fade out with no gap."""
    order = np.argsort(signal)
    order = order[signal[order] > 0]
    gaps = np.flatnonzero(signal[order[1:]] > LEAST_GAP**2 * signal[order[:-1]]) + 1
    least = LEAST_SHARE * len(signal)
    return [np.sort(order[:gap]) for gap in gaps if gap >= least]


def _ranges(indices: Values) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    names = [f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(names[:RANGES_NAMED]) + " and more" * (len(names) > RANGES_NAMED)
