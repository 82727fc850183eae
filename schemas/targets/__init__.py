"""The targets, and the check of a model against one."""

from schemas import dims
from schemas.diagnostics import Finding, choose
from schemas.graph import Array, Model
from schemas.targets.ethos_u import ETHOS_U, NPU_OP, is_compiled
from schemas.targets.gpu import GPU
from schemas.targets.micro import MICRO
from schemas.targets.target import CUT, PIN, Target, check_operator

__all__ = [
    "GPU",
    "LITERT",
    "MICRO",
    "TARGETS",
    "Target",
    "check_inputs",
    "check_operator",
    "check_target",
    "target_named",
]

LITERT = Target(name="litert")
TARGETS = {target.name: target for target in (LITERT, MICRO, GPU, ETHOS_U)}


def target_named(name: str) -> Target:
    return TARGETS[choose("target", name, TARGETS)]


def check_inputs(model: Model, target: Target) -> list[Finding]:
    return [
        Finding("target-shape", f"input {name!r}", f"{target.name} needs static shapes", PIN)
        for graph in model.entries()
        for name, array in graph.named_inputs.items()
        if target.is_static and not dims.is_static(_allocated(array))
    ]


def check_target(model: Model, target: str) -> list[Finding]:
    profile = target_named(target)
    findings = check_inputs(model, profile)
    has_open_inputs = bool(findings)
    is_split = profile is ETHOS_U and is_compiled(model)  # Vela has given the CPU its share
    for op in model.operators():
        findings += check_operator(op, MICRO if is_split and op.spec.name != NPU_OP else profile)
        is_open = any(not dims.is_static(_allocated(y)) for y in op.outputs)
        if profile.is_static and is_open and not has_open_inputs:
            message = f"{target} needs static shapes, and this one depends on the data"
            findings.append(Finding("target-shape", op.place, message, CUT))
    return list(dict.fromkeys(findings))


def _allocated(array: Array) -> dims.Shape:
    """A file's open batch is stored as 1, and so runs as that."""
    return array.shape[1:] if array.file_table else array.shape
