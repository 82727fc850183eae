"""Narrows ranges to where finer steps gain more than clipping the rare extremes loses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graph_transforms.quantize.plan import real_operands
from graph_transforms.quantize.weights import is_layer
from graph_transforms.tune.candidate import Candidate
from graph_transforms.tune.gates import SIGMOID_REACH, useful_ranges
from graph_transforms.tune.probe import Probe
from schemas import ops
from schemas.graph import Array, Graph, Values
from schemas.quantization import MinMax

BINS, MOST_SAMPLES, STEPS = 1024, 48, 255
SHARES = np.geomspace(1, 1 / 16, 49)  # of each end of a range
# Against rounding errors. Samples understate the tails, and a clipped value often matters more.
CLIPPING_WEIGHTS = (2, 8, 40)
MOVES = (ops.RESHAPE, ops.TRANSPOSE, ops.PAD, ops.SPLIT, ops.SLICE, ops.CONCATENATION)
MOVES += (ops.RESIZE_NEAREST_NEIGHBOR,)


def saturated(candidate: Candidate) -> Candidate:
    """Needs no samples: leaves out only what the readers cannot tell apart."""
    ranges, heads = dict(candidate.ranges), _heads(candidate.graph)
    for array, useful in useful_ranges(candidate.graph).items():
        if array in ranges:
            low, high = np.clip(ranges[array], *useful).tolist()
            # A detector's confident scores may be in no sample, and they are what counts.
            is_score = array in heads and useful.max == SIGMOID_REACH
            ranges[array] = MinMax(low, useful.max if is_score else high)
    return replace(candidate, ranges=ranges)


def clipped(candidate: Candidate, probe: Probe) -> Iterator[Candidate]:
    """Versions that clip more and less."""
    graph, ranges, heads = candidate.graph, dict(candidate.ranges), _heads(candidate.graph)
    arrays = [
        array
        for array, ends in ranges.items()
        if array.producer in graph.live and not array.made_by(*MOVES, ops.LOGISTIC, ops.DEQUANTIZE)
        if array not in heads and not array.minmax and 0 < ends.span < 1e30
    ]
    counts = np.zeros((len(arrays), BINS))
    for values in probe.observe(graph, arrays, MOST_SAMPLES):
        for row, array, x in zip(counts, arrays, values, strict=True):
            row += _histogram(x, ranges[array])
    for weight in CLIPPING_WEIGHTS:
        pairs = zip(arrays, counts, strict=True)
        narrowed = ranges | {a: _best_range(row, ranges[a], weight) for a, row in pairs}
        _follow_moves(graph, narrowed)
        yield replace(candidate, ranges=narrowed, steps=(*candidate.steps, "clipped ranges"))


def _follow_moves(graph: Graph, ranges: dict[Array, MinMax]) -> None:
    for op in graph.operators():
        given = [ranges.get(array) for array in real_operands(op).values()]
        if op.spec in MOVES and given and all(given):
            ends = MinMax.of(np.array(given))
            moved = (y for y in op.outputs if y in ranges)
            ranges |= {y: MinMax(*np.clip(ranges[y], *ends).tolist()) for y in moved}


def _heads(graph: Graph) -> set[Array]:
    """What reaches an output through no further layer."""
    heads = set(graph.outputs)
    for op in reversed(graph.operators()):
        if not is_layer(op) and not heads.isdisjoint(op.outputs):
            heads.update(op.inputs)
    return heads


def _histogram(x: Values, ends: MinMax) -> Values:
    """Values below the range are left out: no reader tells them apart."""
    places = (x.ravel() - np.float32(ends.min)) * np.float32(BINS / max(ends.max - ends.min, 1e-30))
    bins = places.clip(-1, BINS - 1, out=places).astype(np.int16) + 1
    return np.bincount(bins, minlength=BINS + 1)[1:]


def _best_range(counts: Values, ends: MinMax, weight: float) -> MinMax:
    centres = ends.min + (np.arange(BINS) + 0.5) * (ends.max - ends.min) / BINS
    lows, highs = min(ends.min, 0) * SHARES, max(ends.max, 0) * SHARES
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    rounded = counts.sum() - counts[0] * (ends.min == 0)  # a ReLU's zeros are exact
    rounding = rounded * np.square((highs - lows[:, None]) / STEPS) / 12
    errors = rounding + weight * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return MinMax(float(lows[low]), float(highs[high]))
