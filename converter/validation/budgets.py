"""What the user allows: sizes, runtimes, types, and no change that breaks a baseline's app."""

from collections.abc import Iterator, Sequence

from converter.options.groups import Budgets
from converter.reports.report import TensorInfo, count_ops, signatures_of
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
        yield from _check_runtime("max-runtime-version", model, newest)
    for op in model.operators() if budgets.integer_only else ():
        if floats := [x for x in op.inputs + op.outputs if x.dtype.kind in "fc"]:
            yield finding("integer-only", op.place, f"it works on {floats[0]}")


def check_flatbuffer_size(size: int, target: str) -> Iterator[Finding]:
    if size > buffers.LARGEST_FLATBUFFER and target_named(target).is_firmware:
        message = f"it passes 2 GiB, and {target} cannot read weights outside the flatbuffer"
        yield Finding("target-limit", FILE, message, "Make the model smaller.")


def _check_runtime(rule: str, model: Model, newest: str) -> Iterator[Finding]:
    needed = min_runtime_version(model)
    if parse_runtime(needed) > parse_runtime(newest):
        yield finding(rule, FILE, f"it needs runtime {needed}, which is newer than {newest}")


def check_baseline(model: Model, baseline: Model) -> Iterator[Finding]:
    signatures = {each.name: each for each in signatures_of(model)}
    for old in signatures_of(baseline):
        place = f"signature {old.name!r}"
        if new := signatures.get(old.name):
            yield from _check_ports("input", place, new.inputs, old.inputs)
            yield from _check_ports("output", place, new.outputs, old.outputs)
        else:
            yield finding("baseline-names", place, "it is gone")
    for name in sorted(count_ops(model).keys() - count_ops(baseline)):
        yield finding("baseline-ops", name, "the baseline does not use it")
    yield from _check_runtime("baseline-runtime", model, min_runtime_version(baseline))


def _check_ports(
    side: str, signature: str, new: Sequence[TensorInfo], old: Sequence[TensorInfo]
) -> Iterator[Finding]:
    now, before = ({port.name: port for port in ports} for ports in (new, old))
    pairs = [(now[name], port) for name, port in before.items() if name in now]
    if list(now) != list(before):
        rule = "baseline-order" if now.keys() == before.keys() else "baseline-names"
        yield finding(rule, signature, f"its {side}s are {list(now)}, and were {list(before)}")
        if not pairs and len(new) == len(old):  # an app that goes by position meets these
            pairs = list(zip(new, old, strict=True))
    for port, was in pairs:
        traits = (
            ("baseline-type", "type is", port.dtype, was.dtype),
            ("baseline-shape", "shape is", list(port.shape), list(was.shape)),
            ("baseline-scale", "scale and zero point are", _grid(port), _grid(was)),
        )
        for rule, trait, ours, theirs in traits:
            if ours != theirs:
                place = f"{side} {port.name!r} of {signature}"
                yield finding(rule, place, f"its {trait} {ours}, not {theirs}")


def _grid(port: TensorInfo) -> str:
    return "absent" if port.scale is None else f"{port.scale:.9g} and {port.zero_point}"
