"""The sizes, runtimes and types that the user allows."""

from collections.abc import Iterator

from converter.options.validation import Budgets
from converter.tflite import buffers
from converter.tflite.versions import min_runtime_version
from converter.validation.catalogue import finding
from schemas.diagnostics import Finding
from schemas.graph import Model
from schemas.ops.versions import parse_runtime
from schemas.targets import target_named

FILE = "the file"


def check_budgets(
    model: Model, size: int, arena: int | None, budgets: Budgets
) -> Iterator[Finding]:
    amounts = (("max-size", size, budgets.max_size), ("max-arena", arena, budgets.max_arena))
    for rule, amount, most in amounts:
        if amount is not None and most is not None and amount > most:
            yield finding(rule, FILE, f"it takes {amount:,} bytes, and {most:,} are allowed")
    if newest := budgets.max_runtime_version:
        yield from check_runtime("max-runtime-version", model, newest)
    for op in model.operators() if budgets.integer_only else ():
        if floats := [x for x in op.inputs + op.outputs if x.dtype.kind in "fc"]:
            yield finding("integer-only", op.place, f"it works on {floats[0]}")


def check_flatbuffer_size(size: int, target: str) -> Iterator[Finding]:
    if size > buffers.LARGEST_FLATBUFFER and target_named(target).is_firmware:
        message = f"it passes 2 GiB, and {target} cannot read weights outside the flatbuffer"
        yield Finding("target-limit", FILE, message, "Make the model smaller.")


def check_runtime(rule: str, model: Model, newest: str) -> Iterator[Finding]:
    needed = min_runtime_version(model)
    if parse_runtime(needed) > parse_runtime(newest):
        yield finding(rule, FILE, f"it needs runtime {needed}, which is newer than {newest}")
