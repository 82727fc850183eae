"""The table of lowerings, and how a node's inputs and attributes reach one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from schemas.errors import Inexpressible, InvalidOperands
from schemas.graph import Array

Function = TypeVar("Function", bound=Callable[..., Array | list[Array]])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Array | list[Array]]
    parameters: Mapping[str, inspect.Parameter]
    const: Sequence[str]

    def __call__(
        self, inputs: Sequence[Array | None], attributes: Mapping[str, Any], **context: Any
    ) -> list[Array]:
        """`context` goes only to a function that asks for it by name."""
        positional = [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        keywords = {name: value for name, value in context.items() if name in self.parameters}
        for name, value in attributes.items():
            if name not in self.parameters:
                raise Inexpressible(f"the attribute {name!r} is not supported")
            keywords[name] = value
        variadic = []
        if positional and positional[0].kind is inspect.Parameter.VAR_POSITIONAL:
            variadic, inputs = list(inputs), []
        for index, array in enumerate(inputs):
            if array is None:
                continue
            if index >= len(positional):
                raise Inexpressible(f"input {index} is not supported")
            name = positional[index].name
            keywords[name] = _python_value(array, name) if name in self.const else array
        for name, p in self.parameters.items():
            if name not in keywords and p.default is p.empty and not variadic:
                raise InvalidOperands(f"{name!r} is missing")
        result = self.function(*variadic, **keywords)
        return result if isinstance(result, list) else [result]


LOWERINGS: dict[str, dict[int, Lowering]] = {}  # by op type, then by first opset


def lowers(
    *op_types: str, since: int = 1, const: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Register a function that builds an ONNX op, from opset `since` until a newer one takes over.

    Inputs fill the positional parameters in order, and an omitted one leaves the default. A
    variadic op takes `*inputs` alone. Attributes are passed by name, with strings decoded and
    tensors as Arrays, so one parameter serves an attribute that later became an input.

    The inputs named in `const` arrive as numbers, Dims or lists of them, and must be constant.
    A function may also take `declared_outputs`, the number of outputs that the node lists,
    `used_outputs`, that number up to the last one that is read, and `opset`.
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, inspect.signature(function).parameters, const)
        for op_type in op_types:
            LOWERINGS.setdefault(op_type, {})[since] = lowering
        return function

    return register


def find_lowering(op_type: str, opset: int) -> Lowering | None:
    versions = LOWERINGS.get(op_type, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def choice(name: str, value: str, *supported: str) -> str:
    if value not in supported:
        raise Inexpressible(f"{name} {value!r} is not supported")
    return value


def listed(value: Any) -> list[Any]:
    """Exporters write a scalar where a vector of one is due."""
    return list(value) if isinstance(value, Sequence) else [value]


def single(value: Any, name: str) -> Any:
    if len(values := listed(value)) != 1:
        raise InvalidOperands(f"{name!r} must be one number, but is {value}")
    return values[0]


def _python_value(array: Array, name: str) -> Any:
    if array.value is None:
        raise Inexpressible(f"{name!r} must be constant, but is computed at run time")
    return array.value.tolist()
