"""The one way in which outputs are compared, be it in tuning, verification or validation."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from schemas import ops
from schemas.diagnostics import InputError
from schemas.graph import Array, Values

HUGE = 1e30  # kernels clamp infinity to the largest float, so all beyond this count as equal
EXTREME_DB = 150.0  # stands for infinity, which JSON lacks
PIECE = 2**17  # entries that are compared at a time
Z_95, Z_99 = 1.96, 2.576  # in standard deviations
T_95 = (1.59, 2.556, 2.823, 2.372, Z_95)  # Student's t, in powers of 1 / degrees of freedom
Interval = tuple[float, float]
Outputs = Mapping[str, Values]
Pair = tuple[Outputs, Outputs]  # what a model gave for one sample, and what was expected
Metric = Callable[[Outputs, Outputs], float]  # of outputs stacked over samples; higher is better


def measure(metric: Metric, actual: Outputs, expected: Outputs) -> float:
    figure = metric(actual, expected)
    if np.ndim(figure) or np.asarray(figure).dtype.kind not in "biuf":
        raise InputError(f"`metric` returned {figure!r:.200}. Return one number.")
    return float(figure)


@dataclass(kw_only=True, eq=False)
class Difference:
    """How one output departs from what is expected. It is gathered a sample at a time."""

    # What to gather.
    peaks: list[tuple[float, float]] | None = None  # each sample's largest error and value
    measures_noise: bool = True
    axes: Collection[int] = ()  # along which the noise is kept for each index
    top1: list[bool] | None = None
    cosines: list[float] | None = None
    has_codes: bool = False  # bytes are near or far, and not just unequal

    entries: int = 0
    undefined: int = 0  # entries that are NaN in what is expected
    integers: int = 0
    flips: int = 0  # integers that differ
    other_shapes: list[tuple[list[int], list[int]]] = field(default_factory=list)  # not compared
    measured: int = 0  # entries in the signal and the noise
    signal: float = 0.0
    noise: float = 0.0
    energies: list[tuple[float, float]] = field(default_factory=list)  # those two, by sample
    by_axis: dict[int, Values] = field(default_factory=dict)  # a row of signal, and one of noise
    are_probabilities: bool = True

    @property
    def sqnr_db(self) -> float | None:
        """None if there is nothing to measure, as where both sides are all zero."""
        return decibels(self.signal, self.noise) if self.signal or self.noise else None

    @property
    def sqnr_interval(self) -> Interval | None:
        """At 95%, from how far the figure moves as each sample is left out (the jackknife)."""
        count, whole = len(self.energies), self.sqnr_db
        if whole is None or count < 3 or not (self.signal and self.noise):
            return None
        rests = np.maximum(np.sum(self.energies, 0) - self.energies, 0)
        deviation = float(np.std([decibels(*rest) for rest in rests])) * math.sqrt(count - 1)
        reach = deviation * float(np.polyval(T_95, 1 / (count - 1)))
        return max(whole - reach, -EXTREME_DB), min(whole + reach, EXTREME_DB)

    def add(self, actual: Values, expected: Values) -> None:
        if actual.shape != expected.shape:
            self.other_shapes.append((list(actual.shape), list(expected.shape)))
            return
        self.entries += expected.size
        are_codes = self.has_codes and expected.dtype in (np.int8, np.uint8)
        if expected.dtype.kind != "f" and not are_codes:
            self.integers += expected.size
            self.flips += int(np.count_nonzero(actual != expected))
        elif expected.size:
            self._add_reals(np.asarray(actual), np.asarray(expected))

    def _add_reals(self, actual: Values, expected: Values) -> None:
        peaks, energies = np.zeros(2), np.zeros(2)
        by_axis = {axis: np.zeros((2, expected.shape[axis])) for axis in self.axes}
        for piece in pieces(expected.shape, whole_rows=self.cosines is not None):
            signal, error = self._signal_and_error(actual[piece], expected[piece])
            if self.peaks is not None:
                peaks = np.maximum(peaks, [np.abs(error).max(), np.abs(signal).max()])
            if not self.measures_noise:
                continue
            error[np.isnan(error)] = HUGE
            squares = [np.square(values, order="C") for values in (signal, error)]
            energies += [each.sum() for each in squares]
            for axis, sums in by_axis.items():
                others = tuple(other for other in range(signal.ndim) if other != axis)
                sums[:, piece[axis]] += [each.sum(others) for each in squares]
            self.are_probabilities &= bool(signal.min() >= 0 and signal.max() <= 1 + 1e-5)
            if self.cosines is not None:
                self.cosines += _cosines(signal + error, signal).tolist()
        if self.peaks is not None:
            self.peaks.append((float(peaks[0]), float(peaks[1])))
        if not self.measures_noise:
            return
        self._add_energies(float(energies[0]), float(energies[1]), by_axis)
        self.measured += expected.size
        if self.top1 is not None:
            self.top1 += (top_classes(_clamped(actual)) == top_classes(_clamped(expected))).tolist()

    def _signal_and_error(self, actual: Values, expected: Values) -> tuple[Values, Values]:
        actual, expected = _clamped(actual), _clamped(expected)
        undefined = np.isnan(expected)  # runtimes differ in how they pass NaN on
        self.undefined += int(np.count_nonzero(undefined))
        error = np.where(undefined, 0.0, actual - expected)
        return np.where(np.abs(expected) < HUGE, expected, 0.0), error

    def _add_energies(self, signal: float, noise: float, by_axis: Mapping[int, Values]) -> None:
        for axis, sums in by_axis.items():
            before = self.by_axis.pop(axis, None)
            if not self.energies:
                self.by_axis[axis] = sums
            elif before is not None and before.shape == sums.shape:
                self.by_axis[axis] = before + sums
        self.energies.append((signal, noise))
        self.signal += signal
        self.noise += noise


def pieces(shape: Sequence[int], whole_rows: bool = False) -> Iterator[tuple[slice, ...]]:
    """Cuts an array along its longest axis, as float64 copies of a large one would fill memory."""
    whole = [slice(None)] * len(shape)
    axis = max(range(len(shape) - whole_rows), key=shape.__getitem__, default=None)
    if axis is None or math.prod(shape) <= PIECE:
        yield tuple(whole)
        return
    step = max(PIECE * shape[axis] // math.prod(shape), 1)
    for start in range(0, shape[axis], step):
        yield (*whole[:axis], slice(start, start + step), *whole[axis + 1 :])


def compare(
    pairs: Iterable[Pair], differences: Mapping[str, Difference], metric: Metric | None = None
) -> float | None:
    """Fills in each output's difference, and returns the metric. Only that holds all samples."""
    held = []
    for actual, expected in pairs:
        for name, difference in differences.items():
            difference.add(actual[name], expected[name])
        if metric:
            held.append((actual, expected))
        del actual, expected  # before the next are made
    return measure(metric, *map(_stacked, zip(*held, strict=True))) if metric and held else None


