"""Brings what Python callers give into one plain form, or says what a keyword takes."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any

from schemas.diagnostics import InputError

File = str | PathLike[str]


def require(is_valid: object, option: str, given: object, wanted: str) -> None:
    if not is_valid:
        raise InputError(f"{option} cannot be {given!r:.200}. Give {wanted}.")


def several(option: str, given: Any, kind: Any, wanted: str) -> list[Any]:
    """One stands for a list of one, and None for an empty one."""
    if given is None:
        return []
    is_many = isinstance(given, Iterable) and not isinstance(given, kind)
    items = list(given) if is_many and not hasattr(given, "read") else [given]
    require(all(isinstance(item, kind) for item in items), option, given, wanted)
    return items


def names(option: str, given: object) -> list[str]:
    return list(map(str, several(option, given, str, "a list of names")))


def path(option: str, given: Any) -> File | None:
    require(isinstance(given, str | PathLike | None), option, given, "a path")
    return given  # type: ignore[no-any-return]


def by_name(option: str, given: Any, example: str) -> dict[str, Any]:
    given = {} if given is None else given
    is_valid = isinstance(given, Mapping) and all(isinstance(key, str) for key in given)
    require(is_valid, option, given, f"a dict such as {example}")
    return dict(given)


def shapes(given: object) -> dict[str, list[int | None]]:
    found = by_name("input_shapes", given, "{'x': [1, 3, 224, 224]}")
    for name, shape in found.items():
        place, wanted = f"input_shapes: {name!r}", "whole numbers, with -1 for an open size"
        require(isinstance(shape, Iterable), place, shape, f"a list of {wanted}")
        sizes = several(place, shape, Integral | None, wanted)
        found[name] = [None if size is None else int(size) for size in sizes]
    return found


def value_range(place: str, given: object) -> tuple[float, float]:
    wanted = "two finite numbers, the lower first"
    ends = list(map(float, several(place, given, Real, wanted)))
    require(len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf, place, given, wanted)
    return ends[0], ends[1]


def ranges(given: object) -> dict[str, tuple[float, float]]:
    found = by_name("ranges", given, "{'x': (0, 1)}")
    return {name: value_range(f"ranges: {name!r}", ends) for name, ends in found.items()}


def byte_count(option: str, given: object) -> int | None:
    """A number, or text such as 250kB or 1.5MiB."""
    if given is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d*)?) *(?:([kmg])(i?))?b?", str(given).strip().lower())
    require(match, option, given, "a size such as 250000, '250kB' or '1.5MiB'")
    assert match
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))


def require_runtime(version: object) -> None:
    is_version = isinstance(version, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9}){1,2}", version)
    require(version is None or is_version, "max_runtime_version", version, 'text such as "2.14"')


def require_decibels(least: object) -> None:
    is_number = isinstance(least, Real) and math.isfinite(least)
    require(least is None or is_number, "min_sqnr", least, "a number of decibels")
