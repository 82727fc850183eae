"""Scales each channel up toward its tensor's range, and takes that out of the next weights."""

from dataclasses import dataclass, replace

import numpy as np

from graph_transforms.fuse.affine import AffineOp
from graph_transforms.modes import INTEGER_MODES, Scheme
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.channels import PINNED, Channels
from graph_transforms.quantize.tune.extremes import Extremes, ranges_of
from graph_transforms.quantize.tune.gates import (
    EVERYTHING,
    SelfGate,
    ramp_of,
    self_gate,
    useful_ranges,
)
from graph_transforms.rewrite import substitute
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Graph, Values, constant, scalar
from schemas.ops.spec import ACTIVATION_BOUNDS

MOST_HEADROOM = 2.0**10
# Depthwise weights lose nothing. Stopping short of 1 leaves room for values that no sample had.
DEPTHWISE_STRENGTH = 0.9
UNGATED_SHARE = 0.4  # of the values that pass a SiLU; on all, the extra MULs cost a quarter
FREE_VALUES = 2**14
SHORT_ROW = 64  # XNNPACK is slow to broadcast a shorter constant
LEAST_UNDOING = 4  # in 255ths, the steps in which a MUL's constant can undo a scale exactly


@dataclass(frozen=True)
class Recipe:
    strength: float  # from 0, which evens out the next weights, to 1, which evens out the channels
    through_sigmoid: bool = False  # that takes an extra op


def equalized(
    plain: Candidate, extremes: Extremes, scheme: Scheme, recipe: Recipe
) -> Candidate | None:
    """`extremes` are by channel. The ranges leave out what the readers cannot tell apart."""
    twin = plain.copy("channel equalization")
    graph, useful = twin.graph, useful_ranges(twin.graph)
    pairs = zip(plain.graph.arrays(), graph.arrays(), strict=True)
    ends = {new: extremes[old] for old, new in pairs if old in extremes}
    ends |= {array: ends[array].clip(*useful[array]) for array in useful.keys() & ends.keys()}
    worthwhile = _most_uneven_gates(ends) if recipe.through_sigmoid else set()
    channels = Channels(
        graph,
        lambda op: scheme.mode_of(op) in INTEGER_MODES,
        lambda gated: gated.gate.spec is not ops.LOGISTIC or gated in worthwhile,
    )
    is_through_sigmoid = any(g.gate.spec is ops.LOGISTIC for g in channels.gates.values())
    if not channels.variables or recipe.through_sigmoid > is_through_sigmoid:
        return None
    if not all(np.isfinite(ends[array]).all() for array in channels.variables):
        return None
    chosen = _scales(channels, ends, recipe.strength)
    scales = {array: chosen[variables] for array, variables in channels.variables.items()}
    graph.set_inputs({layer.op: _rescaled_operands(layer, scales) for layer in channels.layers})
    scaled = {array: ends[array] * scale for array, scale in scales.items()}
    for x, gated in channels.gates.items():
        if x in scales:
            _unscale_gate(graph, x, gated, scales[x], ends, scaled)
    return replace(twin, ranges=twin.ranges | ranges_of(scaled))


def _most_uneven_gates(ends: Extremes) -> set[SelfGate]:
    """SiLU bends over a fixed width, so the gain is the noise that is saved, in absolute terms."""

    def saving(x: Array) -> float:
        return float(np.ptp(ends[x]) ** 2 * np.mean(1 - _headroom(ends[x]) ** -2.0))

    gates = {x: g for x in ends if (g := self_gate(x)) and g.gate.spec is ops.LOGISTIC}
    total = sum(dims.nominal_size(x.shape) for x in gates)
    budget, chosen = max(UNGATED_SHARE * total, FREE_VALUES), set()
    for x in sorted(gates, key=saving, reverse=True):
        if (size := dims.nominal_size(x.shape)) <= budget:
            budget -= size
            chosen.add(gates[x])
    return chosen


