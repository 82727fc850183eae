"""How many bits each constant's codes get, and the steps between them."""

from collections.abc import Mapping

import numpy as np

from schemas.graph import FLOAT32, Array, Operator, Values
from schemas.quantization import SMALLEST_SCALE

CODES = {8: (-127, 127), 4: (-8, 7)}
BITS = {"int8": 8, "int16x8": 8, "dynamic-int8": 8, "dynamic-int4": 4}
SPARED_SHARE = 0.04  # of the 4-bit weights: the smallest tensors, which cost little at 8 bits
CLIPPINGS = np.linspace(1, 0.4, 13, dtype=np.float32)
CHUNK = 2**16  # elements; keeps the search for steps within the cache


def code_bits(modes: Mapping[Operator, str]) -> dict[Array, int]:
    """A constant with several readers gets the most that any of them asks for."""
    bits: dict[Array, int] = {}
    for op, mode in modes.items():
        for array in op.inputs:
            if mode in BITS and array.data is not None and array.dtype == FLOAT32:
                wanted = BITS[mode] if array.rank > 1 else 8
                bits[array] = max(bits.get(array, 0), wanted)
    sizes = {a: a.data.size for a in bits if bits[a] == 4 and a.data is not None}
    allowance = SPARED_SHARE * sum(sizes.values())
    for array in sorted(sizes, key=sizes.__getitem__):
        allowance -= sizes[array]
        if allowance >= 0:
            bits[array] = 8
    return bits


def best_steps(rows: Values, bits: int, importance: Values | None = None) -> Values:
    """Each row's step. With few codes, clipping the extremes leaves a smaller squared error."""
    low, high = CODES[bits]
    steps = np.maximum(rows.max(1) / high, rows.min(1) / low).astype(np.float32)
    steps = np.maximum(steps, max(steps.max() * 2**-20, SMALLEST_SCALE))
    count = max(CHUNK // rows.shape[1], 1)
    for start in range(0, len(rows) * (bits < 8), count):
        part = slice(start, start + count)
        scaled, errors = rows[part] / steps[part, None], []
        for share in CLIPPINGS:
            squares = np.square(np.rint(scaled / share).clip(low, high) * share - scaled)
            errors.append((squares if importance is None else squares * importance[part]).sum(1))
        steps[part] *= CLIPPINGS[np.argmin(errors, 0)]
    return np.asarray(steps)
