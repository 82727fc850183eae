"""Finds the array for each input in an item: a mapping, a sequence or a lone array."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from math import prod
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np

from converter.samples.batches import units_per_sample, ways_to_split
from converter.samples.labels import KEYS
from converter.samples.sample import InputSpec
from converter.samples.storage import Stored
from schemas.diagnostics import Diagnostics, InputError

NO_LABELS = "ignored the items beside the inputs, which are not one class number for each sample"


def arrays_of(
    item: object, ports: Sequence[InputSpec], where: str, log: Diagnostics
) -> tuple[list[Stored], Stored | None]:
    """One array for each port, in the order of `ports`, and one that may hold labels."""
    if isinstance(item, Mapping):
        values = _by_name(item, ports, where, log)
    elif isinstance(item, tuple | list) and not _spells_one_array(item, ports):
        values = list(item[: len(ports) + 1])
        if len(item) > len(values):
            log.note(f"ignored the items after the first {len(values)} of each sample")
    else:
        values = [item]
    if len(values) < len(ports):
        raise InputError(
            f"{where} has no array for {ports[len(values)]}. Give one for each of the model's "
            f"{len(ports)} inputs, in an .npz file, a mapping or a sequence"
        )
    arrays = [_numbers(value, port, where) for value, port in zip(values, ports, strict=False)]
    try:
        return arrays, _numbers(values[-1], ports[0], where) if values[len(ports) :] else None
    except InputError:
        log.note(NO_LABELS)
        return arrays, None


def key_for(name: str, keys: Collection[object], ports: Sequence[InputSpec]) -> str | None:
    """TensorFlow calls the input `a` also `a:0`."""
    other = name.removesuffix(":0") if name.endswith(":0") else f"{name}:0"
    if name in keys:
        return name
    is_taken = any(other == port.name or other in port.taken_names for port in ports)
    return other if other in keys and not is_taken else None


def _by_name(
    item: Mapping[Any, object], ports: Sequence[InputSpec], where: str, log: Diagnostics
) -> list[object]:
    """The inputs, and then the labels if the keys leave no doubt."""
    keys: list[object] = [key_for(port.name, item, ports) for port in ports]
    missing = [port.name for port, key in zip(ports, keys, strict=True) if key is None]
    problem = f"{where} has no array for the inputs {missing}, only {list(item)!s:.200}"
    is_for_others = any(key_for(name, item, ()) for name in ports[0].taken_names)
    unnamed = [f"arr_{index}" for index in range(len(item))]  # as numpy.savez calls them
    if missing and len(ports) == 1 and item and not is_for_others:
        if len(item) == 1:
            return list(item.values())
        keys = [_only_fit(item, ports[0], problem, log)]
    elif missing and len(item) >= len(ports) and set(item) == set(unnamed):
        keys = list(unnamed[: len(ports)])
        log.note(f"took {keys} for the inputs {[port.name for port in ports]}, in this order")
    elif missing:
        raise InputError(f"{problem}. Name each array after its input")
    spare = [key for key in item if key not in keys and key in (*KEYS, *unnamed)]
    keys += spare if len(spare) == 1 else []
    if surplus := [key for key in item if key not in keys]:
        log.note(f"ignored the keys {surplus}, which name no input")
    return [item[key] for key in keys]


def _only_fit(
    item: Mapping[object, object], port: InputSpec, problem: str, log: Diagnostics
) -> object:
    """The key of the one array that can be the input, beside labels and the like."""
    arrays = {}
    for key, value in item.items():
        with suppress(InputError):
            arrays[key] = _numbers(value, port, "")
    in_rows = units_per_sample([port]) > 1
    fitting = [key for key in arrays if ways_to_split(arrays[key], port, in_rows, Diagnostics())]
    # Ten labels also fit [?, 10], as one sample without its batch axis.
    fitting = [key for key in fitting if len(arrays[key].shape) >= len(port.shape)] or fitting
    if not fitting:
        shapes = {key: list(array.shape) for key, array in arrays.items()}
        raise InputError(
            f"{problem}, and none of the shapes {shapes!s:.200} fits {port}. "
            "Give an array of the input's shape, stacked on a new leading axis"
        )
    if len(fitting) > 1:
        raise InputError(
            f"{problem}, and each of {fitting!s:.200} would fit. Name the right one "
            f"{port.name!r}, or stack them into one array if all are samples"
        )
    key, sizes = fitting[0], {key: prod(array.shape) for key, array in arrays.items()}
    say = log.note if sizes[key] == max(sizes.values()) else log.warn  # it may be the labels
    say(f"took the array {key!r} for {port}, as no other fits")
    return key


def _spells_one_array(item: Sequence[object], ports: Sequence[InputSpec]) -> bool:
    """Whether `item` is a nested list such as [[1, 2], [3, 4]], rather than [array, label]."""
    if len(ports) > 1 or not ports[0].shape or not isinstance(item, list):
        return False
    return any(all(isinstance(part, kind) for part in item) for kind in (Number, list))


def _numbers(value: Any, port: InputSpec, where: str) -> Stored:
    if isinstance(value, str | PathLike):
        raise InputError(
            f"{where}: the value for {port} is a path or text. Give arrays of numbers, "
            "or a mapping with one .npy file for each input"
        )
    if _is_read_by_slice(value):
        whole = cache(partial(np.asarray, value))
        value = Stored(tuple(value.shape), value.dtype, whole, value.__getitem__)
    try:
        array = value if isinstance(value, Stored) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{where}: the value for {port} is no array: {error}. Give what numpy.asarray takes"
        ) from error
    if array.dtype.kind not in "biuf" + np.dtype(port.dtype).kind or array.dtype.hasobject:
        raise InputError(
            f"{where}: the array for {port} holds {array.dtype}, not {np.dtype(port.dtype)}. "
            "Give plain arrays of numbers; Python objects are never unpickled"
        )
    return array if isinstance(array, Stored) else Stored(array.shape, array.dtype, array.view)


def _is_read_by_slice(value: object) -> bool:
    """As the arrays of h5py and zarr are, which may not fit in memory."""
    has_parts = hasattr(value, "__getitem__") and bool(getattr(value, "shape", ()))
    has_type = isinstance(getattr(value, "dtype", None), np.dtype)
    return has_parts and has_type and not isinstance(value, np.ndarray)
