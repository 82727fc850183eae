"""Grids, as a file stores them and as a model was trained on them."""

from schemas.quantization.trained import TrainedGrid
from schemas.quantization.types import (
    SMALLEST_SCALE,
    MinMax,
    QuantizedType,
    round_half_away,
    storage_bounds,
)

__all__ = [
    "SMALLEST_SCALE",
    "MinMax",
    "QuantizedType",
    "TrainedGrid",
    "round_half_away",
    "storage_bounds",
]
