"""A file has no field for storage bounds, so an activation with narrow ones gets a clamp."""

import math

import numpy as np

from schemas import ops
from schemas.graph import Array, Graph, constant, record_origin
from schemas.ops.spec import ACTIVATION_BOUNDS
from schemas.quantization import storage_bounds


def clamp_to_bounds(graph: Graph) -> None:
    for array in graph.arrays():
        op, grid = array.producer, array.quantization
        if grid is None or array.data is not None or (op and op.spec.result.kind == "same"):
            continue
        kept = op and ACTIVATION_BOUNDS.get(op.activation or op.spec.name)
        reals = np.array(kept or (-math.inf, math.inf))
        low, high = np.clip(
            np.rint(reals / grid.scale) + grid.zero_point, *storage_bounds(grid.dtype)
        )
        clamped = array
        for spec, code, is_needed in (
            (ops.MAXIMUM, grid.storage_min, low < grid.storage_min),
            (ops.MINIMUM, grid.storage_max, high > grid.storage_max),
        ):
            if is_needed:
                bound: Array = constant(code, grid.dtype)
                clamped = spec(clamped, bound)
                bound.quantization = clamped.quantization = grid
        if clamped is not array:
            record_origin([clamped], *(op.origins if op else ()))
            graph.replace(array, clamped)
