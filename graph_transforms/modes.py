"""The precisions in which an operator can run, and the globs that pin them."""

import glob
from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np

from schemas.graph import DType, Operator

INTEGER_MODES: dict[str, DType] = {
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
    "int16x8": np.dtype(np.int16),
}
WEIGHT_MODES = ("float16", "dynamic-int8", "dynamic-int4")  # activations stay float
MODES = (*INTEGER_MODES, *WEIGHT_MODES)


def mode_of(op: Operator, default: str, precision: Mapping[str, str]) -> str:
    """The last glob that matches wins."""
    matches = (mode for pattern, mode in reversed([*precision.items()]) if is_match(op, pattern))
    return next(matches, default)


def is_match(op: Operator, pattern: str) -> bool:
    """By the name or type of any source node that the op came from, or by its own type."""
    names = (op.spec.name, *(name for origin in op.origins for name in origin))
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def exactly(name: str) -> str:
    return glob.escape(name)
