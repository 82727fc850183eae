"""Draws places, such as pixels or tokens, by how much the outputs depend on them.

In a transformer's last layers a single token may be all that counts.
"""

from collections.abc import Sequence

import numpy as np

from schemas.graph import FLOAT32, Values

EVEN_SHARE = 0.05


def typical_places(sensitivities: Sequence[Values]) -> Values:
    """The median over samples, which leaves out where objects happened to be."""
    alike = [each for each in sensitivities if len(each) == len(sensitivities[0]) and each.any()]
    return np.asarray(np.median([each / each.sum() for each in alike], 0) if alike else [])


def place_weights(sensitivity: Values | None, count: int) -> Values:
    """They add up to 1. Where sizes vary from sample to sample, all places count alike."""
    even = np.full(count, 1 / max(count, 1), FLOAT32)
    if sensitivity is None or len(sensitivity) != count or not sensitivity.any():
        return even
    shares = (sensitivity / sensitivity.sum()).astype(FLOAT32)
    return np.asarray(EVEN_SHARE * even + (1 - EVEN_SHARE) * shares)


def drawn_places(weights: Values, most: int, random: np.random.Generator) -> Values:
    """One from each equal part of the weight, so that even weights give no place twice."""
    count = min(most, len(weights))
    marks = (np.arange(count) + random.random(count)) / max(count, 1)
    return np.asarray(
        np.searchsorted(weights.cumsum(dtype=float), marks).clip(max=len(weights) - 1)
    )
