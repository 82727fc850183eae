"""Signal and noise along each axis of an output, to find a part that its overall SQNR hides."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from schemas.graph import Values
from schemas.metrics import Difference, decibels

LOST_DB = 12.0
# Without a seam, a part is a good share of an axis, and set apart by a gap in magnitude.
LEAST_GAP, LEAST_SHARE, LEAST_VALUES_PER_INDEX = 8.0, 1 / 8, 8
RANGES_NAMED = 6


class Part(NamedTuple):
    axis: int
    indices: str
    sqnr_db: float


def lost_parts(difference: Difference, seams: Mapping[int, list[int]]) -> Iterator[Part]:
    for axis, sums in difference.by_axis.items():
        indices = np.arange(len(sums.T))
        lost = [part for part in np.split(indices, seams.get(axis, [])) if _is_lost(sums, part)]
        has_enough = difference.measured >= LEAST_VALUES_PER_INDEX * len(indices)
        if not lost and has_enough and not difference.are_probabilities:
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
