"""Tiny files for every row of the op table, in each type, rank and form, with their answers."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from converter.tflite.writer import write_model
from graph_transforms.modes import WEIGHT_MODES
from graph_transforms.quantize.compress import compress_weights
from graph_transforms.quantize.plan.weights import WEIGHT_BOUNDS, bias_grid, bias_of, is_layer
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import FLOAT32, INT32, Array, Model, Values, constant, data_of
from schemas.interpreter import run_graph
from schemas.ops.spec import PARAMETER_ROLES, TABLE, OpSpec
from schemas.ops.traits import broadcast
from schemas.quantization import QuantizedType
from tools.kernels.examples import EXAMPLES, Case, Example, put_on

USUAL_RANK = 4
# The int16 kernels interpolate in tables or work in fixed point, so they get a share of the range.
STEPS = {"int8": 2, "uint8": 2, "int16": 256}
FLOAT_ERROR, HYBRID_ERROR = 1e-4, 0.03  # shares of the peak; a hybrid kernel rounds its input
GRIDS = {
    "int8": QuantizedType.of("int8", 0.03, 3),
    "uint8": QuantizedType.of("uint8", 0.03, 131),
    "int16": QuantizedType.of("int16", 2e-4),
}
MISFITS = (InvalidOperands, UnsupportedNode, IndexError, ValueError)  # of an example and a rank

Built = tuple[Model, list[Values]]  # with its inputs


@dataclass(frozen=True, eq=False)
class Trial:
    op: str
    code: str  # the data's type
    rank: int
    form: str
    example: int
    model: Model
    content: bytes
    inputs: list[Values]
    expected: list[Values]

    @property
    def name(self) -> str:
        return f"{self.op} {self.code} rank {self.rank} example {self.example} {self.form}".strip()

    def fault(self, results: Sequence[Values]) -> str | None:
        """How a runtime's results are wrong, if they are."""
        for y, got, wanted in zip(self.model.main.outputs, results, self.expected, strict=True):
            if got.size != wanted.size or (got.ndim and wanted.ndim and got.shape != wanted.shape):
                return "wrong shape"
            if TABLE[self.op].is_random:
                continue
            if y.quantization:
                allowed: float = STEPS[y.dtype.name]
            elif y.dtype.kind == "f":
                share = HYBRID_ERROR if self.form.startswith("dynamic") else FLOAT_ERROR
                allowed = max(share, float(np.finfo(y.dtype).eps)) * abs(wanted).max(initial=1)
            elif np.array_equal(got.ravel(), wanted.ravel()):
                continue
            else:
                return "wrong values"
            if not np.allclose(got.ravel().astype(float), wanted.ravel(), 0, allowed, True):
                return "wrong values"
        return None


def trials(names: Sequence[str] = (), is_quick: bool = False) -> Iterator[Trial]:
    """Of these rows, or of all. The quick part has each row's first example only."""
    for spec in TABLE.values():
        if not spec.versions or (names and spec.name not in names):
            continue
        seen = set()
        for code, rank, form, number, build in _builds(spec, is_quick):
            try:
                built = build()
                if not built or any(op.rank_fault for op in built[0].operators()):
                    continue
                model, inputs = built
                expected = run_graph(model.main, inputs)
            except MISFITS:
                if (rank, form) == (USUAL_RANK, ""):
                    raise
                continue
            file = io.BytesIO()
            write_model(model, file)
            # An example that ignores the rank gives one file for all.
            if (content := file.getvalue()) not in seen and any(model.operators()):
                seen.add(content)
                rank = max(op.rank for op in model.operators())
                yield Trial(spec.name, code, rank, form, number, model, content, inputs, expected)


def _builds(
    spec: OpSpec, is_quick: bool
) -> Iterator[tuple[str, int, str, int, Callable[[], Built | None]]]:
    if spec in WHOLE_GRAPHS:
        yield "f32", USUAL_RANK, "", 0, partial(_whole, spec)
        return
    codes, examples = spec.types.split(), list(enumerate(EXAMPLES[spec]))
    others = [2, 5] if is_quick else range(spec.max_rank + 1)
    for rank, code in product([USUAL_RANK, *others], codes):
        # Kernels branch on the rank and on the type apart, so few pairs need every example.
        is_thorough = code == codes[0] or (rank in (USUAL_RANK, 5) and not is_quick)
        if is_quick and not (is_thorough or rank == USUAL_RANK):
            continue
        for number, example in examples if is_thorough and not is_quick else examples[:1]:
            for form in ("", *(BEFORE if is_thorough else ()), *AFTER):
                yield code, rank, form, number, partial(_build, spec, example, code, rank, form)


