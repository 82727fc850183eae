"""Estimates how often the top class stays the same, from far fewer samples than a count needs.

The errors of each judged sample are tried on the best scores of every sample, in every rotation.
"""

from collections.abc import Iterable

import numpy as np

from schemas.graph import Values
from schemas.metrics import Outputs

RANKS = 8
MOST_ROWS = 1024
CLOSE_CALLS = 20


class Agreement:
    def __init__(self, names: Iterable[str], all_expected: Iterable[Outputs]) -> None:
        """The names are those of rows of scores, and of integers."""
        self.tops = {name: list[Values]() for name in names}
        for expected in all_expected:
            for name, tops in self.tops.items():
                if expected[name].dtype.kind == "f":
                    tops += list(_ranked(expected[name], expected[name]))

    def share(self, all_actual: list[Outputs], all_expected: list[Outputs]) -> float:
        """That of the worst output."""
        shares: list[float] = []
        for name, tops in self.tops.items():
            pairs = [(a[name], e[name]) for a, e in zip(all_actual, all_expected, strict=True)]
            if tops and len(set(map(len, tops))) == 1:
                errors = [row for a, e in pairs for row in _ranked(a - e, e)]
                shares.append(_kept(_evened(_thinned(tops)), _thinned(errors)))
            elif tops:  # the number of classes varies
                shares.append(float(np.mean([a.argmax() == e.argmax() for a, e in pairs])))
            else:
                shares.append(float(np.mean([np.mean(a == e) if e.size else 1 for a, e in pairs])))
        return float(np.min(shares))


def _kept(tops: Values, errors: Values) -> float:
    """A clear winner's own error says little about a close call, so each error gets each rank."""
    rotations = (np.roll(errors, shift, 1) for shift in range(errors.shape[1]))
    return float(np.mean([np.mean((tops[:, None] + each).argmax(2) == 0) for each in rotations]))


def _ranked(values: Values, scores: Values) -> Values:
    """For each item, the values of its best classes."""
    order = np.argsort(-scores.reshape(len(scores), -1), 1, kind="stable")[:, :RANKS]
    return np.take_along_axis(values.reshape(len(scores), -1), order, 1)


def _evened(tops: Values) -> Values:
    """A few near ties decide the figure, and are a matter of luck. So the smallest leads are
    spread evenly."""
    if tops.shape[1] < 2:
        return tops
    tops = tops[np.argsort(tops[:, 0] - tops[:, 1])]
    count = min(CLOSE_CALLS, len(tops) // 4)
    widest = tops[count, 0] - tops[count, 1]
    tops[:count, 0] = tops[:count, 1] + widest * (np.arange(count) + 0.5) / (count + 1)
    return np.asarray(tops)


def _thinned(rows: list[Values]) -> Values:
    return np.array(rows[:: -(-len(rows) // MOST_ROWS)])
