"""Predicts the noise that each rounding puts into the outputs, and how channel scales change it.

The noise of an activation or of a layer's weights is the square of a step, which the channel
with the longest reach sets, times the sum of all channels' sensitivities.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graph_transforms.fuse.affine import LAYERS, AffineOp
from graph_transforms.modes import Scheme
from graph_transforms.quantize.plan.precision import plan_precision, real_operands
from graph_transforms.quantize.plan.widths import BITS, CODES
from graph_transforms.quantize.tune.candidate import Candidate, Profile
from schemas import ops
from schemas.graph import Array, DType, Operator, Values

SHARPNESS = 16  # of the smooth maximum
MOST_ROWS = 96  # of a layer's weights; they stand for the rest
WEIGHT_SHARE = 0.5  # of the weights' noise that rounding them against their inputs leaves
STEPS = {1: 255, 2: 2**14}  # across an activation's range, by its bytes
WEIGHT_STEPS = {
    **{mode: CODES[bits][1] for mode, bits in BITS.items()},
    "uint8": 127,
    "float16": 2**12,
}


class NoiseTerm(NamedTuple):
    """With s for the scales: (sum of rows' max(reach * s) ** power) ** (2 / power), times the
    sum of sensitivity / s ** 2."""

    owner: Array | Operator
    reach: Values  # rows, channels
    sensitivity: Values
    power: int
    up: Array | None  # s is the scale of this array's channels,
    down: Array | None = None  # divided by this one's

    @property
    def noise(self) -> float:
        step = np.sum(self.reach.max(1, initial=0) ** self.power) ** (1 / self.power)
        return float(step**2 * self.sensitivity.sum())


def rounding_type(x: Array, integer: Mapping[Operator, DType]) -> DType | None:
    """The narrowest type in which the array is written or read, unless it was so before a move."""
    types = [integer[op] for op in (x.producer, *x.consumers) if op and op in integer]
    narrowest = min(types, key=lambda dtype: dtype.itemsize, default=None)
    op = x.producer
    is_move = op and op.spec.result.kind == "same" and len(real_operands(op)) == 1
    return None if op and is_move and integer.get(op) == narrowest else narrowest


def activation_term(x: Array, profile: Profile, dtype: DType) -> NoiseTerm:
    reach = np.maximum(profile.likely_ends * [[-1], [1]], 0) / STEPS[dtype.itemsize]
    return NoiseTerm(x, reach, profile.nonzero_sensitivity / 12, 1, x)


def weight_terms(
    layer: AffineOp, profiles: Mapping[Array, Profile], steps: int, is_per_tensor: bool
) -> Iterator[NoiseTerm]:
    """`steps` are those from zero to the largest weight."""
    op, x, y = layer.op, layer.x, layer.op.output
    if x not in profiles or y not in profiles or not layer.weights.size:
        return
    axis = op.spec.operand(1).channel_axis
    weights = np.moveaxis(np.abs(layer.weights), axis or 0, 0) / steps
    gains, variance = profiles[y].sensitivity * WEIGHT_SHARE / 12, profiles[x].variance
    width = 1 if op.spec is ops.DEPTHWISE_CONV_2D else weights.shape[-1]
    peaks = weights.reshape(len(weights), -1, width).max(1).astype(float)  # out, in
    taps = weights[0].size // width
    if len(gains) != len(peaks) or len(variance) % width or len(peaks) % (len(variance) // width):
        return
    groups = len(variance) // width
    powers = taps * variance.reshape(groups, width).sum(1).repeat(len(peaks) // groups)
    if width == 1 and groups == len(peaks) and is_per_tensor:
        yield NoiseTerm(op, peaks.T, gains * powers, 2, y, x)
    elif is_per_tensor:  # each side as if the other stood still
        yield NoiseTerm(op, peaks.max(1)[None], gains * powers / 2, 2, y)
        columns = peaks.reshape(groups, -1, width).max(1).reshape(1, -1)
        yield NoiseTerm(op, columns, taps * variance * gains.sum() / groups / 2, 2, None, x)
    elif groups > 1:  # a scale for each filter takes up any change
        noise = np.sum(gains * powers * peaks.max(1) ** 2, keepdims=True)
        yield NoiseTerm(op, np.ones((1, 1)), noise, 2, None)
    else:
        rows = peaks * np.sqrt(gains)[:, None]
        kept = rows[np.argsort(-rows.max(1))[:: -(-len(rows) // MOST_ROWS)]]
        whole, part = (np.sum(each.max(1) ** 2) for each in (rows, kept))
        yield NoiseTerm(op, kept, taps * variance * whole / (part or 1), 2, None, x)


def noise_terms(candidate: Candidate, scheme: Scheme) -> Iterator[NoiseTerm]:
    """Of every activation and every layer that the scheme rounds."""
    scheme, profiles = candidate.own(scheme), candidate.profiles
    integer = plan_precision(candidate.graph, candidate.ranges, scheme).integer
    for x in candidate.graph.arrays():
        if x in profiles and (dtype := rounding_type(x, integer)):
            yield activation_term(x, profiles[x], dtype)
    for op in candidate.graph.operators():
        layer, mode = AffineOp.of(op) if op.spec in LAYERS else None, scheme.mode_of(op)
        if layer and mode in WEIGHT_STEPS:
            is_per_tensor = mode == "uint8" or op.spec in scheme.per_tensor
            yield from weight_terms(layer, profiles, WEIGHT_STEPS[mode], is_per_tensor)
