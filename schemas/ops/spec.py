"""What a row of the op table holds. Calling a row builds the op: `MUL(x, LOGISTIC(x))`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

import numpy as np

from schemas import dims, limits
from schemas.diagnostics import InvalidOperands
from schemas.graph import INT32, Array, DType, Effect, Operator, Values, constant
from schemas.quantization import QuantizedType, TrainedGrid

FREELY_FOLDED_ELEMENTS = 2**16  # past this, a folded result may be at most twice its operands
MOST_FOLDED_SIZES = 2**10  # each open one takes ops of its own to compute
ANY_NUMBER = range(1, 2**31)  # an arity
ACTIVATION_BOUNDS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


@dataclass(frozen=True)
class Operand:
    role: Literal["data", "selector", "weight", "bias", "axes", "per_axis", "parameter"]
    channel_axis: int | None = None  # of a weight; None where it must have a single scale
    accumulates: tuple[int, int] | None = None  # a bias has the product of these operands' scales


DATA = Operand("data")
SELECTOR = Operand("selector")  # indices or a condition: computed like data, but never quantized
AXES = Operand("axes")  # int32 axis numbers
PER_AXIS = Operand("per_axis")  # int32, one row for each axis of the data
PARAMETER = Operand("parameter")  # any other int32 operand
PARAMETER_ROLES = (AXES.role, PER_AXIS.role, PARAMETER.role)


@dataclass(frozen=True)
class OutputGrid:
    """How the grid of a quantized result is decided."""

    kind: Literal["free", "same", "fixed", "none"]
    grids: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    blends: bool = False  # the results are averages, and so lie between the grid's steps

    def fixed_grid(self, dtype: DType) -> QuantizedType | None:
        grid = self.grids.get(dtype.name)
        return QuantizedType.of(dtype, *grid) if grid else None


FREE = OutputGrid("free")
SAME_SCALE = OutputGrid("same")  # data operands and results share one grid
BLENDED = OutputGrid("same", blends=True)
NOT_QUANTIZED = OutputGrid("none")


class Move(Enum):
    """How an op that does no arithmetic gets its results from the values of its data operands."""

    REARRANGES = auto()  # every element appears exactly once: RESHAPE, CONCATENATION
    COPIES = auto()  # elements of its one data operand, some dropped or repeated: SLICE, TILE
    PADS = auto()  # its one data operand, and zeros
    SELECTS = auto()  # elements of any data operand, as the other operands direct: GATHER
    COMPARES = auto()  # the greatest or the least of some elements: MAXIMUM, MAX_POOL_2D
    CONVERTS = auto()  # the same real values, onto a grid or off it


class AxisMap(NamedTuple):
    """Numbers the axes of each operand and result, so that an op can run in another axis order.

    Equal numbers mean the same axis. Operands that are not tensors of data have None.
    """

    rank: int
    operands: Sequence[tuple[int, ...] | None]
    results: Sequence[tuple[int, ...]]
    last_stays: bool = False


def data_type(spec: OpSpec, operands: Sequence[Array], options: Mapping[str, Any]) -> DType:
    return spec.data_operands(operands)[0].dtype


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class OpSpec:
    name: str
    operands: Sequence[Operand]  # the last one repeats if the op takes more
    arity: range  # how many operands it may have
    # Both take the operands and, by keyword, the options other than the fused activation.
    # They return a list if there are several results. A dimension of None depends on data.
    infer: Callable[..., Any]
    evaluate: Callable[..., Any]
    result: OutputGrid  # no default, so that a forgotten trait fails at import
    types: str  # of the data, that LiteRT has kernels for; see `type_code`
    versions: str  # see versions.py; empty for an op that never reaches a file
    table: str | None = None  # the options' table in the file
    fields: Mapping[str, Any] = field(default_factory=dict)  # that table's fields, with defaults
    dtype: Callable[[OpSpec, Sequence[Array], Mapping[str, Any]], Any] = data_type
    axes: Callable[[Operator], AxisMap | None] | None = None  # None: runs in one order only
    max_rank: int = 8  # of any operand or result, on both XNNPACK and the builtin kernels
    # By quantized type: the kernel fails once the inputs' scale is this many times the result's.
    scale_ratio_limits: Mapping[str, float] = field(default_factory=dict)
    foldable: Callable[..., bool] = lambda *operands, **options: True
    moves: Move | None = None  # None if it computes. A fused activation comes on top
    clamps: tuple[float, float] | None = None  # the bounds, if clamping to them is all it does
    effects: Effect = Effect.NONE  # with any, it is never folded, and never merged with its like
    macs: Callable[[Operator], dims.Dim] = lambda op: 0

    def __repr__(self) -> str:
        return self.name

    @property
    def is_random(self) -> bool:
        return Effect.RANDOM in self.effects

    def __call__(self, *operands: Any, **options: Any) -> Array:
        return self.results(*operands, **options)[0]

    def results(self, *operands: Any, **options: Any) -> list[Array]:
        """Build the op, or fold it. Operands may be Arrays, numpy arrays, numbers or Dims."""
        inputs, options = self._as_arrays(operands), {**self.fields, **options}
        shapes = self.shapes(inputs, options)
        if any(isinstance(dim, int) and dim < 0 for shape in shapes for dim in shape):
            raise InvalidOperands(f"{self.name} would give a negative size")
        types = _listed(self.dtype(self, inputs, options), len(shapes))
        outputs = [Array(np.dtype(dtype), ()) for dtype in types]
        for output, shape in zip(outputs, shapes, strict=True):
            limits.require_shape(shape)
            output.shape = tuple(dims.symbol(origin=output) if d is None else d for d in shape)
        op = Operator(self, inputs, outputs, options)
        return fold(op) or outputs

    def shapes(self, operands: Iterable[Array], options: Mapping[str, Any]) -> list[Any]:
        return _listed(self.infer(*operands, **_without_activation(options)))

    def run(self, values: Sequence[Values], options: Mapping[str, Any]) -> list[Values]:
        with np.errstate(all="ignore"):
            results = _listed(self.evaluate(*values, **_without_activation(options)))
        if bounds := ACTIVATION_BOUNDS.get(options.get("fused_activation_function", "NONE")):
            results = [np.clip(result, *bounds) for result in results]
        return [np.asarray(result) for result in results]

    def operand(self, index: int) -> Operand:
        return self.operands[min(index, len(self.operands) - 1)]

    def data_operands(self, operands: Sequence[Array]) -> list[Array]:
        return [array for i, array in enumerate(operands) if self.operand(i) is DATA]

    def supports(self, code: str) -> bool:
        return code in self.types.split()

    def _as_arrays(self, operands: Sequence[Any]) -> list[Array]:
        roles = [self.operand(i).role for i in range(len(operands))]
        given = [x for x, r in zip(operands, roles, strict=True) if r == "data"]
        typed = [x for x in given if isinstance(x, Array)]
        if len({x.dtype for x in typed}) > 1:
            raise InvalidOperands(f"{self.name} got {' and '.join(str(x.dtype) for x in typed)}")
        arrays = []
        for x, role in zip(operands, roles, strict=True):
            if role in PARAMETER_ROLES:
                x = _as_int32(x)
            elif not isinstance(x, Array):
                x = constant(x, typed[0].dtype if typed and role != "selector" else None)
            arrays.append(x)
        return arrays


TABLE: dict[str, OpSpec] = {}


def builtin(name: str, *operands: Operand, **entry: Any) -> OpSpec:
    entry.setdefault("arity", range(len(operands), len(operands) + 1))
    TABLE[name] = OpSpec(name=name, operands=operands, **entry)
    return TABLE[name]


def moving(*ways: Move) -> tuple[OpSpec, ...]:
    """The rows that move data in one of these ways."""
    return tuple(spec for spec in TABLE.values() if spec.moves in ways)


def like(op: Operator, *operands: Any, **changes: Any) -> Array:
    """The same op with other operands or options."""
    return op.spec(*(operands or op.inputs), **{**op.options, **changes})


def type_code(dtype: DType, quantized: bool = False) -> str:
    """As `OpSpec.types` spells it: f32, i64, u8, bool, and qi8 for quantized int8."""
    return "bool" if dtype.kind == "b" else f"{'q' * quantized}{dtype.kind}{dtype.itemsize * 8}"


def fold(op: Operator) -> list[Array] | None:
    """The results as constants, if they can be known now and are not much larger than the rest."""
    values = [array.value for array in op.inputs if array.value is not None]
    if len(values) < len(op.inputs) or any(array.quantization for array in op.inputs):
        return None
    if not all(dims.is_static(output.shape) for output in op.outputs):
        return None
    elements = sum(dims.nominal_size(output.shape) for output in op.outputs)
    if elements > max(FREELY_FOLDED_ELEMENTS, 2 * sum(value.size for value in values)):
        return None
    if elements > max([limits.MOST_MADE_ELEMENTS, *(value.size for value in values)]):
        return None  # or a chain of doublings would have no end
    symbolic = any(array.sizes is not None for array in op.inputs)
    if symbolic and (elements > MOST_FOLDED_SIZES or any(y.dtype.kind == "f" for y in op.outputs)):
        return None
    if op.effects or not op.spec.foldable(*op.inputs, **op.options):
        return None
    try:
        results = op.spec.run(values, op.options)
    except (dims.Undecidable, TypeError):
        if symbolic:  # not every evaluator can work on open sizes
            return None
        raise
    except (IndexError, ValueError) as error:
        raise InvalidOperands(str(error)) from error
    folded = [constant(r, output.dtype) for r, output in zip(results, op.outputs, strict=True)]
    if not all(dims.fits_int32(d) for y in folded if y.sizes is not None for d in y.sizes.flat):
        return None
    if op.spec.result is SAME_SCALE and len(op.spec.data_operands(op.inputs)) == len(folded) == 1:
        folded[0].trained = _moved_grid(op, values)
        if folded[0].trained:  # messages about trained weights name them as the source does
            folded[0].name = op.spec.data_operands(op.inputs)[0].name
    return folded


def _moved_grid(op: Operator, values: list[Values]) -> TrainedGrid | None:
    x = op.spec.data_operands(op.inputs)[0]
    place = op.inputs.index(x)

    def move(channels: Values) -> Values:
        return op.spec.run([*values[:place], channels, *values[place + 1 :]], op.options)[0]

    return x.trained and x.trained.moved(values[place].shape, move)


def _as_int32(x: Any) -> Array:
    """Kernels misread or reject int64 parameters."""
    if not isinstance(x, Array):
        return constant(x, INT32)
    if x.value is not None:
        return x if x.dtype == INT32 else constant(x.value, INT32)
    return x if x.dtype == INT32 else TABLE["CAST"](x, dtype=INT32)


def _listed(result: Any, count: int = 1) -> list[Any]:
    return result if isinstance(result, list) else [result] * count


def _without_activation(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key != "fused_activation_function"}
