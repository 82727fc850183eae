"""Narrows ranges to where finer steps gain more than clipping the rare extremes loses."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from graph_transforms.context import Calibrator
from graph_transforms.quantize.plan.precision import real_operands
from graph_transforms.quantize.plan.weights import is_layer
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.gates import EVERYTHING, SIGMOID_REACH, useful_ranges
from graph_transforms.quantize.tune.heads import heads_of
from schemas import ops
from schemas.graph import Array, Graph, Values
from schemas.ops.spec import Move, moving
from schemas.quantization import MinMax

BINS, MOST_SAMPLES, STEPS = 1024, 48, 255
SHARES = np.geomspace(1, 1 / 16, 49)  # of each end of a range
# Against rounding errors. Samples understate the tails, and a clipped value often matters more.
CLIPPING_WEIGHTS = (2, 8, 40)
HIGH_CREST, STEP = 24, "clipped ranges"
MOVES = moving(Move.REARRANGES, Move.COPIES, Move.PADS)


def saturated(candidate: Candidate) -> Candidate:
    """Needs no samples: leaves out only what the readers cannot tell apart."""
    ranges, heads = dict(candidate.ranges), heads_of(candidate.graph, 0)
    for array, useful in useful_ranges(candidate.graph).items():
        if array in ranges:
            low, high = np.clip(ranges[array], *useful).tolist()
            # A detector's confident scores may be in no sample, and they are what counts.
            is_score = array in heads and useful.max == SIGMOID_REACH
            ranges[array] = MinMax(low, useful.max if is_score else high)
    return replace(candidate, ranges=ranges)


def histograms(candidate: Candidate, probe: Calibrator) -> dict[Array, Values]:
    """Over the present range of each array that may be clipped."""
    graph, ranges, heads = candidate.graph, candidate.ranges, heads_of(candidate.graph)
    counts = {
        array: np.zeros(BINS)
        for array, ends in ranges.items()
        if array.producer in graph.live and not array.made_by(*MOVES, ops.LOGISTIC, ops.DEQUANTIZE)
        if array not in heads and not array.minmax and 0 < ends.span < 1e30
    }
    for values in probe.observe(graph, list(counts), MOST_SAMPLES):
        for array, x in zip(counts, values, strict=True):
            counts[array] += _histogram(x, ranges[array])
    return counts


def clipped(candidate: Candidate, counts: Mapping[Array, Values]) -> Iterator[Candidate]:
    """Versions that clip more and less, each to the least squared error of every array."""
    for weight in CLIPPING_WEIGHTS:
        best = {a: _best_range(row, candidate.ranges[a], weight) for a, row in counts.items()}
        yield _narrowed(candidate, best)


def coarsest(candidate: Candidate, counts: Mapping[Array, Values]) -> list[list[Array]]:
    """Layers' results with what is gated from them, those with the coarsest steps first.

    Squared error defends outliers that the outputs may not care about, which only a trial shows.
    """
    useful, found = useful_ranges(candidate.graph), []
    for start in counts:
        if start.producer and is_layer(start.producer):
            group = [start]
            for array in group:
                products = (op.output for op in array.consumers if op.spec is ops.MUL)
                unbounded = (y for y in products if useful.get(y, EVERYTHING).max == math.inf)
                group += [y for y in unbounded if y in counts and y not in group]
            found.append((max(_crest(counts[a], candidate.ranges[a]) for a in group), group))
    peaky = [group for crest, group in sorted(found, key=lambda row: -row[0]) if crest > HIGH_CREST]
    # Normalized layers have alike values, so a wide range is as suspect as a peaky one.
    wide = sorted(peaky, key=lambda group: -candidate.ranges[group[0]].span)
    in_turns = (group for pair in zip(wide, peaky, strict=True) for group in pair)
    return list({group[0]: group for group in in_turns}.values())


def halved(candidate: Candidate, arrays: list[Array]) -> Candidate:
    """The longer side of each range is cut in half."""
    reach = {array: max(map(abs, candidate.ranges[array])) / 2 for array in arrays}
    cut = {a: MinMax(*np.clip(candidate.ranges[a], -end, end).tolist()) for a, end in reach.items()}
    return _narrowed(candidate, cut)


def _narrowed(candidate: Candidate, changes: dict[Array, MinMax]) -> Candidate:
    ranges = candidate.ranges | changes
    _follow_moves(candidate.graph, ranges)
    return replace(candidate, ranges=ranges, steps=(*dict.fromkeys([*candidate.steps, STEP]),))


def _crest(counts: Values, ends: MinMax) -> float:
    """The range over the mean distance from the median, which outliers hardly change."""
    centres = _centres(ends)
    median = centres[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    return float(ends.span * counts.sum() / max(np.abs(centres - median) @ counts, 1e-30))


def _centres(ends: MinMax) -> Values:
    return ends.min + (np.arange(BINS) + 0.5) * (ends.max - ends.min) / BINS


def _follow_moves(graph: Graph, ranges: dict[Array, MinMax]) -> None:
    for op in graph.operators():
        given = [ranges.get(array) for array in real_operands(op).values()]
        if op.spec in MOVES and given and all(given):
            ends = MinMax.of(np.array(given))
            moved = (y for y in op.outputs if y in ranges)
            ranges |= {y: MinMax(*np.clip(ranges[y], *ends).tolist()) for y in moved}


def _histogram(x: Values, ends: MinMax) -> Values:
    """Values below the range are left out: no reader tells them apart."""
    places = (x.ravel() - np.float32(ends.min)) * np.float32(BINS / max(ends.max - ends.min, 1e-30))
    bins = places.clip(-1, BINS - 1, out=places).astype(np.int16) + 1
    return np.bincount(bins, minlength=BINS + 1)[1:]


def _best_range(counts: Values, ends: MinMax, weight: float) -> MinMax:
    centres = _centres(ends)
    lows, highs = min(ends.min, 0) * SHARES, max(ends.max, 0) * SHARES
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    rounded = counts.sum() - counts[0] * (ends.min == 0)  # a ReLU's zeros are exact
    rounding = rounded * np.square((highs - lows[:, None]) / STEPS) / 12
    errors = rounding + weight * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return MinMax(float(lows[low]), float(highs[high]))