def decibels(signal: float, noise: float) -> float:
    if not (signal and noise):
        return -EXTREME_DB if noise else EXTREME_DB
    return min(max(10 * (math.log10(signal) - math.log10(noise)), -EXTREME_DB), EXTREME_DB)


def share_interval(hits: float, total: int, z: float = Z_95) -> Interval:
    """Wilson's, which unlike the usual one holds for few samples and for shares near 1."""
    centre = hits + z**2 / 2
    reach = z * math.sqrt(hits * (total - hits) / total + z**2 / 4)
    low, high = (centre - reach) / (total + z**2), (centre + reach) / (total + z**2)
    return low if hits else 0.0, high if hits < total else 1.0


def is_row(array: Array) -> bool:
    """Whether it is shaped as class scores are, with one row for each item."""
    return sum(dim != 1 for dim in array.shape[1:]) == 1


def seams_of(array: Array) -> dict[int, list[int]]:
    """By axis, the indices at which tensors were joined into it."""
    axes = list(range(array.rank))
    while (op := array.made_by(ops.TRANSPOSE)) and (order := op.inputs[1].data) is not None:
        array, axes = op.inputs[0], [int(order[axis]) for axis in axes]
    if not (op := array.made_by(ops.CONCATENATION)):
        return {}
    axis = op.options["axis"] % array.rank
    lengths = [size for part in op.inputs if isinstance(size := part.shape[axis], int)]
    if len(lengths) < len(op.inputs):
        return {}
    return {axes.index(axis): list(itertools.accumulate(lengths[:-1]))}


def _stacked(samples: Sequence[Outputs]) -> Outputs:
    for name in samples[0]:
        if len({sample[name].shape for sample in samples}) > 1:
            raise InputError(
                f"`metric` takes outputs stacked over the samples, but the shape of {name!r} "
                "varies. Give samples of one size, and end the model before any selection."
            )
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def _clamped(values: Values) -> Values:
    return np.asarray(np.clip(values.astype(np.float64), -HUGE, HUGE))


def top_classes(scores: Values) -> Values:
    return np.asarray(scores.reshape(len(scores), -1).argmax(1))


def _cosines(actual: Values, expected: Values) -> Values:
    """Along the last axis, for the vectors that have a direction in the source."""
    ours, theirs = (np.linalg.norm(values, axis=-1) for values in (actual, expected))
    cosines = (actual * expected).sum(-1) / np.maximum(ours * theirs, 1 / HUGE)
    return np.asarray(cosines[theirs > 0])
