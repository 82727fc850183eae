"""How the file's schema spells what the graph calls by other names."""

import re
from functools import cache
from typing import Any

from ai_edge_litert import schema_py_generated as schema

SCHEMA_VERSION = 3
IDENTIFIER = b"TFL3"
ALIGNMENT = 16  # of constants, which kernels read in place
MIN_RUNTIME = "min_runtime_version"  # the name of a metadata entry
ENUM_FIELDS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}
OPTION_UNIONS = ("builtinOptions", "builtinOptions2")


@cache
def names_in(enum: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


@cache
def snake_case(field: str) -> str:
    return re.sub("(?=[A-Z])", "_", field).lower()
