"""The grid that a model was trained on, before any storage type is chosen for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from schemas.quantization.types import MinMax, QuantizedType


@dataclass(frozen=True)
class TrainedGrid:
    """Each range runs from the lowest code to the highest, and has zero on a code."""

    ranges: tuple[MinMax, ...]  # one, or one for each index along `axis`
    num_bits: int = 8
    narrow_range: bool = False
    axis: int | None = None

    @classmethod
    def of(
        cls, steps: ArrayLike, zeros: ArrayLike, low: int, high: int, axis: int | None = None
    ) -> TrainedGrid:
        """From real = step * (code - zero) for the codes low..high, in any numbering of them."""
        step, zero = np.ravel(steps).astype(float), np.ravel(zeros).astype(float)
        ends = np.broadcast_arrays((low - zero) * step, (high - zero) * step)
        ranges = tuple(map(MinMax, *(end.tolist() for end in np.sort(ends, 0))))
        is_narrow = (high - low) % 2 == 0
        return cls(ranges, (high - low).bit_length(), is_narrow, axis if len(ranges) > 1 else None)

    @property
    def minmax(self) -> MinMax:
        return MinMax.of(np.array(self.ranges))

    @property
    def steps(self) -> NDArray[np.float64]:
        low, high = np.array(self.ranges, float).T
        return np.asarray((high - low) / (2**self.num_bits - 1 - self.narrow_range))

    def stored_as(self, dtype: DTypeLike) -> QuantizedType:
        """The same grid in a type that has enough bits."""
        grids = [
            QuantizedType.covering(r, dtype, narrow_range=self.narrow_range, num_bits=self.num_bits)
            for r in self.ranges
        ]
        scales = np.array([grid.scale for grid in grids])
        zero_points = np.array([grid.zero_point for grid in grids])
        return replace(grids[0], scales=scales, zero_points=zero_points, axis=self.axis)

    def scaled(self, gains: NDArray[Any], axis: int) -> TrainedGrid | None:
        """The grid of the values times one gain for each index along the axis."""
        if self.axis not in (None, axis):
            return None
        gains = gains[:1] if (gains == gains[0]).all() else gains
        ends = np.sort(np.array(self.ranges) * gains[:, None].astype(float))
        ranges = tuple(MinMax(*row) for row in ends.tolist())
        return replace(self, ranges=ranges, axis=axis if len(ranges) > 1 else None)

    def moved(
        self, shape: tuple[int, ...], move: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> TrainedGrid | None:
        """The grid once the values are rearranged, if its channels still lie along one axis."""
        if self.axis is None:
            return self
        numbers = np.arange(len(self.ranges), dtype=np.int32)
        spread = numbers.reshape([-1 if axis == self.axis else 1 for axis in range(len(shape))])
        channels = move(np.broadcast_to(spread, shape))
        for axis in range(channels.ndim if channels.size else 0):
            first = channels[tuple(slice(None if i == axis else 1) for i in range(channels.ndim))]
            if (channels == first).all():
                ranges = tuple(self.ranges[number] for number in first.flat)
                return replace(self, ranges=ranges, axis=axis if len(ranges) > 1 else None)
        return None
