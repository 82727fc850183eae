"""Pins the open sizes of a model's inputs."""

from collections.abc import Hashable, Mapping, Sequence

from schemas import dims, limits
from schemas.diagnostics import InputError
from schemas.graph import Graph

Sizes = Sequence[Hashable]  # ints, labels that open dimensions share, and None for unrelated ones


def pinned(name: str, sizes: Sizes | None, shapes: Mapping[str, Sequence[int | None]]) -> Sizes:
    """The sizes that the model gives an input, if any, with those of `input_shapes` filled in."""
    if name not in shapes:
        if sizes is None:
            raise InputError(f"The shape of {name!r} is unknown. Give it in `input_shapes`.")
        return _bounded(name, sizes)
    pins = [None if pin in (None, -1) else pin for pin in shapes[name]]
    place = f"input_shapes: {name!r} cannot be {list(shapes[name])}"
    if any(pin is not None and pin < 0 for pin in pins):
        raise InputError(f"{place}. Give sizes, or -1 to leave one open.")
    if sizes is None:
        return _bounded(name, pins)
    if len(pins) != len(sizes):
        raise InputError(f"{place}, because its rank is {len(sizes)}.")
    for axis, (pin, size) in enumerate(zip(pins, sizes, strict=True)):
        if isinstance(size, int) and pin not in (None, size):
            raise InputError(
                f"{place}, because the model fixes axis {axis} at {size}. Give the shape in the "
                "source's own layout, even with `io_layout`, or export it with that axis open."
            )
    merged = [size if pin is None else int(pin) for pin, size in zip(pins, sizes, strict=True)]
    return _bounded(name, merged)


def leading_pins(graph: Graph, size: int = 1) -> dict[str, list[int]]:
    """The `input_shapes` that pin each open first dimension."""
    return {
        name: [size, *dims.open_as(-1, x.shape[1:])]
        for name, x in graph.named_inputs.items()
        if not dims.is_static(x.shape[:1])
    }


def batch_pins(graph: Graph) -> dict[str, list[int]]:
    """The `input_shapes` that make each open batch 1.

    The only axis of a vector is its length, unless it is the batch of an input beside it.
    An axis without a name is taken to be that.
    """
    inputs, pins = graph.named_inputs, leading_pins(graph)
    batches = {inputs[name].shape[0] for name in pins if inputs[name].rank > 1}
    labels = {*map(str, batches), str(dims.symbol())} if batches else set()
    return {name: pin for name, pin in pins.items() if str(inputs[name].shape[0]) in labels}


def _bounded(name: str, sizes: Sizes) -> Sizes:
    try:
        limits.require_shape(sizes)
    except limits.LimitError as error:
        raise error.at(f"Input {name!r}") from None
    return sizes
