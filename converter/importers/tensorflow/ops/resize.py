"""Resizing of NHWC pictures."""

from collections.abc import Sequence

import numpy as np

from converter.importers.common.lowering import choice, conformed
from converter.importers.tensorflow.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import FLOAT32, Array
from schemas.ops.traits import agree, entries

KINDS: dict[str, b.Kind] = {
    "triangle": "linear",
    "keyscubic": "cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}
BICUBIC_TABLE_STEPS = 1024


@lowers("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic")
def resize(
    x: Array,
    size: Array,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    op_type: str,
) -> Array:
    agree(x.rank, 4, "the rank and 4")
    agree(size.rank, 1, "the rank of the size and 1")
    if align_corners and half_pixel_centers:
        raise InvalidOperands("align_corners and half_pixel_centers exclude each other")
    flags = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    x = x if op_type == "ResizeNearestNeighbor" else b.cast(x, FLOAT32)
    if tuple(entries(size)) == x.shape[1:3]:
        return x
    if op_type != "ResizeBicubic":
        kernel = ops.RESIZE_BILINEAR if op_type == "ResizeBilinear" else ops.RESIZE_NEAREST_NEIGHBOR
        return kernel(x, size, **flags)
    alignment = next(name for name, each in b.KERNEL_FLAGS.items() if each == flags)
    new = conformed(size, Sequence[Dim], "size")
    stretches = {axis: b.Stretch(x.shape[axis], new[axis - 1], alignment) for axis in (1, 2)}
    method = b.Interpolation(
        "cubic",
        cubic_slope=-0.5 if half_pixel_centers else -0.75,
        skip_outside=half_pixel_centers,
        table_steps=BICUBIC_TABLE_STEPS,
    )
    return b.resample(x, stretches, method)


@lowers("ScaleAndTranslate")
def scale_and_translate(
    x: Array,
    size: Sequence[Dim],
    scales: Sequence[float],
    shifts: Sequence[float],
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    """What `tf.image.resize` writes for antialiasing and for Lanczos."""
    stretches = {axis: b.Stretch(x.shape[axis], size[axis - 1], "edges") for axis in (1, 2)}
    if any(shifts) or not np.allclose(scales, [s.factor for s in stretches.values()], 1e-6, 0):
        raise UnsupportedNode("only the resizing of a whole picture is supported")
    kind = KINDS[choice("kernel_type", kernel_type, *KINDS)]
    method = b.Interpolation(kind, antialias=antialias, skip_outside=True)
    return b.resample(b.cast(x, FLOAT32), stretches, method)
