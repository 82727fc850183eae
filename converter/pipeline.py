"""A conversion from top to bottom: import, rewrite, calibrate, quantize, export, verify."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from converter import quantizing, targeting
from converter.comparison import How, Verifier
from converter.importers.frontend import Imported
from converter.importers.sources import Source, refuse_nan_weights
from converter.options.groups import Options
from converter.quantizing.accuracy import require_sqnr
from converter.reports.report import Report, count_ops, signatures_of
from converter.reports.result import Result
from converter.runtimes import WorkerProcess
from converter.runtimes.targets import TargetRun
from converter.samples import Samples
from converter.samples.split import channels_last, dequantized, open_datasets
from converter.system.atomic import atomic_file
from converter.system.collector import rare_collections
from converter.tflite.attachments import read_attachments, with_attachments
from converter.tflite.versions import min_runtime_version
from converter.tflite.writer import write_model
from graph_transforms.fuse import fuse, speed_up_float
from graph_transforms.interface.changes import Ports, resolve_ports
from graph_transforms.interface.io import use_channels_last, use_int32
from graph_transforms.interface.signatures import merge_twin_signatures
from graph_transforms.layout import optimize_layout
from graph_transforms.legalize import legalize
from graph_transforms.legalize.overwrites import copy_shared_views
from graph_transforms.quantize.drop_fake_quant import drop_fake_quant
from graph_transforms.quantize.forms import use_integer_forms
from graph_transforms.quantize.plan.precision import Scheme
from graph_transforms.quantize.source.codes import lower_encode_decode
from graph_transforms.quantize.source.fake_quant import has_roundings, resolve_fake_quant
from graph_transforms.quantize.source.float16 import keep_float16
from graph_transforms.settings import Deployment
from graph_transforms.simplify import simplify
from schemas import dims, ops
from schemas.diagnostics import VerificationError
from schemas.graph import INT32, Model

if TYPE_CHECKING:
    from onnx import ModelProto

MOST_ATTEMPTS = 6


def run(
    given: str | PathLike[str] | ModelProto,
    destination: str | PathLike[str] | None,
    job: Options,
    child: WorkerProcess | None = None,
) -> Result:
    """`child` is for the verification, if the caller has started one."""
    source, wanted = Source.of(given, job.selection), job.quantization
    source, pinned = targeting.pin_batch(source, job.deployment)
    with ExitStack() as stack:
        attachments = read_attachments(job.attachments)
        draft = stack.enter_context(atomic_file(destination, source.path))
        draft.refuse_overwriting([job.data.calibration, job.data.samples], "holds the samples")
        draft.refuse_overwriting(job.attachments, "is to be attached")
        verifier = stack.enter_context(Verifier(source.reference(), child)) if job.verify else None

        imported, ports, scheme = _load(source, job)
        draft.refuse_overwriting(imported.data_files, "is part of the source")
        refuse_nan_weights(imported)
        model = imported.model
        stack.enter_context(rare_collections(model))
        rounds = imported.rounds or has_roundings(model)
        how = How(ports.nhwc, rounds=bool(scheme or rounds))
        entry, calibrates = next(model.graphs()), wanted.mode is not None
        data = stack.enter_context(open_datasets(job.data, entry, calibrates=calibrates))
        if verifier:
            verifier.expect(model, data.verification, data.origin, rounds)

        samples, tried = data.calibration if calibrates else None, [wanted.precision]
        outcome = _transform(imported, ports, scheme, samples, job)
        # Rewrites and tuning depend on the precisions. Starting afresh gives the very file that
        # the same `precision` gives when the user sets it.
        while outcome.retry_with is not None:
            if outcome.retry_with in tried or len(tried) == MOST_ATTEMPTS:
                raise VerificationError(
                    f"No mix of precisions kept min_sqnr={wanted.min_sqnr:g} once it was tuned. "
                    "Ask for less, or pin layers with `precision`."
                )
            tried.append(outcome.retry_with)
            imported, ports, scheme = _load(source, job)
            scheme = scheme and replace(scheme, precision=tried[-1])
            outcome = _transform(imported, ports, scheme, samples, job)
        model, notes, warnings = imported.model, imported.notes, imported.warnings
        for graph in model.graphs():
            copy_shared_views(graph)
        model.archive = with_attachments(model.archive, attachments)
        left = targeting.require_support(model, job.deployment)
        with draft.open() as file:
            write_model(model, file, job.deployment.profile)
        imported.release()
        verification = verifier.verify(draft.path, model, how) if verifier else None
        require_sqnr(verification, wanted.min_sqnr)
        trial = TargetRun()
        if job.verify:
            trial = targeting.try_on_target(draft.path, model, job.deployment)
        # The target's own compiler knows better than the rules.
        left = [finding for finding in trial.findings if finding.rule == "target-cpu"] or left

        notes += [*pinned, *trial.notes]
        notes += [f"Left to the CPU: {finding.where}: {finding.message}." for finding in left]
        warnings += [str(finding) for finding in trial.findings if finding not in left]
        notes += [*data.notes, *outcome.notes, *(verification.notes if verification else ())]
        warnings += [*data.warnings, *outcome.warnings]
        warnings += verification.warnings if verification else ()
        report = Report(
            source=str(source.path) if source.path else None,
            destination=str(Path(destination)) if destination else None,
            quantize=outcome.mode,
            source_bytes=imported.source_bytes,
            file_bytes=draft.path.stat().st_size,
            min_runtime_version=min_runtime_version(model),
            signatures=signatures_of(model),
            op_counts=count_ops(model),
            float_ops=tuple(outcome.float_ops),
            calibration_samples=len(samples or ()),
            layers=tuple(outcome.layers),
            precision=dict(tried[-1]),
            target=job.deployment.target,
            arena_bytes=trial.arena_bytes,
            cpu_fallback=tuple(left),
            verification=verification,
            notes=(*notes, *_advice_on_shapes(model)),
            warnings=tuple(warnings),
        )
        return Result(report, draft.commit())


def _load(source: Source, job: Options) -> tuple[Imported, Ports, Scheme | None]:
    imported, wanted = source.load(), job.quantization
    model = imported.model
    merge_twin_signatures(model)
    if wanted.drop_fake_quant:
        for graph in model.graphs():
            resolve_fake_quant(graph, "drop")
    ports = resolve_ports(model, job.interface)
    ports = targeting.narrow_ports(model, ports, job.deployment, imported.notes)
    scheme = quantizing.scheme_for(imported, wanted, ports)
    if scheme:
        scheme = targeting.fit_scheme(scheme, job.deployment)
        quantizing.mark_given_ranges(imported, wanted)
    return imported, ports, scheme


def _transform(
    imported: Imported, ports: Ports, scheme: Scheme | None, samples: Samples | None, job: Options
) -> quantizing.Outcome:
    """Changes the imported model, and adds to its notes and warnings."""
    model, notes, warnings = imported.model, imported.notes, imported.warnings
    entry, wanted, outcome = next(model.graphs()), job.quantization, quantizing.Outcome()
    scheme = lower_encode_decode(entry, scheme)
    warnings += quantizing.prepare(imported, wanted, scheme)
    stays_float = not scheme and not any(op.spec is ops.FAKE_QUANT for op in model.operators())
    is_for_cpu = stays_float and job.deployment == Deployment()
    warnings += rewrite(model, ports, scheme if samples else None, job.deployment, is_for_cpu)
    imported.release()
    if scheme:
        samples = samples and channels_last(samples, ports.nhwc)
        samples = samples and dequantized(samples, scheme.input_grids)
        outcome = quantizing.finish(model, wanted, scheme, samples, job.progress)
    elif job.data.calibration is not None or wanted.ranges or wanted.default_range:
        warnings.append("The file is float: `calibration` and ranges need `quantize`.")
    if imported.has_float16_weights and not scheme:
        notes += keep_float16(model)
    return outcome


def rewrite(
    model: Model,
    ports: Ports,
    scheme: Scheme | None = None,
    deployment: Deployment | None = None,
    is_float_for_cpu: bool = False,
) -> list[str]:
    """`scheme` is given if the model will be calibrated, as integer forms have new arrays."""
    for graph in model.entries():
        use_channels_last(graph, ports.nhwc)
        narrowed = (
            [name for name, dtype in types.items() if dtype == INT32]
            for types in (ports.input_types, ports.output_types)
        )
        use_int32(graph, *narrowed)
    for graph in model.graphs():
        simplify(graph)
        optimize_layout(graph)
        fuse(graph)
        if is_float_for_cpu:
            speed_up_float(graph)
        if scheme and graph is model.entries()[0]:
            use_integer_forms(graph, scheme.mode_of, scheme.target.is_firmware)
        drop_fake_quant(graph)
        if deployment:
            targeting.fit_graph(graph, deployment, scheme)
    return legalize(model)


def _advice_on_shapes(model: Model) -> list[str]:
    if not any(op.spec is ops.SHAPE for op in model.operators()):
        return []
    return [
        f"Open dimensions of {name!r} leave shape arithmetic in the file, which GPU and NPU "
        f"delegates refuse. Pin them with `input_shapes`, or --input-shape {name}="
        + ",".join(map(str, dims.open_as("SIZE", array.shape)))
        for graph in model.entries()
        for name, array in graph.named_inputs.items()
        if not dims.is_static(array.shape)
    ]
