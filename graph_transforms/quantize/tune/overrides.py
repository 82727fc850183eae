"""Spells a mode for each operator as a short `precision` setting."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from glob import escape

import numpy as np

from schemas.graph import Operator


def shortest_overrides(
    allowed: Mapping[Operator, Collection[str]], modes: Sequence[str]
) -> dict[str, str]:
    """Adds the glob that sets most operators right, until none helps. `modes[0]` is the default.

    Operators that no name tells apart end up in one mode.
    """
    matches: dict[str, list[int]] = defaultdict(list)
    for index, op in enumerate(allowed):
        for pattern in _patterns(op):
            matches[pattern].append(index)
    suits = np.array([[mode in each for mode in modes] for each in allowed.values()], int)
    suits = suits.reshape(-1, len(modes))
    # Of the globs that match the same operators, the first is the most readable.
    patterns = {tuple(rows): pattern for pattern, rows in reversed(matches.items())}
    members = np.zeros((len(patterns), len(allowed)), np.float32)
    for row, indices in zip(members, patterns, strict=True):
        row[list(indices)] = 1
    breadth = members.sum(1, keepdims=True) / (len(allowed) + 1)  # ties go to the narrower glob
    names, is_right = list(patterns.values()), suits[:, 0].copy()
    overrides: dict[str, str] = {}
    while not is_right.all():
        gains = members @ (suits - is_right[:, None]).astype(np.float32) - breadth
        best, mode = divmod(int(gains.argmax()), len(modes))
        if gains[best, mode] <= 0:
            break
        overrides.pop(names[best], None)  # the last match wins
        overrides[names[best]] = modes[mode]
        is_right = np.where(members[best] > 0, suits[:, mode], is_right)
    return overrides


def _patterns(op: Operator) -> dict[str, None]:
    """Its names, and their beginnings up to a separator."""
    names = [name for origin in op.origins for name in origin if name] + [op.spec.name]
    starts = (name[: found.end()] for name in names for found in re.finditer(r"[/._]", name))
    return dict.fromkeys(["*", *map(escape, names), *(f"{escape(each)}*" for each in starts)])
