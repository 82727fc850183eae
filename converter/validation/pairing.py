"""Finds the file's port for each of the source's. Other tools rename, reorder and transpose."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from schemas.graph import Array

DECORATION = re.compile(r"^serving_default_|:0$|[^a-z0-9]")

Shape = Sequence[Any]  # whatever is no int is open


def fits(one: Shape, other: Shape) -> bool:
    return len(one) == len(other) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(one, other, strict=True)
    )


def fits_channels_last(source: Shape, file: Shape) -> bool:
    return len(source) > 2 and fits((source[0], *source[2:], source[1]), file)


def is_channels_last(source: Shape, file: Shape, *, if_both: bool = False) -> bool:
    """Equal sizes can leave both layouts possible."""
    return fits_channels_last(source, file) and (if_both or not fits(source, file))


def pair(source: Mapping[str, Array], file: Mapping[str, Array]) -> dict[str, str]:
    """By name, then by name without decoration, then in order among those whose shapes fit."""

    def bare(name: str) -> str:
        return DECORATION.sub("", name.lower())

    def is_named_alike(ours: str, theirs: str) -> bool:
        return bare(ours) in (bare(theirs), bare(file[theirs].name))

    def is_shaped_alike(ours: str, theirs: str) -> bool:
        shapes = source[ours].shape, file[theirs].shape
        is_same_kind = _holds_reals(source[ours]) == _holds_reals(file[theirs])
        return is_same_kind and (fits(*shapes) or fits_channels_last(*shapes))

    pairs: dict[str, str] = {}
    for matches in (str.__eq__, is_named_alike, is_shaped_alike):
        for name in source:
            free = [each for each in file if each not in pairs.values() and matches(name, each)]
            if free and name not in pairs:
                pairs[name] = free[0]
    return pairs


def _holds_reals(array: Array) -> bool:
    return array.dtype.kind == "f" or array.quantization is not None
