"""The ops that ONNX and TensorFlow name and define alike."""

from collections.abc import Callable, Mapping
from functools import partial

from converter.importers.common.lowering import Lowerings
from schemas import builder as b
from schemas import ops
from schemas.graph import Array

Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]

UNARY: dict[str, Unary] = {
    "Abs": b.absolute,
    "Acos": b.acos,
    "Acosh": b.acosh,
    "Asin": b.asin,
    "Asinh": b.asinh,
    "Atan": b.atan,
    "Atanh": b.atanh,
    "Ceil": ops.CEIL,
    "Cos": ops.COS,
    "Cosh": b.cosh,
    "Erf": ops.ERF,
    "Exp": ops.EXP,
    "Expm1": b.expm1,
    "Floor": ops.FLOOR,
    "Log": ops.LOG,
    "Log1p": b.log1p,
    "Neg": ops.NEG,
    "Reciprocal": lambda x: ops.DIV(1, x),
    "Relu": lambda x: b.clamp(x, 0),
    "Sigmoid": ops.LOGISTIC,
    "Sign": b.sign,
    "Sin": ops.SIN,
    "Sinh": b.sinh,
    "Softplus": b.softplus,
    "Sqrt": ops.SQRT,
    "Tan": b.tan,
    "Tanh": ops.TANH,
}
BINARY: dict[str, Binary] = {
    "Add": ops.ADD,
    "BitwiseAnd": b.bitwise_and,
    "BitwiseOr": b.bitwise_or,
    "BitwiseXor": b.bitwise_xor,
    "Div": ops.DIV,
    "Greater": ops.GREATER,
    "Less": ops.LESS,
    "Mul": ops.MUL,
    "Sub": ops.SUB,
}


def _einsum(*inputs: Array, equation: str) -> Array:
    return b.einsum(equation, *inputs)


def register(table: Lowerings, unary: Mapping[str, Unary], binary: Mapping[str, Binary]) -> None:
    """These ops, and a format's own. A key may hold several names."""

    def of_one(function: Unary, x: Array) -> Array:
        return function(x)

    def of_two(function: Binary, x: Array, y: Array) -> Array:
        return function(x, y)

    for names, function in {**UNARY, **unary}.items():
        table.register(*names.split())(partial(of_one, function))
    for names, operation in {**BINARY, **binary}.items():
        table.register(*names.split())(partial(of_two, operation))
    table.register("Einsum")(_einsum)
