"""Ops of detectors: those that read a picture at computed positions, and the choice of boxes."""

from functools import reduce

import numpy as np

from converter.importers.common.lowering import choice
from converter.importers.onnx.ops.windows import Sliding
from converter.importers.onnx.registry import lowers
from converter.options.groups import Selection
from schemas import builder as b
from schemas import dims, limits, ops
from schemas.dims import Dim
from schemas.graph import FLOAT32, INT32, INT64, Array, constant
from schemas.ops.traits import agree

BLENDS: dict[str, b.Blend] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@lowers("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    batch, channels, *sizes = x.shape
    agree(grid.shape[-1], len(sizes), "the coordinates of a point and the spatial axes")
    paddings: dict[str, b.Outside] = {"zeros": "zeros", "border": "border"}
    paddings["reflection"] = "centre" if align_corners else "side"
    outside = paddings[choice("padding_mode", padding_mode, *paddings)]
    points = b.reshape(grid, (batch, dims.product(grid.shape[1:-1]), len(sizes)))
    axes = [b.exactly(b.expand_dims(b.positions(batch), 1))]
    for axis, size in enumerate(sizes, 1):
        # In ONNX's order of operations, which decides the ties of "nearest".
        shifted = ops.ADD(b.take(points, -axis, 2), 1)
        if align_corners:
            position = ops.MUL(ops.MUL(shifted, 0.5), b.as_float(size - 1))
        else:
            position = ops.MUL(ops.SUB(ops.MUL(shifted, b.as_float(size)), 1), 0.5)
        axes.append(b.taps_at(position, size, BLENDS[choice("mode", mode, *BLENDS)], outside))
    values = reduce(ops.ADD, b.weighted_cells(b.move_axis(x, 1, -1), axes))
    return b.move_axis(b.reshape(values, (batch, *grid.shape[1:-1], channels)), -1, 1)


@lowers("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    modes = ("output_half_pixel", "half_pixel")
    given = coordinate_transformation_mode or modes[opset >= 16]
    is_centred = choice("coordinate_transformation_mode", given, *modes) == "half_pixel"
    corners = ops.SUB(b.scale(rois, spatial_scale), 0.5 * is_centred)
    count, bins = rois.shape[0], (output_height, output_width)
    axes, samples = [b.exactly(b.reshape(batch_indices, (count, 1, 1)))], []
    for axis, (size, cells) in enumerate(zip(x.shape[2:], bins, strict=True)):
        start, end = (b.reshape(b.take(corners, i - axis, 1), (count, 1, 1)) for i in (1, 3))
        length = ops.SUB(end, start) if is_centred else ops.MAXIMUM(ops.SUB(end, start), 1)
        position, weight = _bin_samples(start, ops.DIV(length, cells), cells, sampling_ratio, mode)
        is_near = ops.LOGICAL_AND(
            ops.GREATER_EQUAL(position, -1), ops.LESS_EQUAL(position, b.as_float(size))
        )
        weight = ops.MUL(weight, b.cast(is_near, FLOAT32))
        samples.append(position.shape[2])
        shape = (count, cells * samples[-1], 1) if axis == 0 else (count, 1, cells * samples[-1])
        position = b.reshape(b.clamp(position, 0, b.as_float(size - 1)), shape)
        taps = b.taps_at(position, size, "linear", "border")
        axes.append([b.Tap(cell, ops.MUL(w, b.reshape(weight, shape))) for cell, w in taps])
    is_mean = choice("mode", mode, "avg", "max") == "avg"
    combine, total = (ops.ADD, ops.SUM) if is_mean else (ops.MAXIMUM, ops.REDUCE_MAX)
    values = reduce(combine, b.weighted_cells(b.move_axis(x, 1, -1), axes))
    grouped = b.reshape(values, (count * bins[0], samples[0], bins[1], samples[1], x.shape[1]))
    return b.move_axis(b.reshape(total(grouped, (1, 3)), (count, *bins, x.shape[1])), -1, 1)


def _bin_samples(
    start: Array, step: Array, bins: int, ratio: int, mode: str
) -> tuple[Array, Array]:
    """Positions as [boxes, bins, samples], and their weights. Boxes may need fewer than others."""
    most: Dim | Array = ratio
    needed = constant(float(ratio))
    if ratio <= 0:
        needed = ops.CEIL(step)
        most = ops.REDUCE_MAX(b.concat([b.reshape(needed, [-1]), constant([1.0])], 0), [0])
    index, divisor = b.cast(b.positions(most), FLOAT32), ops.MAXIMUM(needed, 1)
    centres = ops.ADD(ops.MINIMUM(index, ops.SUB(divisor, 1)), 0.5)  # spare ones repeat the last
    firsts = ops.ADD(start, ops.MUL(b.expand_dims(b.cast(b.positions(bins), FLOAT32), 1), step))
    position = ops.ADD(firsts, ops.DIV(ops.MUL(centres, step), divisor))
    if mode == "max":
        return position, b.cast(ops.GREATER(needed, 0), FLOAT32)
    return position, ops.DIV(b.cast(ops.LESS(index, needed), FLOAT32), divisor)


@lowers("DeformConv")
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    sliding: Sliding,
    group: int = 1,
    offset_group: int = 1,
) -> Array:
    """Gathers what each tap of the filters sees, and mixes that by a 1 x 1 convolution."""
    windows = sliding.windows(x, w.shape[2:])
    (batch, channels, *sizes), places = x.shape, dims.fixed(offset.shape[2:])
    kernel = [window.size for window in windows]
    rows, cells, points = batch * offset_group, dims.product(kernel), dims.product(places)
    shifts = b.reshape(offset, (rows, cells, len(sizes), points))
    limits.require_makeable(len(sizes), *dims.fixed([cells, points]))
    within, at = (np.indices(shape).reshape(len(sizes), -1) for shape in (kernel, places))
    axes = [b.exactly(b.reshape(b.positions(rows), (rows, 1, 1)))]
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True)):
        base = np.add.outer(within[axis] * window.dilation, at[axis] * window.stride)
        position = ops.ADD(b.take(shifts, axis, 2), base - window.before)
        axes.append(b.taps_at(position, size, "linear", "zeros"))
    pictures = b.move_axis(b.reshape(x, (rows, channels // offset_group, *sizes)), 1, -1)
    seen = reduce(ops.ADD, b.weighted_cells(pictures, axes))
    seen = ops.MUL(seen, b.reshape(mask, (rows, cells, points, 1))) if mask else seen
    seen = b.reshape(seen, (batch, offset_group, *seen.shape[1:]))
    columns = b.reshape(b.transpose(seen, (0, 3, 1, 4, 2)), (batch, points, channels * cells))
    y = b.convolve(columns, b.reshape(w, (w.shape[0], 1, -1)), bias, [b.Window()], group)
    return b.move_axis(b.reshape(y, (batch, *places, w.shape[0])), -1, 1)


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
    selection: Selection,
) -> Array:
    """Rows of picture, class and box. With `pad_nms`, rows of -1 fill up to the most possible."""
    if center_point_box:
        centres, sizes = b.split(boxes, [2, 2], -1)
        halves = ops.MUL(sizes, 0.5)
        boxes = b.concat([ops.SUB(centres, halves), ops.ADD(centres, halves)], -1)
    most, overlap = most or constant(0, INT64), overlap or constant(0.0)
    table = b.surviving_boxes(boxes, scores, most, overlap, least_score)
    if (total := dims.product(table.shape)) == 0:
        return b.full((0, 3), 0, INT64)
    _, classes, width = (np.array(size, object) for size in table.shape)
    numbers = b.reshape(table, [total])
    is_kept = ops.GREATER_EQUAL(numbers, 0)
    if selection.pad_nms:
        places = ops.TOPK_V2.results(b.cast(is_kept, INT32), np.array(total, object))[1]
    else:
        places = b.cast(b.squeeze(b.nonzero(is_kept), 1), INT32)
    row, box = ops.FLOOR_DIV(places, width), ops.GATHER(numbers, places)
    found = b.stack([ops.FLOOR_DIV(row, classes), ops.FLOOR_MOD(row, classes), box], 1)
    if selection.pad_nms:
        found = ops.SELECT_V2(b.expand_dims(ops.LESS(box, 0), 1), -1, found)
    return b.cast(found, INT64)
