"""The table of lowerings for TensorFlow's ops."""

import re
from collections.abc import Callable, Sequence

from converter.importers.common.lowering import Function, Lowering

# Attributes that restate the inputs' types and number, or only steer TensorFlow's own runtime.
BOOKKEEPING = re.compile(
    r"_.*|T(?!out$|runcate$).*|N|U|SrcT|Index|(index|shape)_type|element_dtype|use_cudnn_on_gpu"
    r"|grad_[abxy]"
)

LOWERINGS: dict[str, Lowering] = {}
OUTPUT_NAMES: dict[str, Sequence[str]] = {}


def lowers(
    *op_types: str, const: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Register a function that builds a TensorFlow op, and returns an Array or a list of them.

    Inputs fill the positional parameters in order. A variadic op takes `*inputs` alone. The inputs
    named in `const` arrive as numbers, Dims or lists of them, and must be constant.

    Attributes are passed by name: a string as str, a type as a numpy dtype, a tensor as an Array,
    and a shape as a tuple with None for each unknown size, or as None if its rank is unknown.
    Files omit an attribute that has its default, so the function's defaults must be TensorFlow's.
    One that the function does not name is refused, unless it matches BOOKKEEPING. A function may
    also take `op_type`.

    An op with several named outputs lists them all in `outputs`, as nodes in a function refer to
    them by name. The function may return fewer, and a model that reads the others is refused.
    """

    def register(function: Function) -> Function:
        for op_type in op_types:
            LOWERINGS[op_type], OUTPUT_NAMES[op_type] = Lowering(function, const), outputs
        return function

    return register