def _build(spec: OpSpec, example: Example, code: str, rank: int, form: str) -> Built | None:
    def changed(case: Case) -> tuple[list[Any], dict[str, Any]]:
        operands, options = example(case)
        if form in BEFORE and not BEFORE[form](case, spec, operands):
            raise _NoSuchForm
        return operands, options

    if form in AFTER and not (
        spec in (ops.QUANTIZE, ops.GATHER) or spec.operand(1).role == "weight"
    ):
        return None
    if spec is ops.QUANTIZE and form not in AFTER:  # its result needs a grid
        return None
    try:
        model, inputs = Case(code, rank).build(spec, changed)
    except _NoSuchForm:
        return None
    return None if form in AFTER and not AFTER[form](model) else (model, inputs)


class _NoSuchForm(Exception):
    """The example has no such operand as the form changes."""


def _with_constant(index: int, case: Case, spec: OpSpec, operands: list[Any]) -> bool:
    fed = [x for x in operands if isinstance(x, Array) and x in case.feeds]
    if len(fed) < 2:
        return False
    place = next(i for i, x in enumerate(operands) if x is fed[index])
    operands[place] = constant(values := case.feeds.pop(fed[index]), values.dtype)
    return True


def _with_last_shaped(is_scalar: bool, case: Case, spec: OpSpec, operands: list[Any]) -> bool:
    if spec.infer is not broadcast or len(operands) < 2 or spec is ops.ATAN2:  # it never broadcasts
        return False
    values = case.feeds.pop(operands[-1])
    whole = np.broadcast_to(values, case.shape).copy()
    operands[-1] = case.feed(values.flat[0] if is_scalar else whole)
    return True


def _with_computed_parameters(case: Case, spec: OpSpec, operands: list[Any]) -> bool:
    places = [i for i in range(len(operands)) if spec.operand(i).role in PARAMETER_ROLES]
    places = [i for i in places if not isinstance(operands[i], Array)]
    for place in places:
        operands[place] = case.feed(operands[place], INT32)
    return bool(places)


def _with_one_scale(model: Model) -> bool:
    (op,) = model.operators()
    if not is_layer(op) or op.inputs[1].dtype != np.int8:
        return False
    x, weights = op.spec.data_operands(op.inputs)[0].quantization, op.inputs[1].quantization
    assert x and weights
    single = QuantizedType.of(np.int8, max(weights.scales), bounds=WEIGHT_BOUNDS)
    for array, grid in ((op.inputs[1], single), (bias_of(op), bias_grid(x, single))):
        if array and array.quantization:
            array.data = array.quantization.dequantize(data_of(array))
            put_on(array, grid)
    return True


def _compressed(mode: str, model: Model) -> bool:
    (op,) = model.operators()
    if op.output.dtype != FLOAT32 or op.spec is ops.QUANTIZE:
        return False
    compress_weights(model.main, {op: mode})
    return True


def _onto(grid: QuantizedType, model: Model) -> bool:
    (op,) = model.operators()
    # The quantizer goes from int16 to uint8 by way of int8.
    if op.spec is not ops.QUANTIZE or (op.inputs[0].dtype == np.int16 and grid.dtype == np.uint8):
        return False
    put_on(op.output, grid)
    return True


# Forms that change an example's operands, and forms that change the model that is built from it.
BEFORE: dict[str, Callable[[Case, OpSpec, list[Any]], bool]] = {
    "constant first": partial(_with_constant, 0),
    "constant last": partial(_with_constant, -1),
    "scalar last": partial(_with_last_shaped, True),
    "equal shapes": partial(_with_last_shaped, False),
    "computed parameters": _with_computed_parameters,
}
AFTER: dict[str, Callable[[Model], bool]] = {
    "one scale": _with_one_scale,
    **{mode: partial(_compressed, mode) for mode in WEIGHT_MODES},
    **{f"to {name}": partial(_onto, grid) for name, grid in GRIDS.items()},
}


def _loop(c: Case) -> list[Array]:
    def step(state: list[Array]) -> list[Array]:
        return [ops.ADD(state[0], -1), ops.MUL(state[1], 0.5)]

    return b.while_loop(lambda state: ops.GREATER(state[0], 0), step, [c.feed(3, INT32), c.x()])


def _branch(c: Case) -> list[Array]:
    x = c.x()
    return b.branch(c.feed(False, bool), lambda: [ops.ADD(x, 1)], lambda: [ops.MUL(x, 3)])


# The rows with no example, as they hold graphs or give no fixed answer.
WHOLE_GRAPHS: dict[OpSpec, Callable[[Case], list[Array]]] = {
    ops.WHILE: _loop,
    ops.IF: _branch,
    ops.RANDOM_UNIFORM: lambda c: [ops.RANDOM_UNIFORM(c.shape)],
    ops.RANDOM_STANDARD_NORMAL: lambda c: [ops.RANDOM_STANDARD_NORMAL(c.shape)],
    ops.MULTINOMIAL: lambda c: [ops.MULTINOMIAL(c.x(2, 5), 3)],
}


def _whole(spec: OpSpec) -> Built:
    case = Case("f32", USUAL_RANK)
    return case.model(WHOLE_GRAPHS[spec](case)), list(case.feeds.values())
