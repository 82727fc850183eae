"""Ops that draw random numbers, afresh on every run.

They carry no seed. A seeded kernel starts over whenever it is prepared, and the copies in an
unrolled loop would all draw the same numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from schemas.graph import FLOAT32, INT64, OpSpec, Values
from schemas.ops.spec import DATA, NOT_QUANTIZED, PARAMETER, builtin
from schemas.ops.traits import always, entries
from schemas.traits import Effect

_row = partial(
    builtin,
    result=NOT_QUANTIZED,
    types="f32",
    versions="1 2.8",
    table="RandomOptions",
    effects=Effect.RANDOM,
)


def _noise(name: str, draw: Callable[..., Any]) -> OpSpec:
    return _row(
        name,
        PARAMETER,
        infer=lambda shape: tuple(entries(shape)),
        evaluate=lambda shape: draw(np.random.default_rng(), tuple(shape), FLOAT32),
        dtype=always(FLOAT32),
    )


def _classes(logits: Values, count: Values) -> Any:
    noise = np.random.default_rng().gumbel(size=(count.item(), *logits.shape))
    return (logits + noise).argmax(-1).T


RANDOM_UNIFORM = _noise("RANDOM_UNIFORM", np.random.Generator.random)
RANDOM_STANDARD_NORMAL = _noise("RANDOM_STANDARD_NORMAL", np.random.Generator.standard_normal)
MULTINOMIAL = _row(
    "MULTINOMIAL",
    DATA,
    PARAMETER,
    infer=lambda logits, count: (logits.shape[0], *entries(count)),
    evaluate=_classes,
    dtype=always(INT64),
    max_rank=2,
)
