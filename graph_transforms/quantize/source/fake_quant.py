"""Decides, before any rewrite, what becomes of each rounding that the source has."""

from collections.abc import Mapping
from typing import Literal

from graph_transforms.rewrite import substitute
from schemas import ops
from schemas.graph import Array, Graph, Model, record_origin
from schemas.quantization import MinMax

Policy = Literal["simulate", "drop", "exact", "approximate"]


def has_roundings(model: Model) -> bool:
    operators = list(model.operators())
    is_trained = any(array.num_bits for op in operators for array in op.inputs)
    return is_trained or any(op.spec is ops.FAKE_QUANT for op in operators)


def resolve_fake_quant(graph: Graph, policy: Policy) -> list[str]:
    """Each becomes float arithmetic, nothing, or a FAKE_QUANT that only holds a grid.

    A grid that no activation can have is simulated under "exact", and gives only its range under
    "approximate". Returns warnings.
    """
    warnings = []
    for op in graph.operators():
        if op.spec is not ops.FAKE_QUANT or len(op.inputs) == 1:
            continue
        (x, result), trained = op.inputs, op.options["trained"]
        fits = trained and trained.axis is None and trained.num_bits <= 8
        if fits and policy in ("exact", "approximate"):
            result = ops.FAKE_QUANT(x, trained=trained)
        elif trained and policy == "approximate":
            result = ops.FAKE_QUANT(x, minmax=trained.minmax)
            warnings.append(
                f"{op.place} has {len(trained.ranges)} ranges of {trained.num_bits} bits, and an "
                "activation has one of 8 bits. Its overall range was taken."
            )
        elif policy in ("drop", "approximate"):
            result = x
        substitute(graph, op, [result])
    return warnings


def mark_ranges(graph: Graph, ranges: Mapping[Array, MinMax]) -> None:
    """A FAKE_QUANT keeps each array from being fused away. It takes the place of the source's."""
    for array, minmax in ranges.items():
        while own := array.made_by(ops.FAKE_QUANT):
            graph.replace(array, array := own.inputs[0])
        for reader in [op for op in array.consumers if op.spec is ops.FAKE_QUANT]:
            graph.replace(reader.output, array)
        marker = ops.FAKE_QUANT(array, minmax=minmax)
        record_origin([marker], *(array.producer.origins if array.producer else ()))
        graph.replace(array, marker)
