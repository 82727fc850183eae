"""The rows of the op table. Calling one builds the op: `MUL(x, LOGISTIC(x))`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from schemas import dims, limits
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import INT32, Array, DType, Operator, Values, constant
from schemas.graph import OpSpec as OpSpec
from schemas.quantization import TrainedGrid
from schemas.traits import ACTIVATION_BOUNDS as ACTIVATION_BOUNDS
from schemas.traits import MOVABLE, Function, Operand, OutputGrid, never
from schemas.traits import Move as Move

FREELY_FOLDED_ELEMENTS = 2**16  # past this, a folded result may be at most twice its operands
MOST_FOLDED_SIZES = 2**10  # each open one takes ops of its own to compute
ANY_NUMBER = range(1, 2**31)  # an arity
NUMPY_AXES = 64  # the most that an ndarray has

DATA = Operand("data")
SELECTOR = Operand("selector")  # indices or a condition: computed like data, but never quantized
AXES = Operand("axes")  # int32 axis numbers
PER_AXIS = Operand("per_axis")  # int32, one row for each axis of the data
PARAMETER = Operand("parameter")  # any other int32 operand
PARAMETER_ROLES = (AXES.role, PER_AXIS.role, PARAMETER.role)

FREE = OutputGrid("free")
SAME_SCALE = OutputGrid("same")  # data operands and results share one grid
BLENDED = OutputGrid("same", blends=True)
NOT_QUANTIZED = OutputGrid("none")


class Row(OpSpec):
    def results(self, *operands: Any, **options: Any) -> list[Array]:
        """Build the op, or fold it. Operands may be Arrays, numpy arrays, numbers or Dims."""
        inputs, options = self._as_arrays(operands), {**self.fields, **options}
        shapes = self.shapes(inputs, options)
        if any(isinstance(dim, int) and dim < 0 for shape in shapes for dim in shape):
            raise InvalidOperands(f"{self.name} would give a negative size")
        types = self.dtype(self, inputs, options)
        if not isinstance(types, list):
            types = [types] * len(shapes)
        outputs = [Array(np.dtype(dtype), ()) for dtype in types]
        for output, shape in zip(outputs, shapes, strict=True):
            limits.require_shape(shape)
            output.shape = tuple(dims.symbol(origin=output) if d is None else d for d in shape)
        op = Operator(self, inputs, outputs, options)
        return fold(op) or outputs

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


def _unknown(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedNode("only a runtime knows what this op computes")


class Opaque(OpSpec):
    """An op of a .tflite file that no row expresses. No pass matches it or quantizes it."""

    def __init__(self, name: str, evaluate: Function = _unknown) -> None:
        super().__init__(
            name=name,
            operands=[SELECTOR],
            arity=ANY_NUMBER,
            infer=_unknown,
            evaluate=evaluate,
            result=NOT_QUANTIZED,
            types="",
            versions="",
            max_rank=NUMPY_AXES,
            foldable=never,
        )


TABLE: dict[str, OpSpec] = {}


def builtin(
    name: str, operands: list[Operand], infer: Function, run: Function, versions: str, **traits: Any
) -> OpSpec:
    traits = {"arity": range(len(operands), len(operands) + 1), "versions": versions, **traits}
    TABLE[name] = Row(name=name, operands=operands, infer=infer, evaluate=run, **traits)
    return TABLE[name]


# For the rows that compute nothing, and so leave the values on their grid.
mover = partial(builtin, result=SAME_SCALE, types=f"{MOVABLE} bool")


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
    except (dims.Undecidable, TypeError, IndexError, ValueError) as error:
        if symbolic and isinstance(error, dims.Undecidable | TypeError):
            return None  # not every evaluator can work on open sizes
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
    if x.dtype == INT32:
        return x
    return TABLE["CAST"](x, dtype=INT32) if x.value is None else constant(x.value, INT32)
