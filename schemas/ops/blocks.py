"""Ops that move blocks of a picture into the channels or the batch, and back."""

from typing import Any

import numpy as np

from schemas import dims
from schemas.dims import Dim, Shape
from schemas.graph import Array, Values
from schemas.ops.movement import mover
from schemas.ops.spec import DATA, PARAMETER
from schemas.ops.traits import MOVABLE, NUMBERS, entries, known
from schemas.traits import Move


def _to_depth_shape(x: Array, block_size: int) -> Shape:
    n, h, w, c = x.shape
    return n, h // block_size, w // block_size, c * block_size**2


def _to_depth(x: Values, block_size: int) -> Any:
    n, h, w, _ = x.shape
    blocks = x.reshape(n, h // block_size, block_size, w // block_size, -1)
    return blocks.swapaxes(2, 3).reshape(n, h // block_size, w // block_size, -1)


def _to_space_shape(x: Array, block_size: int) -> Shape:
    n, h, w, c = x.shape
    return n, h * block_size, w * block_size, c // block_size**2


def _to_space(x: Values, block_size: int) -> Any:
    n, h, w, _ = x.shape
    blocks = x.reshape(n, h, w, block_size, -1)
    return blocks.swapaxes(2, 3).reshape(n, h * block_size, w * block_size, -1)


def _to_batch_shape(x: Array, block: Array, paddings: Array) -> tuple[Dim | None, ...]:
    counts, amounts = known(block, "the block"), entries(paddings)
    rows = zip(x.shape[1:3], counts, amounts[::2], amounts[1::2], strict=True)
    sizes = [None if None in (p, q) else (size + p + q) // n for size, n, p, q in rows]
    return (x.shape[0] * dims.product(counts), *sizes, x.shape[3])


def _to_batch(x: Values, block: Values, paddings: Values) -> Any:
    x = np.pad(x, [(0, 0), *paddings, (0, 0)])
    return np.concatenate([x[:, i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)])


def _from_batch_shape(x: Array, block: Array, crops: Array) -> tuple[Dim | None, ...]:
    counts, amounts = known(block, "the block"), entries(crops)
    rows = zip(x.shape[1:3], counts, amounts[::2], amounts[1::2], strict=True)
    sizes = [None if None in (p, q) else size * n - p - q for size, n, p, q in rows]
    return (x.shape[0] // dims.product(counts), *sizes, x.shape[3])


def _from_batch(x: Values, block: Values, crops: Values) -> Any:
    (top, bottom), (left, right), (height, width) = *crops, x.shape[1:3] * block
    whole = x.reshape(*block, -1, *x.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    return whole.reshape(-1, height, width, x.shape[3])[
        :, top : height - bottom, left : width - right
    ]


_BLOCKS = f"{NUMBERS} i8 u8 qi8 qu8"


# fmt: off
SPACE_TO_DEPTH = mover("SPACE_TO_DEPTH", [DATA], _to_depth_shape, _to_depth, "i8 2 1.14; 1 1.5",
                       types=_BLOCKS, table="SpaceToDepthOptions", fields={"block_size": 1},
                       moves=Move.REARRANGES, max_rank=4)
DEPTH_TO_SPACE = mover("DEPTH_TO_SPACE", [DATA], _to_space_shape, _to_space, "i8 2 2.5; 1 2.1",
                       types=_BLOCKS, table="DepthToSpaceOptions", fields={"block_size": 1},
                       moves=Move.REARRANGES, max_rank=4)
SPACE_TO_BATCH_ND = mover("SPACE_TO_BATCH_ND", [DATA, PARAMETER, PARAMETER], _to_batch_shape,
                          _to_batch, "i16 4 2.12; i8 2 1.14; 1 1.6", types=MOVABLE, max_rank=4,
                          moves=Move.PADS)
BATCH_TO_SPACE_ND = mover("BATCH_TO_SPACE_ND", [DATA, PARAMETER, PARAMETER], _from_batch_shape,
                          _from_batch, "i16 4 2.12; i8 2 1.14; 1 1.6", types=MOVABLE, max_rank=4,
                          moves=Move.COPIES)
# fmt: on
