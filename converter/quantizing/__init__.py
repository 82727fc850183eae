"""The steps of quantizing that come before the rewrites, and those that come after them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from converter.importers.frontend import Imported
from converter.quantizing.accuracy import pins_in_use, rank_layers, wider_precision
from converter.reports.report import FloatOp, Layer
from converter.runtimes import WorkerProcess
from converter.runtimes.calibrator import LiteRtCalibrator
from converter.samples import Samples
from converter.samples.split import split_for_tuning
from graph_transforms.interface.changes import GRID_TYPES, Ports
from graph_transforms.modes import INTEGER_MODES, is_match
from graph_transforms.quantize.compress import compress_weights
from graph_transforms.quantize.ensure_uint8_weights_safe import ensure_uint8_weights_safe
from graph_transforms.quantize.forms.masks import clamp_masks
from graph_transforms.quantize.forms.norms import cap_inverse_roots
from graph_transforms.quantize.plan.hardcode_min_max import share_concat_ranges
from graph_transforms.quantize.plan.precision import Scheme, exact_mode
from graph_transforms.quantize.source.fake_quant import Policy, mark_ranges, resolve_fake_quant
from graph_transforms.quantize.source.float16 import widen_float16_weights
from graph_transforms.quantize.tune.candidate import Candidate
from graph_transforms.quantize.tune.extremes import Extremes, measure_extremes, ranges_of
from graph_transforms.quantize.tune.scoring import Scorer
from graph_transforms.quantize.tune.search import tune
from graph_transforms.settings import Quantization
from schemas.diagnostics import ConversionError, InputError, VerificationError, unknown_name
from schemas.graph import FLOAT32, Array, Graph, Model
from schemas.quantization import MinMax
from schemas.rules import check_quantization

SLOW_SAMPLES = 4  # int16 kernels can be 100 times slower than XNNPACK
POLICIES: dict[str, Policy] = {"all": "approximate", "trained": "exact", "none": "simulate"}


@dataclass
class Outcome:
    mode: str | None = None
    float_ops: list[FloatOp] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    retry_with: Mapping[str, str] | None = None  # a `precision`; the model is then unfinished


def scheme_for(imported: Imported, wanted: Quantization, ports: Ports) -> Scheme | None:
    """None if the file is to be all float."""
    input_types, output_types = (
        {name: dtype for name, dtype in types.items() if dtype.name in GRID_TYPES}
        for types in (ports.input_types, ports.output_types)
    )
    scheme = Scheme(wanted.mode or "int8", input_types, output_types, precision=wanted.precision)
    if wanted.mode and wanted.default_range:
        scheme = replace(scheme, default_range=MinMax(*wanted.default_range))
    sealed = (op for op in imported.model.operators() if op.is_verbatim)
    if wanted.mode and any(array.quantization for op in sealed for array in op.inputs + op.outputs):
        raise InputError(
            "The source is quantized already. Leave out `quantize`, or start from the float model."
        )
    if wanted.mode:
        return scheme
    if imported.keeps_grids and not wanted.drop_fake_quant:
        return replace(scheme, coverage="trained")
    for name, dtype in (input_types | output_types).items():
        if name not in wanted.ranges:
            raise InputError(
                f"{name!r} can be {dtype} only in a model with integer activations, or with a "
                'range of its own. Add `quantize="int8"`, or give the range in `ranges`.'
            )
    return replace(scheme, coverage="none") if input_types or output_types else None


def mark_given_ranges(imported: Imported, wanted: Quantization) -> None:
    ranges = {_named(imported, name): MinMax(*ends) for name, ends in wanted.ranges.items()}
    mark_ranges(next(imported.model.graphs()), ranges)


def prepare(imported: Imported, wanted: Quantization, scheme: Scheme | None) -> list[str]:
    """Leaves a FAKE_QUANT wherever a grid or a range has to outlive the rewrites."""
    model, entry = imported.model, next(imported.model.graphs())
    warnings = resolve_fake_quant(entry, POLICIES[scheme.coverage if scheme else "none"])
    for graph in model.graphs():
        resolve_fake_quant(graph, "simulate")
    if wanted.mode:
        widen_float16_weights(model)
        warnings += [
            f"Signature {key!r} stays float, as the samples are for the first signature. "
            "Convert it by itself, with `signature`."
            for key, graph in model.signatures.items()
            if graph is not entry and wanted.mode in INTEGER_MODES
        ]
    return warnings


def finish(
    model: Model, wanted: Quantization, scheme: Scheme, samples: Samples | None, progress: bool
) -> Outcome:
    entry, is_exact = next(model.graphs()), scheme.coverage == "trained"
    if is_exact:
        scheme = replace(scheme, mode=exact_mode(entry))
    if wanted.share_concat_ranges:
        share_concat_ranges(entry)
    _require_matches(entry, wanted)
    if wanted.min_sqnr is not None and not samples:
        raise InputError("`min_sqnr` needs samples to measure on. Give them in `calibration`.")
    if (pins := pins_in_use(entry, scheme, wanted)) != scheme.precision:
        return Outcome(retry_with=pins)
    candidate, layers, notes = Candidate(entry, {}), [], []
    if samples:
        with WorkerProcess() as child:
            probe = LiteRtCalibrator(child, samples, progress)
            candidate = _measured(entry, wanted, scheme, probe)
            if wider := wider_precision(entry, candidate, scheme, wanted, probe):
                return Outcome(retry_with=wider)
            try:
                layers = rank_layers(candidate, scheme, probe) if wanted.effort == "best" else []
            except ConversionError as error:
                notes.append(f"The layers' errors could not be measured. {error}")
    graph, plan = candidate.quantized(scheme)
    for other in model.entries()[1:]:  # weights need no samples
        compress_weights(other, {op: scheme.mode_of(op) for op in other.operators()})
    model.signatures = {key: graph if g is entry else g for key, g in model.signatures.items()}
    if candidate.steps:
        plan.notes.append(f"Tuned by {', '.join(candidate.steps)}.")
    may_nudge = wanted.nudge_weights or wanted.default_range is not None or is_exact
    if nudged := ensure_uint8_weights_safe(graph, nudge=may_nudge):
        plan.notes.append(f"{nudged} uint8 weights moved from code 0 to 1, for the fast kernels.")
    if findings := check_quantization(model):
        raise VerificationError("The quantized model would break the kernels' rules:", findings)
    if not (wanted.mode or any(op.spec.result.kind != "same" for op in plan.integer)):
        return Outcome()
    float_ops = [FloatOp(op.spec.name, op.place, reason) for op, reason in plan.floating.items()]
    listed = float_ops if scheme.mode in INTEGER_MODES else []
    return Outcome(scheme.mode, listed, plan.notes + notes, plan.warnings, layers)


def _measured(
    graph: Graph, wanted: Quantization, scheme: Scheme, probe: LiteRtCalibrator
) -> Candidate:
    has_grids = INTEGER_MODES.keys() & {scheme.mode, *scheme.precision.values()}

    def measure(part: LiteRtCalibrator, by_channel: bool = False) -> Extremes:
        is_needed = has_grids or scheme.input_types or scheme.output_types
        return measure_extremes(graph, part, by_channel=by_channel) if is_needed else {}

    if wanted.effort == "fast" or scheme.mode == "float16":
        return Candidate(graph, _tamed(graph, ranges_of(measure(probe)), scheme))
    fit, judged = (replace(probe, samples=part) for part in split_for_tuning(probe.samples))
    extremes, others = measure(fit, by_channel=True), measure(judged)
    seen = ranges_of({a: np.hstack([extremes[a], others[a]]) for a in others})
    plain = Candidate(graph, _tamed(graph, seen, scheme))
    extremes = {
        array: extremes[array] if seen.get(array) is ends else np.reshape(ends, (2, 1))
        for array, ends in plain.ranges.items()
    }
    if scheme.mode == "int16x8":
        judged = replace(judged, samples=judged.samples.subset(range(len(judged))[:SLOW_SAMPLES]))
    return tune(plain, extremes, scheme, fit, Scorer(graph, judged))


def _tamed(graph: Graph, seen: Mapping[Array, MinMax], scheme: Scheme) -> dict[Array, MinMax]:
    """The ranges once masks and rows of zeros no longer set them. The graph changes to match."""
    ranges = dict(seen)
    if scheme.coverage == "all":
        clamp_masks(graph, ranges, lambda op: scheme.mode_of(op) in INTEGER_MODES)
        cap_inverse_roots(graph, ranges, scheme.mode_of)
    return ranges


def _require_matches(graph: Graph, wanted: Quantization) -> None:
    operators = graph.operators()
    for pattern in wanted.precision:
        if not any(is_match(op, pattern) for op in operators):
            names = dict.fromkeys(name for op in operators for each in op.origins for name in each)
            raise unknown_name("precision", pattern, "node or op type", names)


def _named(imported: Imported, name: str) -> Array:
    tensors = next(iter(imported.tensors.values()))
    if name not in tensors:
        raise unknown_name("ranges", name, "tensor", tensors)
    array = tensors[name]
    if array.dtype != FLOAT32 or array.value is not None:
        raise InputError(f"ranges: {name!r} is not a float activation. Leave it out.")
    return array
