"""Ops that pick or replace elements by position."""

from collections.abc import Sequence

from converter.importers.lowering import choice, single
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims
from schemas.dims import Dim
from schemas.errors import InvalidOperands
from schemas.graph import Array
from schemas.ops.traits import normal_axis


@lowers("Slice", const=("starts", "ends", "axes", "steps"))
def slice_(
    x: Array,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] = (),
    steps: Sequence[int] = (),
) -> Array:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InvalidOperands("the starts, ends, axes and steps differ in number")
    if not dims.is_static(steps):
        raise dims.Undecidable(f"the steps {steps} must be fixed")
    cuts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[normal_axis(axis, x.rank)]
        if step < 0 and dims.is_static([start, size]):
            start = max(start, -size)  # ONNX starts at the first element, where Python takes none
        cuts[axis] = slice(start, end, max(-dims.UNBOUNDED // 2, min(step, dims.UNBOUNDED // 2)))
    return b.sliced(x, cuts)


@lowers("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return b.gather(x, indices, axis)


@lowers("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return b.take_along_axis(x, indices, axis)


@lowers("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return b.gather_nd(x, indices, batch_dims)


@lowers("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    choice("reduction", reduction, "none")
    return b.overwrite(x, indices, updates)


@lowers("Trilu", const=("k",))
def triangle(x: Array, k: Dim | list[Dim] = 0, *, upper: int = 1) -> Array:
    diagonal = single(k, "k")
    return b.band(x, diagonal, None) if upper else b.band(x, None, diagonal)
