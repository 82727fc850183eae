"""Changes that would break an app that was built for an earlier file."""

from collections.abc import Iterator, Sequence

from converter.reports.report import TensorInfo, count_ops, signatures_of
from converter.tflite.versions import min_runtime_version
from converter.validation.budgets import check_runtime
from converter.validation.catalogue import finding
from schemas.diagnostics import Finding
from schemas.graph import Model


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
    yield from check_runtime("baseline-runtime", model, min_runtime_version(baseline))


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
