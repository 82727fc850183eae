"""Gives each channel the scale at which rounding costs least, and takes it out of the weights."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graph_transforms.fuse.affine import AffineOp
from graph_transforms.modes import Scheme
from graph_transforms.quantize.tune import costs
from graph_transforms.quantize.tune.candidate import Candidate, Profile
from graph_transforms.quantize.tune.channels import Channels
from graph_transforms.quantize.tune.extremes import ranges_of
from graph_transforms.quantize.tune.noise import noise_terms
from graph_transforms.quantize.tune.points import Opened, Point, closed
from graph_transforms.quantize.tune.scales import best_scales, noise_by_owner
from schemas.graph import FLOAT32, Array, Operator, Values, constant, data_of
from schemas.ops.spec import ACTIVATION_BOUNDS

MOST_SCALE, MOST_FACTOR = 2.0**10, 2.0**4.5  # a MUL's constant has a single grid
HEADROOM = 1.5  # below the bound of an activation such as RELU6
LEAST_SENSITIVITY = 0.03  # of a channel, against the median one


class _Solution(NamedTuple):
    channels: Channels
    scales: dict[Array, Values]
    noise: dict[Array | Operator, float]


def equalized(measured: Candidate, opened: Opened, scheme: Scheme) -> Iterator[Candidate]:
    """Without int16, and then with the islands that are predicted to earn it, if any do."""
    measured = replace(measured, profiles={x: _doubted(p) for x, p in measured.profiles.items()})
    every = {op for island in opened.islands for op in island}
    widest = replace(measured, wide=frozenset(every))
    full = _solve(widest, scheme, opened.points)
    bare = _solve(widest, scheme, opened.points, shut=opened.points)
    narrow = _solve(measured, scheme, opened.points, shut=opened.points) if every else bare
    noise = sum(full.noise.values())
    time = sum(costs.time_of(op, scheme.mode_of(op)) for op in measured.graph.operators())

    def pays(without: _Solution, owners: Collection[Array | Operator], added_time: float) -> bool:
        gain = sum(without.noise.get(x, 0) - full.noise.get(x, 0) for x in owners)
        return gain * time > noise * added_time

    def point_pays(point: Point) -> bool:
        mode = widest.own(scheme).mode_of(point.absorber)
        own = {op.output for op in point.operators}
        freed = full.channels.sharing([point.operators[0].inputs[0], point.result])
        return pays(bare, freed | own, sum(costs.time_of(op, mode) for op in point.operators))

    def island_pays(island: set[Operator]) -> bool:
        added = sum(costs.time_of(op, "int16x8") - costs.time_of(op, "int8") for op in island)
        return pays(narrow, {x for op in island for x in op.inputs + op.outputs}, added)

    kept = [point for point in opened.points if point_pays(point)]
    wide = frozenset(op for island in opened.islands if island_pays(island) for op in island)
    for chosen in dict.fromkeys([frozenset[Operator](), wide]):
        dropped = every - chosen
        shut = [p for p in opened.points if p not in kept or p.absorber in dropped]
        candidate = replace(measured, wide=chosen)
        solution = _solve(candidate, scheme, opened.points, shut)
        if solution.scales or chosen:
            yield _rescaled(candidate, solution, shut)


def _doubted(profile: Profile) -> Profile:
    """The samples may have missed what a quiet channel does."""
    gains = profile.nonzero_sensitivity
    return profile._replace(nonzero_sensitivity=gains + LEAST_SENSITIVITY * np.median(gains))


def _solve(
    candidate: Candidate, scheme: Scheme, points: Collection[Point], shut: Collection[Point] = ()
) -> _Solution:
    """A point that is shut pins its channels, and rounds nothing but what it stands for."""
    absorbers = {point.absorber for point in points} - {point.absorber for point in shut}
    fixed = (candidate.wide | {point.absorber for point in shut}) - absorbers
    channels = Channels(candidate.graph, candidate.profiles, fixed, absorbers)
    absent: set[Array | Operator] = set()
    for point in (each for each in shut if each.absorber not in candidate.wide):
        absent.update(point.operators, (op.output for op in point.operators))
        absent -= {point.result} if point.replaced else set()
    terms = [term for term in noise_terms(candidate, scheme) if term.owner not in absent]
    scales = best_scales(channels, terms, _bounds(channels, candidate.profiles))
    return _Solution(channels, scales, noise_by_owner(terms, scales))


def _bounds(channels: Channels, profiles: Mapping[Array, Profile]) -> Values:
    low, high = np.repeat([[1 / MOST_SCALE], [MOST_SCALE]], channels.count, 1)
    for x in (x for op in channels.factors for x in (op.inputs[0], op.output)):
        if (variables := channels.variables.get(x)) is not None:
            np.maximum.at(low, variables, 1 / MOST_FACTOR)
            np.minimum.at(high, variables, MOST_FACTOR)
    for layer in channels.layers:
        y, activation = layer.op.output, layer.op.activation
        if activation and activation != "RELU" and y in channels.variables:
            # A bounded activation commutes with a scale only while no value meets a bound.
            peaks = HEADROOM * np.abs(np.vstack(profiles[y][:2])).max(0) + 1e-30
            np.minimum.at(high, channels.variables[y], ACTIVATION_BOUNDS[activation][1] / peaks)
            low[channels.variables[y]] = 1
    return np.asarray(np.stack([low, np.maximum(low, high)]))


def _rescaled(candidate: Candidate, solution: _Solution, shut: Collection[Point]) -> Candidate:
    channels, scales, _ = solution
    operands = {layer.op: _rescaled_operands(layer, scales) for layer in channels.layers}
    for op in channels.factors:
        x, factor = op.inputs
        ratio = scales.get(op.output, 1) / scales.get(x, 1)
        operands[op] = [x, constant(data_of(factor) * ratio, FLOAT32)]
    profiles = {x: candidate.profiles[x].scaled(scales[x]) for x in scales}
    candidate = replace(
        candidate,
        ranges=candidate.ranges | ranges_of({x: each.ends for x, each in profiles.items()}),
        profiles=candidate.profiles | profiles,
        steps=("channel equalization",) * bool(scales)
        + ("int16 around norms",) * bool(candidate.wide),
    )
    return closed(candidate, shut, operands)


def _rescaled_operands(layer: AffineOp, scales: Mapping[Array, Values]) -> list[Array]:
    op, weights = layer.op, layer.weights
    operands = list(op.inputs)
    if layer.x in scales:
        weights = weights * layer.along_inputs((1 / scales[layer.x]).astype(FLOAT32))
    if op.output in scales:
        weights = weights * layer.along_outputs(scales[op.output].astype(FLOAT32))
        if len(op.inputs) == len(op.spec.operands):
            operands[-1] = constant(layer.bias * scales[op.output], FLOAT32)
    if weights is not layer.weights:
        operands[1] = constant(weights, FLOAT32, op.inputs[1].name)
    return operands
