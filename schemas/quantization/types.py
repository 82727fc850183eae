"""The arithmetic of scales, zero points and rounding: real = scale * (code - zero_point)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# Far below any useful scale, yet products of two stay normal float32 numbers, as XNNPACK needs.
SMALLEST_SCALE = 1e-15
PIECE_SIZE = 2**13
LARGEST_CODE = 2**63 - 1024  # as a float64, the largest int64 rounds up and then wraps


class MinMax(NamedTuple):
    """A range of real values."""

    min: float
    max: float

    @classmethod
    def of(cls, values: NDArray[Any]) -> MinMax:
        return cls(float(values.min()), float(values.max())) if values.size else cls(0.0, 0.0)

    @property
    def span(self) -> float:
        """The width once zero is included, as it is in every grid."""
        return max(self.max, 0.0) - min(self.min, 0.0)

    def union(self, other: MinMax) -> MinMax:
        return MinMax(min(self.min, other.min), max(self.max, other.max))


@dataclass(frozen=True)
class QuantizedType:
    """A grid of real values: one for the tensor, or one for each index along `axis`."""

    dtype: np.dtype[Any]
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    storage_min: int
    storage_max: int
    bits: int = 0  # of a code in the file, by default the type's; 4-bit codes are held as int8

    def __post_init__(self) -> None:
        limits = np.iinfo(self.dtype)
        object.__setattr__(self, "bits", self.bits or limits.bits)
        if not limits.min <= self.storage_min < self.storage_max <= limits.max:
            raise ValueError(f"[{self.storage_min}, {self.storage_max}] is no {self.dtype} range")
        if len(self.scales) != len(self.zero_points):
            raise ValueError("each scale needs one zero point")
        if self.axis is None and len(self.scales) != 1:
            raise ValueError("several scales need an axis")

    @classmethod
    def of(
        cls,
        dtype: DTypeLike,
        scales: ArrayLike,
        zero_points: ArrayLike = 0,
        axis: int | None = None,
        bounds: tuple[int, int] | None = None,
    ) -> QuantizedType:
        """Scales are rounded to float32, as the file holds them. Bounds default to the type's."""
        stored = np.asarray(scales, np.float32).ravel()
        zeros = np.broadcast_to(np.ravel(zero_points), stored.shape).astype(np.int64)
        low, high = bounds or storage_bounds(dtype)
        return cls(np.dtype(dtype), tuple(stored.tolist()), tuple(zeros.tolist()), axis, low, high)

    @classmethod
    def covering(
        cls, minmax: MinMax, dtype: DTypeLike, *, narrow_range: bool = False, num_bits: int = 64
    ) -> QuantizedType:
        """The per-tensor grid over a range, on which real zero is exact. int16 is symmetric."""
        if np.dtype(dtype) == np.int16:
            bounds = storage_bounds(dtype, narrow_range=narrow_range)
            scale = max(max(-minmax.min, minmax.max) / bounds[1], SMALLEST_SCALE)
            return cls.of(dtype, scale, bounds=bounds)
        low, high = storage_bounds(dtype, narrow_range=narrow_range)
        high = min(high, low - narrow_range + 2**num_bits - 1)
        scale = max(minmax.span / (high - low), SMALLEST_SCALE)
        zero_point = np.clip(round_half_away(low - min(minmax.min, 0.0) / scale), low, high)
        return cls.of(dtype, scale, zero_point, bounds=(low, high))

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    @property
    def minmax(self) -> MinMax:
        """The real values of the lowest and highest codes, over all channels."""
        ends = np.array([[self.storage_min], [self.storage_max]]) - np.array(self.zero_points)
        return MinMax.of(ends * np.array(self.scales))

    def quantize(self, values: NDArray[Any]) -> NDArray[Any]:
        """Ties go away from zero, and codes are clamped to the storage bounds."""
        bounds = self.storage_min, min(self.storage_max, LARGEST_CODE)
        return self._mapped(
            values,
            self.dtype,
            lambda x, scale, zero: np.clip(round_half_away(x / scale) + zero, *bounds),
        )

    def dequantize(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        return self._mapped(codes, np.float32, lambda x, scale, zero: (x - zero) * scale)

    def _mapped(
        self, values: NDArray[Any], dtype: DTypeLike, compute: Callable[..., Any]
    ) -> NDArray[Any]:
        """Large arrays go a piece at a time, as the steps in float64 take many times their room."""
        operands = [values, *self._spread(values.ndim)]
        if values.size <= PIECE_SIZE:
            return np.asarray(compute(*operands)).astype(dtype)
        result = np.empty_like(values, dtype)
        modes: Any = [["writeonly"], *[["readonly"]] * len(operands)]
        with np.nditer(
            [result, *operands], ["external_loop", "buffered"], modes, buffersize=PIECE_SIZE
        ) as pieces:
            for target, *piece in pieces:
                target[...] = compute(*piece)
        return result

    def _spread(self, rank: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(self.zero_points, shape)


def storage_bounds(dtype: DTypeLike, *, narrow_range: bool = False) -> tuple[int, int]:
    limits = np.iinfo(np.dtype(dtype).name)
    return limits.min + narrow_range, limits.max


def round_half_away(values: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(np.trunc(np.add(values, np.copysign(0.5, values))))
