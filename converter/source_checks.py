"""Mistakes that look the same in every format: a stand-in for the file, and NaN in weights."""

import re
from pathlib import Path

import numpy as np

from converter.importers.interface import Imported
from schemas.errors import InputError

STAND_INS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Fetch that with `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": (
        "a web page, not the model. Download it again from the page's raw or download link"
    ),
}
HEAD_BYTES = 256
RELEASE_AFTER_BYTES = 16 << 20


def refuse_stand_in(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    for pattern, what in STAND_INS.items():
        if re.match(pattern, head, re.IGNORECASE):
            raise InputError(f"{path} is {what}.")


def refuse_nan_weights(imported: Imported) -> None:
    """Infinities are masks, and a lone NaN is a marker for "no value", so both stay."""
    readers = {array: op for op in imported.model.operators() for array in op.inputs}
    held = 0
    for array, op in readers.items():
        if array.data is None or array.dtype.kind != "f" or array.data.size < 2:
            continue
        # Selections and comparisons, which have boolean operands or results, can leave NaN out.
        if any(other.dtype.kind == "b" for other in (*op.inputs, *op.outputs)):
            continue
        if np.isnan(array.data.min()):  # unlike a mask of the whole, this takes no memory
            name = f" {array.name!r}" if array.name else ""
            raise InputError(
                f"{op.place}: the weights{name} hold NaN. "
                "Export the model from a checkpoint whose training has not diverged."
            )
        held += array.data.nbytes
        if held > RELEASE_AFTER_BYTES:
            imported.release()
            held = 0
