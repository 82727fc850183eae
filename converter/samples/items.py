"""Finds the array for each input in an item: a mapping, a sequence or a lone array."""

from collections.abc import Mapping, Sequence
from numbers import Number
from os import PathLike

import numpy as np

from converter.samples.sample import InputSpec
from converter.samples.storage import Stored
from schemas.diagnostics import Diagnostics, InputError


def arrays_of(
    item: object, ports: Sequence[InputSpec], where: str, log: Diagnostics
) -> list[Stored]:
    """One array for each port, in the order of `ports`."""
    if isinstance(item, Mapping):
        values = _by_name(item, ports, where, log)
    elif isinstance(item, tuple | list) and not _spells_one_array(item, ports):
        values = list(item[: len(ports)])
        if len(item) > len(ports):
            log.note(f"ignored the items after the first {len(ports)} of each sample")
    else:
        values = [item]
    if len(values) < len(ports):
        raise InputError(
            f"{where} has no array for {ports[len(values)]}. Give one for each of the model's "
            f"{len(ports)} inputs, in an .npz file, a mapping or a sequence"
        )
    return [_numbers(value, port, where) for value, port in zip(values, ports, strict=True)]


def _by_name(
    item: Mapping[object, object], ports: Sequence[InputSpec], where: str, log: Diagnostics
) -> list[object]:
    if len(item) == len(ports) == 1 and ports[0].taken_names.isdisjoint(item):
        return list(item.values())
    names = [port.name for port in ports]
    if missing := [name for name in names if name not in item]:
        raise InputError(
            f"{where} has no array for the inputs {missing}, only {list(item)}. "
            "Name each array after its input"
        )
    if surplus := [key for key in item if key not in names]:
        log.note(f"ignored the keys {surplus}, which name no input")
    return [item[name] for name in names]


def _spells_one_array(item: Sequence[object], ports: Sequence[InputSpec]) -> bool:
    """Whether `item` is a nested list such as [[1, 2], [3, 4]], rather than [array, label]."""
    if len(ports) > 1 or not ports[0].shape or not isinstance(item, list):
        return False
    return any(all(isinstance(part, kind) for part in item) for kind in (Number, list))


def _numbers(value: object, port: InputSpec, where: str) -> Stored:
    if isinstance(value, str | PathLike):
        raise InputError(f"{where} is a path or text. Give arrays of numbers, or a folder of files")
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
