"""How a source node's inputs and attributes reach the function that lowers it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from schemas.builder import as_sizes
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array

Function = TypeVar("Function", bound=Callable[..., Any])
MISFITS = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


class Lowering:
    def __init__(self, function: Callable[..., Any], const: Sequence[str]) -> None:
        self.function, self.const = function, const
        parameters = inspect.signature(function).parameters
        self.parameters = {k: p for k, p in parameters.items() if p.kind is not p.VAR_KEYWORD}
        self.hands_on_attributes = len(self.parameters) < len(parameters)

    def __call__(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], **context: Any
    ) -> list[Any]:
        """`context` goes only to a function that asks for it by name."""
        positional = [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        keywords = {name: value for name, value in context.items() if name in self.parameters}
        for name, value in attributes.items():
            if name not in self.parameters and not self.hands_on_attributes:
                raise UnsupportedNode(f"the attribute {name!r} is not supported")
            keywords[name] = value
        variadic = []
        if positional and positional[0].kind is inspect.Parameter.VAR_POSITIONAL:
            variadic, inputs = list(inputs), []
        for index, array in enumerate(inputs):
            if array is None:
                continue
            if index >= len(positional):
                raise UnsupportedNode(f"input {index} is not supported")
            name = positional[index].name
            keywords[name] = python_value(array, name) if name in self.const else array
        for name, p in self.parameters.items():
            given = bool(variadic) if p.kind is p.VAR_POSITIONAL else name in keywords
            if not given and p.default is p.empty:
                raise InvalidOperands(f"{name!r} is missing")
        result = self.function(*variadic, **keywords)
        return result if isinstance(result, list) else [result]


@contextmanager
def checking_operands() -> Iterator[None]:
    """Around one node, as a lowering takes the types and ranks of its op's definition on trust."""
    try:
        yield
    except MemoryError as error:
        raise InvalidOperands("its sizes need more memory than there is") from error
    except Exception as error:
        # A generator turns the StopIteration of a fruitless search into a RuntimeError.
        is_stop = isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration)
        if not (is_stop or isinstance(error, MISFITS)):
            raise
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise InvalidOperands(f"its inputs or attributes do not fit the op ({cause})") from error


def python_value(array: Array, name: str) -> Any:
    """Numbers, Dims or lists of them."""
    if array.value is None:
        raise UnsupportedNode(f"{name!r} must be constant, but is computed at run time")
    return array.value.tolist()


def choice(name: str, value: str, *supported: str) -> str:
    if value not in supported:
        raise UnsupportedNode(f"{name} {value!r} is not supported")
    return value


def listed(value: Any) -> list[Any]:
    """Exporters write a scalar where a vector of one is due."""
    return list(value) if isinstance(value, Sequence) else [value]


def single(value: Any, name: str) -> Any:
    if len(values := listed(value)) != 1:
        raise InvalidOperands(f"{name!r} must be one number, but is {value}")
    return values[0]


def sizes_in(given: Any, signed: bool = False) -> list[Dim]:
    """From an attribute, or from an input, which may be computed at run time."""
    return as_sizes(given, signed) if isinstance(given, Array) else listed(given)
