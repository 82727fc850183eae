"""Ops that draw random numbers, afresh on every run.

They carry no seed. A seeded kernel starts over whenever it is prepared, and the copies in an
unrolled loop would all draw the same numbers.
"""

from typing import Any

import numpy as np

from schemas.graph import FLOAT32, INT64, OpSpec, Values
from schemas.ops.spec import DATA, NOT_QUANTIZED, PARAMETER, builtin
from schemas.ops.traits import entries
from schemas.traits import Effect, Function, Operand, always


def _row(name: str, operands: list[Operand], infer: Function, run: Function, **rest: Any) -> OpSpec:
    traits = {"result": NOT_QUANTIZED, "types": "f32", "table": "RandomOptions", **rest}
    return builtin(name, operands, infer, run, "1 2.8", effects=Effect.RANDOM, **traits)


def _noise(name: str, draw: Function) -> OpSpec:
    def run(shape: Values) -> Any:
        return draw(np.random.default_rng(), tuple(shape), FLOAT32)

    return _row(name, [PARAMETER], lambda shape: tuple(entries(shape)), run, dtype=always(FLOAT32))


def _classes(logits: Values, count: Values) -> Any:
    noise = np.random.default_rng().gumbel(size=(count.item(), *logits.shape))
    return (logits + noise).argmax(-1).T


RANDOM_UNIFORM = _noise("RANDOM_UNIFORM", np.random.Generator.random)
RANDOM_STANDARD_NORMAL = _noise("RANDOM_STANDARD_NORMAL", np.random.Generator.standard_normal)
MULTINOMIAL = _row(
    "MULTINOMIAL", [DATA, PARAMETER], lambda logits, count: (logits.shape[0], *entries(count)),
    _classes, dtype=always(INT64), max_rank=2,
)  # fmt: skip
