"""Random directions in the outputs, whose gradients tell how errors change a score."""

import math
from collections.abc import Mapping

import numpy as np

from graph_transforms.modes import Scheme
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.scoring import (
    LOGITS_WEIGHT,
    SIGMOID_DEPTH,
    SOFTMAX_DEPTH,
    Scorer,
    telling,
)
from schemas import ops
from schemas.graph import Array, Graph, Operator, Values

MOST_LEAN_DB = 30.0


class Probes:
    """An error's squared product with a probe is on average its share of the signal."""

    def __init__(self, scorer: Scorer, typical: Candidate, scheme: Scheme) -> None:
        """A score is a mean of decibels, so each part counts by the noise that it typically has."""
        self.scorer = scorer
        powers = {name: self._powers(name) for name in scorer.compared(typical.graph)}
        score = scorer.score(typical, scheme) if sum(map(len, powers.values())) > 1 else None
        self.weights: dict[str, Values] = {}
        count = 0
        for name, power in powers.items():
            parts_db = score.parts_db.get(name, []) if score else []
            leans = np.zeros(len(power))
            if score and len(parts_db) == len(power):
                leans = np.nan_to_num(np.array(parts_db, float) - score.mean_db)
            weight = 1 if name in scorer.seams else LOGITS_WEIGHT
            leaning = 10 ** (leans.clip(-MOST_LEAN_DB, MOST_LEAN_DB) / 10)
            self.weights[name] = weight * leaning / np.where(power > 0, power, np.inf)
            count += weight * int(np.count_nonzero(power))
        self.count = max(count, 1)

    def drawn(
        self, graph: Graph, values: Mapping[Array, Values], random: np.random.Generator
    ) -> dict[Array, Values]:
        probes: dict[Array, Values] = {}
        for name, (y, squash) in self.scorer.compared(graph).items():
            if y in values and name in self.weights:
                signs = random.integers(0, 2, values[y].shape, np.int8) * np.float32(2) - 1
                probe = np.asarray(signs * _is_told(squash, values[y]) if squash else signs)
                for part, weight in zip(self._parts(name, probe), self.weights[name], strict=True):
                    part *= math.sqrt(weight / self.count / max(part.size, 1))
                probes[y] = probes[y] + probe if y in probes else probe
        return probes

    def _powers(self, name: str) -> Values:
        """The mean square of each part."""
        parts = (self._parts(name, each[name]) for each in self.scorer.expected)
        sums = [[(np.vdot(x, x), x.size) for x in row] for row in parts]
        totals, sizes = np.nan_to_num(np.array(sums, float).sum(0), posinf=0).T
        return np.asarray(totals / np.maximum(sizes, 1))

    def _parts(self, name: str, values: Values) -> list[Values]:
        seams = self.scorer.seams.get(name, {}).items()
        return next((np.split(values, places, axis) for axis, places in seams), [values])


def _is_told(squash: Operator, logits: Values) -> Values:
    if squash.spec is ops.LOGISTIC:
        return np.asarray(np.abs(logits) < SIGMOID_DEPTH)
    return telling(squash, logits) > -SOFTMAX_DEPTH
