"""The elementwise ops that ONNX and TensorFlow name and define alike."""

from collections.abc import Callable

from schemas import builder as b
from schemas import ops
from schemas.graph import Array

UNARY: dict[str, Callable[[Array], Array]] = {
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
    "Sigmoid": ops.LOGISTIC,
    "Sign": b.sign,
    "Sin": ops.SIN,
    "Sinh": b.sinh,
    "Softplus": b.softplus,
    "Sqrt": ops.SQRT,
    "Tan": b.tan,
    "Tanh": ops.TANH,
}
BINARY: dict[str, Callable[[Array, Array], Array]] = {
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


def unary(function: Callable[[Array], Array], x: Array) -> Array:
    """Gives a function from a table the signature of a lowering."""
    return function(x)


def binary(function: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    return function(x, y)
