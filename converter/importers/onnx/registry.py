"""The table of lowerings for ONNX's ops."""

from collections.abc import Callable, Sequence

from converter.importers.common.lowering import Function, Lowering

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
    `used_outputs`, that number up to the last one that is read, `opset`, and `warn`, which
    adds a warning about the node to the report. A graph attribute arrives as a Subgraph.
    An op of another domain is named as "domain.Op".
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, const)
        for op_type in op_types:
            LOWERINGS.setdefault(op_type, {})[since] = lowering
        return function

    return register


def find_lowering(op_type: str, opset: int) -> Lowering | None:
    versions = LOWERINGS.get(op_type, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