def _scales(channels: Channels, ends: Extremes, strength: float) -> Values:
    headroom, is_live = np.full(channels.count, MOST_HEADROOM), np.zeros(channels.count, bool)
    for array, variables in channels.variables.items():
        np.minimum.at(headroom, variables, _headroom(ends[array]))
        is_live[variables] |= ends[array].any(0)
    headroom[~is_live] = 1
    columns = np.zeros(channels.count)  # how large the dense weights are that read each channel
    for layer in channels.layers:
        if layer.x in channels.variables and layer.op.spec is not ops.DEPTHWISE_CONV_2D:
            np.maximum.at(columns, channels.variables[layer.x], _column_sizes(layer))
    balanced = headroom**strength * np.maximum(columns, 1 / MOST_HEADROOM) ** (1 - strength)
    wanted = np.where(columns > 0, balanced, headroom**DEPTHWISE_STRENGTH)
    scales, least = np.ones(channels.count), np.full(channels.count, 1 / MOST_HEADROOM)
    most = headroom.copy()
    for layer in channels.layers:
        own = channels.variables.get(layer.op.output, np.zeros(0, int))
        own = own[is_live[own] & (own != PINNED)]
        if own.size:
            scales[own] = wanted[own] / (wanted[own] / headroom[own]).max()
        if layer.op.activation not in (None, "RELU") and layer.op.output in channels.variables:
            # A bounded activation commutes with a scale only while no value meets a bound.
            variables = channels.variables[layer.op.output]
            peaks = np.maximum(np.abs(ends[layer.op.output]).max(0), 1e-30)
            np.minimum.at(most, variables, ACTIVATION_BOUNDS[layer.op.activation][1] / peaks)
            least[variables] = 1
    scales = np.maximum(np.minimum(scales, most), least)
    for x, gated in channels.gates.items():
        if x in channels.variables and not _fits_depthwise(x, gated):
            variables = channels.variables[x]
            scales[variables] = 255 / np.ceil(255 / scales[variables]).clip(LEAST_UNDOING, 255)
    scales[PINNED] = 1
    return np.asarray(scales)


def _headroom(ends: Values) -> Values:
    """How far each channel can grow within a range that is close to the tensor's own.

    Letting the shorter side of the range grow often frees many channels at little cost.
    """
    reach = np.maximum(ends * [[-1], [1]], 1e-30)
    sides = reach.max(1)
    options = [np.minimum(sides * gain, sides.max()) for gain in (1, 1.5, 2.5, 4, 8, 1e9)]
    rooms = [(box[:, None] / reach).min(0).clip(1, MOST_HEADROOM) for box in options]
    pairs = zip(options, rooms, strict=True)
    noises = [box.sum() ** 2 * np.mean(room**-2.0) for box, room in pairs]
    return np.asarray(rooms[int(np.argmin(noises))])


def _column_sizes(layer: AffineOp) -> Values:
    """For each input channel, relative to the largest, with every output counting alike."""
    weights, width = layer.weights, layer.weights.shape[-1]
    rows = weights.reshape(len(weights), -1)
    rows = rows / np.maximum(np.abs(rows).max(1, keepdims=True), 1e-30)
    (groups,) = dims.fixed([layer.x.shape[-1] // width])
    sizes = np.sqrt(np.square(rows).reshape(groups, -1, width).mean(1)).ravel()
    return np.asarray(sizes / max(sizes.max(), 1e-30))


def _rescaled_operands(layer: AffineOp, scales: dict[Array, Values]) -> list[Array]:
    op, weights = layer.op, layer.weights
    operands = list(op.inputs)
    if layer.x in scales:
        weights = weights * layer.along_inputs((1 / scales[layer.x]).astype(FLOAT32))
    if op.output in scales:
        weights = weights * layer.along_outputs(scales[op.output].astype(FLOAT32))
        if len(op.inputs) == len(op.spec.operands):
            operands[-1] = constant(layer.bias * scales[op.output], FLOAT32)
    operands[1] = constant(weights, FLOAT32, op.inputs[1].name)
    return operands


def _fits_depthwise(x: Array, gated: SelfGate) -> bool:
    return x.rank == 4 and gated.gate.spec is ops.ADD


def _unscale_gate(
    graph: Graph, x: Array, gated: SelfGate, scale: Values, ends: Extremes, scaled: Extremes
) -> None:
    gate, undo = gated.gate, (1 / scale).astype(FLOAT32)
    if _fits_depthwise(x, gated):  # in the place of the ADD, so at no extra op
        bias = np.full(len(undo), scalar(gate.inputs[1]), FLOAT32)
        result = ops.DEPTHWISE_CONV_2D(
            x, undo.reshape(1, 1, 1, -1), bias, fused_activation_function=gate.activation
        )
    else:
        rows = x.shape[-2] if len(undo) < SHORT_ROW and isinstance(x.shape[-2], int) else 1
        plain = ops.MUL(x, np.tile(undo, (rows, 1)))
        result = gate.spec(plain, *gate.inputs[1:], **gate.options)
        scaled[plain] = ends[x].clip(*(ramp_of(gate) or EVERYTHING))
    scaled[result] = ends[gate.output]
    substitute(graph, gate, [result])
