"""The geometry that convolutions and pools share. Data is channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from schemas import dims, limits
from schemas.builder.arrange import expand_dims, pad, sliced, squeeze
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.spatial import same_padding


@dataclass(frozen=True)
class Window:
    """How a filter slides along one axis, which is padded by `before` and `after`."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise InvalidOperands("a window's size, stride and dilation must be positive")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        """The number of positions that the window takes."""
        return (length + self.before + self.after - self.span) // self.stride + 1

    def padded(self, before: Dim, after: Dim) -> Self:
        return replace(self, before=before, after=after)

    def same(self, length: Dim) -> Self:
        return self.padded(*same_padding(length, self.span, self.stride))

    def acts_like(self, other: Self, length: Dim) -> bool:
        """Padding that no position reaches makes no difference."""
        return self.before == other.before and self.count(length) == other.count(length)


def padding_mode(x: Array, windows: Sequence[Window]) -> str | None:
    """The kernels' own padding that equals the windows', if there is one."""
    axes = list(zip(windows, x.shape[1:-1], strict=True))
    if all(w.acts_like(w.padded(0, 0), length) for w, length in axes):
        return "VALID"
    return "SAME" if all(w.acts_like(w.same(length), length) for w, length in axes) else None


def pad_windows(x: Array, windows: Sequence[Window], fill: float = 0) -> Array:
    return pad(x, [(0, 0), *((w.before, w.after) for w in windows), (0, 0)], fill)


def taps(padded: Array, axis: int, w: Window) -> list[Array]:
    """For each cell of the window, what it sees at every position along the axis."""
    limits.parts(w.size)
    starts = range(0, w.span, w.dilation)
    return [sliced(padded, {axis: slice(i, i + 1 - w.span or None, w.stride)}) for i in starts]


def window_options(
    x: Array, windows: Sequence[Window], fill: float = 0
) -> tuple[Array, dict[str, Any]]:
    """A 2-D op's operand, padded only if the kernel cannot do that, and its options."""
    mode = padding_mode(x, windows)
    x = as_picture(x if mode else pad_windows(x, windows, fill))
    rows, columns = height_and_width(windows)
    return x, {"padding": mode or "VALID", "stride_h": rows.stride, "stride_w": columns.stride}


def height_and_width(windows: Sequence[Window]) -> Sequence[Window]:
    return [Window(), *windows][-2:]


def as_picture(x: Array) -> Array:
    """1-D data or filters get a height of 1."""
    if x.rank not in (3, 4):
        raise UnsupportedNode(f"only 1-D and 2-D windows are supported, not {x.rank - 2}-D")
    return x if x.rank == 4 else expand_dims(x, 1)


def from_picture(y: Array, rank: int) -> Array:
    return y if rank == 4 else squeeze(y, 1)


def fixed_size(size: Dim, what: str) -> int:
    if isinstance(size, dims.Poly):
        raise UnsupportedNode(f"{what} must be fixed, but is {size}")
    return size
