"""Works out which inputs and outputs the I/O options mean, and what each becomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graph_transforms.settings import Interface, PerPort
from schemas.diagnostics import InputError, choose, unknown_name
from schemas.graph import FLOAT32, INT32, INT64, Array, DType, Model
from schemas.ops.detection import DETECTION_POSTPROCESS

GRID_TYPES = ("int8", "uint8", "int16")


@dataclass(frozen=True)
class Ports:
    """The changes, by name. A name means the same in every signature."""

    input_types: Mapping[str, DType]
    output_types: Mapping[str, DType]
    nhwc: frozenset[str]


def resolve_ports(model: Model, wanted: Interface) -> Ports:
    graphs = model.signatures.values()
    inputs = {name: x for g in graphs for name, x in g.named_inputs.items()}
    outputs = {name: y for g in graphs for name, y in g.named_outputs.items()}
    if wanted.io_type is not None:
        choose("io_type", wanted.io_type, (*GRID_TYPES, "float32"))
    return Ports(
        _types("input_type", wanted.input_type, wanted.io_type, inputs),
        _types("output_type", wanted.output_type, wanted.io_type, outputs),
        _channels_last(wanted.layout, inputs | outputs),
    )


def _types(
    option: str, given: PerPort, default: str | None, ports: Mapping[str, Array]
) -> dict[str, DType]:
    def fits(array: Array, wanted: str) -> bool:
        choose(option, wanted, (*GRID_TYPES, "float32", "int32"))
        if array.producer and array.producer.spec is DETECTION_POSTPROCESS:
            return array.dtype == wanted  # its results are float in every file, as apps expect
        return array.dtype in (wanted, INT64 if wanted == INT32 else FLOAT32)

    types = _spread("io_type", default, ports, fits) | _spread(option, given, ports, fits)
    return {name: np.dtype(new) for name, new in types.items() if ports[name].dtype != new}


def _channels_last(given: PerPort, ports: Mapping[str, Array]) -> frozenset[str]:
    def fits(array: Array, wanted: str) -> bool:
        return choose("io_layout", wanted, ("nhwc", "nchw")) == "nchw" or array.rank == 4

    layouts = _spread("io_layout", given, ports, fits)
    return frozenset(name for name, layout in layouts.items() if layout == "nhwc")


def _spread(
    option: str, given: PerPort, ports: Mapping[str, Array], fits: Callable[[Array, str], bool]
) -> dict[str, str]:
    """One value goes to every port that it fits. A value for a named port has to fit."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        return {name: given for name, array in ports.items() if fits(array, given)}
    for name, value in given.items():
        if name not in ports:
            raise unknown_name(option, name, "input or output", ports)
        if not fits(array := ports[name], value):
            raise InputError(
                f"{option}: {name!r} is {array.dtype} of rank {array.rank}, and cannot become "
                f"{value}. Integer types replace float32, int32 replaces int64, and nhwc needs "
                "rank 4. Detections stay float."
            )
    return dict(given)
