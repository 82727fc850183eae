"""Bounds on what a small file can make Toucan do. docs/limits.md lists them."""

import math
from collections.abc import Sequence

from schemas.diagnostics import InputError

DEEPEST_CALL = 64  # past this, a function is taken to call itself
DEEPEST_NESTING = 16  # of loops and branches
DEEPEST_LOOP = 4  # each level has the innermost body lowered four times as often
MOST_INLINED_NODES = 500_000
MOST_PASSES = 4096  # through the bodies of one loop or branch and of those inside it
MOST_AXES = 32
MOST_TENSOR_ELEMENTS = 2**31 - 1  # LiteRT counts them in int32
MOST_MADE_ELEMENTS = 2**25  # of a constant that the file describes but does not hold
MOST_PARTS = 2**14  # that one node is taken apart into
MOST_FOLDED_STEPS = 2**30  # elements times the cells of a window, in an op on constants
LONGEST_FORMULA, DEEPEST_FORMULA = 4096, 64  # of an open size, in symbols and in nested divisions
MOST_SEEDED_ELEMENTS = 2**28
MOST_ARCHIVE_MEMBERS = 2**16
MOST_UNPACKED_BYTES = 2**34  # of the compressed members of a sample archive
MOST_RUN_SECONDS = 900  # for one request to a runtime

CHECK_IT = "Check the model and its input shapes."


class LimitError(InputError):
    """It ends the conversion at once, where other obstacles are collected."""

    is_placed = False

    def at(self, place: object) -> "LimitError":
        """With the innermost place that is given in front."""
        if not self.is_placed:
            self.args, self.is_placed = (f"{place}: {self.args[0]}",), True
        return self


def within(count: int, limit: int, what: str, remedy: str = CHECK_IT) -> int:
    if count > limit:
        shown = f"{count:,}" if count < 2**64 else "over 2^64"
        raise LimitError(f"Too many {what}: {shown}, and the limit is {limit:,}. {remedy}")
    return count


def parts(count: int) -> int:
    return within(count, MOST_PARTS, "parts of one op")


def require_makeable(*sizes: int) -> None:
    within(math.prod(sizes), MOST_MADE_ELEMENTS, "elements in a generated constant")


def require_shape(shape: Sequence[object]) -> None:
    """Open and empty axes count as 1."""
    within(len(shape), MOST_AXES, "axes in a tensor")
    count = math.prod([size for size in shape if isinstance(size, int) and size > 0])
    within(count, MOST_TENSOR_ELEMENTS, "elements in a tensor")
