"""The steps of quantizing that come before the rewrites, and those that come after them."""

from dataclasses import dataclass, field, replace

import numpy as np

from converter.calibration import calibrate
from converter.importers.interface import Imported, unknown_name
from converter.options import Quantization
from converter.ports import GRID_TYPES, Ports
from converter.report import FloatOp
from converter.samples import Samples
from graph_transforms.quantize.ensure_uint8_weights_safe import ensure_uint8_weights_safe
from graph_transforms.quantize.float16 import widen_float16_weights
from graph_transforms.quantize.hardcode_min_max import hardcode_min_max, share_concat_ranges
from graph_transforms.quantize.plan import Scheme, exact_activations
from graph_transforms.quantize.quantize import quantize
from graph_transforms.quantize.settle import Policy, mark_ranges, settle_roundings
from schemas.errors import InputError, VerificationError
from schemas.graph import FLOAT32, Array, Model
from schemas.quantization import MinMax
from schemas.rules import check_quantization

POLICIES: dict[str, Policy] = {"all": "approximate", "trained": "exact", "none": "simulate"}


@dataclass
class Outcome:
    mode: str | None = None
    float_ops: list[FloatOp] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def scheme_for(imported: Imported, wanted: Quantization, ports: Ports) -> Scheme | None:
    """None if the file is to be all float."""
    input_types, output_types = (
        {name: dtype for name, dtype in types.items() if dtype.name in GRID_TYPES}
        for types in (ports.input_types, ports.output_types)
    )
    scheme = Scheme(np.dtype(wanted.mode or "int8"), input_types, output_types)
    sealed = (op for op in imported.model.operators() if op.is_sealed)
    if wanted.mode and any(array.quantization for op in sealed for array in op.inputs + op.outputs):
        raise InputError(
            "The source is quantized already. Leave out `quantize`, or start from the float model."
        )
    if wanted.mode:
        return scheme
    if imported.keeps_grids and not wanted.drop_fake_quant:
        return replace(scheme, reach="trained")
    for name, dtype in (input_types | output_types).items():
        if name not in wanted.ranges:
            raise InputError(
                f"{name!r} can be {dtype} only in a model with integer activations, or with a "
                'range of its own. Add `quantize="int8"`, or give the range in `ranges`.'
            )
    return replace(scheme, reach="none") if input_types or output_types else None


def mark_given_ranges(imported: Imported, wanted: Quantization) -> None:
    ranges = {_named(imported, name): MinMax(*ends) for name, ends in wanted.ranges.items()}
    mark_ranges(next(imported.model.graphs()), ranges)


def prepare(imported: Imported, wanted: Quantization, scheme: Scheme | None) -> list[str]:
    """Leaves a FAKE_QUANT wherever a grid or a range has to outlive the rewrites."""
    model, entry = imported.model, next(imported.model.graphs())
    warnings = settle_roundings(entry, POLICIES[scheme.reach if scheme else "none"])
    for graph in model.graphs():
        settle_roundings(graph, "simulate")
    if wanted.mode:
        widen_float16_weights(model)
        warnings += [
            f"Signature {key!r} stays float, as the samples are for the first signature. "
            "Convert it by itself, with `signature`."
            for key, graph in model.signatures.items()
            if graph is not entry
        ]
    return warnings


def finish(
    model: Model, wanted: Quantization, scheme: Scheme, samples: Samples | None, progress: bool
) -> Outcome:
    graph, is_exact = next(model.graphs()), scheme.reach == "trained"
    if is_exact:
        scheme = replace(scheme, activations=exact_activations(graph))
    if wanted.share_concat_ranges:
        share_concat_ranges(graph)
    measured = calibrate(model, samples, progress=progress) if samples else {}
    ranges = hardcode_min_max(graph, measured, exact=is_exact)
    if wanted.default_range and wanted.mode:
        ranges = dict.fromkeys(graph.arrays(), MinMax(*wanted.default_range)) | ranges
    plan = quantize(graph, ranges, scheme)
    may_nudge = wanted.nudge_weights or wanted.default_range is not None or is_exact
    if nudged := ensure_uint8_weights_safe(graph, nudge=may_nudge):
        plan.notes.append(f"{nudged} uint8 weights moved from code 0 to 1, for the fast kernels.")
    if findings := check_quantization(model):
        raise VerificationError("The quantized model would break the kernels' rules:", findings)
    if not (wanted.mode or any(op.spec.result.kind != "same" for op in plan.integer)):
        return Outcome()
    float_ops = [FloatOp(op.spec.name, op.place, reason) for op, reason in plan.floating.items()]
    return Outcome(scheme.activations.name, float_ops, plan.notes, plan.warnings)


def _named(imported: Imported, name: str) -> Array:
    if name not in imported.tensors:
        raise unknown_name("ranges", name, "tensor", imported.tensors)
    array = imported.tensors[name]
    if array.dtype != FLOAT32 or array.value is not None:
        raise InputError(f"ranges: {name!r} is not a float activation. Leave it out.")
    return array
