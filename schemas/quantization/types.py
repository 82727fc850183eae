"""The arithmetic of scales, zero points and rounding: real = scale * (code - zero_point)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
    """A grid of real values: one for the tensor, for each index along `axis`, or for each block.

    A block is `block_size` neighbours along `axis`. Blocks are counted in the tensor's own order.
    """

    dtype: np.dtype[Any]
    scales: NDArray[np.float64] = field(compare=False)  # flat and read-only
    zero_points: NDArray[np.int64] = field(compare=False)
    axis: int | None
    storage_min: int
    storage_max: int
    bits: int = 0  # of a code in the file, by default the type's; 4-bit codes are held as int8
    block_size: int = 0
    # The memory of both arrays, in the form that is quick to compare and to hash.
    _bytes: tuple[bytes, bytes] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        limits = np.iinfo(self.dtype)
        scales = np.asarray(self.scales, np.float64).tobytes()
        zero_points = np.asarray(self.zero_points, np.int64).tobytes()
        object.__setattr__(self, "_bytes", (scales, zero_points))
        object.__setattr__(self, "scales", np.frombuffer(scales, np.float64))
        object.__setattr__(self, "zero_points", np.frombuffer(zero_points, np.int64))
        object.__setattr__(self, "bits", self.bits or limits.bits)
        if not limits.min <= self.storage_min < self.storage_max <= limits.max:
            raise ValueError(f"[{self.storage_min}, {self.storage_max}] is no {self.dtype} range")
        if len(self.scales) != len(self.zero_points):
            raise ValueError("each scale needs one zero point")
        if self.axis is None and (len(self.scales) != 1 or self.block_size):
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
        stored: NDArray[Any] = np.asarray(scales, np.float32).ravel()
        zeros = np.broadcast_to(np.ravel(zero_points), stored.shape)
        return cls(np.dtype(dtype), stored, zeros, axis, *(bounds or storage_bounds(dtype)))

    @classmethod
    def int4_blocks(cls, scales: ArrayLike, axis: int, block_size: int) -> QuantizedType:
        """Symmetric, with the scales rounded to float16, as the file holds them."""
        grid = cls.of(np.int8, np.asarray(scales, np.float16), 0, axis, (-8, 7))
        return replace(grid, bits=4, block_size=block_size)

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
        return self.scales.item(0)

    @property
    def zero_point(self) -> int:
        return self.zero_points.item(0)

    @property
    def minmax(self) -> MinMax:
        """The real values of the lowest and highest codes, over all channels."""
        ends = np.array([[self.storage_min], [self.storage_max]]) - self.zero_points
        return MinMax.of(ends * self.scales)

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
        operands = self._aligned(values)
        if values.size <= PIECE_SIZE:
            return np.asarray(compute(*operands)).astype(dtype).reshape(values.shape)
        result = np.empty_like(operands[0], dtype)
        modes: Any = [["writeonly"], *[["readonly"]] * len(operands)]
        with np.nditer(
            [result, *operands], ["external_loop", "buffered"], modes, buffersize=PIECE_SIZE
        ) as pieces:
            for target, *piece in pieces:
                target[...] = compute(*piece)
        return result.reshape(values.shape)

    def _aligned(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """The values, scales and zero points, in shapes that broadcast together."""
        shape = [-1 if axis == self.axis else 1 for axis in range(values.ndim)]
        if self.block_size and self.axis is not None:
            before, after = values.shape[: self.axis], values.shape[self.axis + 1 :]
            values = values.reshape(*before, -1, self.block_size, *after)
            shape = [*values.shape[: self.axis + 1], 1, *after]
        return [values, self.scales.reshape(shape), self.zero_points.reshape(shape)]


def storage_bounds(dtype: DTypeLike, *, narrow_range: bool = False) -> tuple[int, int]:
    limits = np.iinfo(np.dtype(dtype).name)
    return limits.min + narrow_range, limits.max


def round_half_away(values: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(np.trunc(np.add(values, np.copysign(0.5, values))))
