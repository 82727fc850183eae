"""Ops that need to know which cells each window covers. They take fixed sizes only."""

import math
from collections.abc import Sequence

import numpy as np

from converter.importers.onnx.ops.convolution import Ints, read_windows
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims, limits, ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import INT64, Array, Values, constant
from schemas.ops.traits import agree


def positions_of_maxima(x: Array, y: Array, windows: Sequence[b.Window], order: int) -> Array:
    """Where in all of `x` each maximum in `y` first occurs. `order` 1 counts columns first."""
    (batch, channels), sizes = x.shape[:2], dims.fixed(x.shape[2:])
    cells, is_inside = _cells(sizes, windows, dims.fixed(y.shape[2:]))
    # A tap in the padding repeats the first one that is not.
    first = np.take_along_axis(cells, is_inside.argmax(0)[None, None], 1)
    cells = np.where(is_inside, cells, first).clip(0, np.reshape(sizes, (-1, 1, 1)) - 1)
    read = np.ravel_multi_index(tuple(cells), sizes).T
    named = np.ravel_multi_index(tuple(cells), sizes, order="F" if order else "C").T
    planes = b.reshape(x, (batch * channels, math.prod(sizes)))
    winners = ops.ARG_MAX(ops.GATHER(planes, constant(read, "int32"), axis=1), [2])
    found = ops.GATHER(named.ravel(), ops.ADD(winners, np.arange(len(read)) * read.shape[1]))
    starts = ops.MUL(b.cast(b.positions(batch * channels), INT64), math.prod(sizes))
    return b.reshape(ops.ADD(found, b.expand_dims(starts, 1)), y.shape)


@lowers("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Sequence[dims.Dim] = (),
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    windows = zip(read_windows(x, kernel_shape, strides, (), pads, ""), x.shape[2:], strict=True)
    shape = [*x.shape[:2], *((n - 1) * w.stride + w.size - w.before - w.after for w, n in windows)]
    if output_shape and list(output_shape) != shape:
        raise UnsupportedNode("ONNX's runtimes disagree on what the indices mean in another shape")
    zeros = b.broadcast_to(constant(0, x.dtype), [dims.product(shape)])
    return b.reshape(b.overwrite(zeros, b.reshape(indices, (-1, 1)), b.reshape(x, [-1])), shape)


@lowers("Col2Im")
def columns_to_picture(
    x: Array,
    image_shape: Sequence[dims.Dim],
    block_shape: Sequence[dims.Dim],
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    sizes, batch = dims.fixed(image_shape), x.shape[0]
    channels, total = x.shape[1] // dims.product(block_shape), math.prod(sizes)
    picture = Array(x.dtype, (batch, channels, *sizes))
    windows = read_windows(picture, block_shape, strides, dilations, pads, "")
    counts = dims.fixed(w.count(size) for w, size in zip(windows, sizes, strict=True))
    agree(x.shape[2], math.prod(counts), "the columns and the positions of the block")
    cells, is_inside = _cells(sizes, windows, counts)
    # What falls into the padding is added up in a spare row.
    targets = np.where(is_inside, np.ravel_multi_index(tuple(cells), sizes, "clip"), total)
    updates = b.transpose(b.reshape(x, (batch * channels, targets.size)), (1, 0))
    shape = np.array([total + 1, batch * channels], object)
    sums = b.narrow(ops.SCATTER_ND(targets.reshape(-1, 1), updates, shape), 0, 0, total)
    return b.reshape(b.transpose(sums, (1, 0)), picture.shape)


def _cells(
    sizes: list[int], windows: Sequence[b.Window], counts: list[int]
) -> tuple[Values, Values]:
    """Coordinates as [axes, taps, positions], and which of the cells are not padding."""
    limits.require_makeable(len(sizes), *(w.size for w in windows), *counts)
    taps = np.indices([w.size for w in windows]).reshape(len(sizes), -1, 1)
    places = np.indices(counts).reshape(len(sizes), 1, -1)
    rows = [dims.fixed((w.dilation, w.stride, w.before)) for w in windows]
    dilation, stride, before = np.transpose(rows)[..., None, None]
    cells = taps * dilation + places * stride - before
    return cells, ((cells >= 0) & (cells < np.reshape(sizes, (-1, 1, 1)))).all(0)
