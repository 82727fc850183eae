"""A conversion from top to bottom: import, rewrite, calibrate, quantize, export, verify."""

from __future__ import annotations

from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from converter.calibration import calibrate
from converter.datasets import Datasets, channels_last, open_datasets
from converter.destination import Result, draft_for
from converter.exporter import min_runtime_version
from converter.importers.interface import Imported, unknown_name
from converter.options import Options
from converter.ports import GRID_TYPES, Ports, resolve_ports
from converter.report import FloatOp, Report, count_ops, signatures_of
from converter.sources import Source
from converter.verification import How, Verifier
from graph_transforms.fuse import fuse
from graph_transforms.layout import optimize_layout
from graph_transforms.legalize import legalize
from graph_transforms.ports import use_channels_last, use_int32
from graph_transforms.quantize.drop_fake_quant import drop_fake_quant
from graph_transforms.quantize.float16 import widen_float16_weights
from graph_transforms.quantize.plan import Scheme
from graph_transforms.quantize.quantize import quantize
from graph_transforms.signatures import merge_twin_signatures
from graph_transforms.simplify import simplify
from schemas import dims, ops
from schemas.errors import InputError, VerificationError
from schemas.graph import FLOAT32, INT32, Model, record_origin
from schemas.quantization import MinMax
from schemas.rules import check_quantization

if TYPE_CHECKING:
    from onnx import ModelProto


def run(
    given: str | PathLike[str] | ModelProto, destination: str | PathLike[str] | None, job: Options
) -> Result:
    source, mode = Source.of(given, job.selection), job.quantization.mode
    with ExitStack() as stack:
        target = None if destination is None else Path(destination)
        draft = stack.enter_context(draft_for(target, source.path))
        verifier = stack.enter_context(Verifier(source.reference())) if job.verify else None

        imported = source.load()
        model, notes, warnings = imported.model, imported.notes, imported.warnings
        if mode and imported.rounds:
            raise InputError(
                f"{source.path} is quantized already. Leave out `quantize`, or start from the "
                "float model."
            )
        merge_twin_signatures(model)
        ports = resolve_ports(model, job.interface, has_grids=mode is not None)
        entry = next(model.graphs())
        data = stack.enter_context(open_datasets(job.data, entry, calibrates=mode is not None))
        if verifier:
            verifier.expect(model, data.verification, data.origin)
        if mode:
            _mark_ranges(imported, job)
            widen_float16_weights(model)
            warnings += [
                f"Signature {key!r} stays float, as the samples are for the first signature. "
                "Convert it by itself, with `signature`."
                for key, graph in model.signatures.items()
                if graph is not entry
            ]
        elif job.data.calibration is not None or job.quantization.ranges:
            warnings.append("The file is float: `calibration` and `ranges` need `quantize`.")

        warnings += _rewrite(model, ports)
        float_ops = _quantize(model, ports, data, job) if mode else []
        draft.write(model)
        how = How(ports.nhwc, rounds=mode is not None or imported.rounds)
        verification = verifier.verify(draft.path, model, how) if verifier else None

        notes += [*data.notes, *(verification.notes if verification else ())]
        warnings += [*data.warnings, *(verification.warnings if verification else ())]
        report = Report(
            source=str(source.path) if source.path else None,
            destination=str(target) if target else None,
            quantize=mode,
            source_bytes=imported.source_bytes,
            file_bytes=draft.path.stat().st_size,
            min_runtime_version=min_runtime_version(model),
            signatures=signatures_of(model),
            op_counts=count_ops(model),
            float_ops=tuple(float_ops),
            calibration_samples=len(data.calibration or ()) if mode else 0,
            verification=verification,
            notes=(*notes, *_advice_on_shapes(model)),
            warnings=tuple(warnings),
        )
        return draft.publish(report)


def _mark_ranges(imported: Imported, job: Options) -> None:
    """A FAKE_QUANT keeps each array with a given range from being fused away."""
    graph = next(imported.model.graphs())
    for name, ends in job.quantization.ranges.items():
        if name not in imported.tensors:
            raise unknown_name("ranges", name, "tensor", imported.tensors)
        array = imported.tensors[name]
        if array.dtype != FLOAT32 or array.value is not None:
            raise InputError(f"ranges: {name!r} is not a float activation. Leave it out.")
        marker = ops.FAKE_QUANT(array, minmax=MinMax(*map(float, ends)))
        record_origin([marker], *(array.producer.origins if array.producer else ()))
        graph.replace(array, marker)


def _rewrite(model: Model, ports: Ports) -> list[str]:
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
        drop_fake_quant(graph)
    return legalize(model)


def _quantize(model: Model, ports: Ports, data: Datasets, job: Options) -> list[FloatOp]:
    measured = {}
    if data.calibration:
        samples = channels_last(data.calibration, ports.nhwc)
        measured = calibrate(model, samples, progress=job.progress)
    input_types, output_types = (
        {name: dtype for name, dtype in types.items() if dtype.name in GRID_TYPES}
        for types in (ports.input_types, ports.output_types)
    )
    scheme = Scheme(input_types=input_types, output_types=output_types)
    plan = quantize(next(model.graphs()), measured, scheme)
    if findings := check_quantization(model):
        raise VerificationError("The quantized model would break the kernels' rules:", findings)
    return [FloatOp(op.spec.name, op.place, reason) for op, reason in plan.floating.items()]


def _advice_on_shapes(model: Model) -> list[str]:
    if not any(op.spec is ops.SHAPE for op in model.operators()):
        return []
    return [
        f"Open dimensions of {name!r} leave shape arithmetic in the file, which GPU and NPU "
        f"delegates refuse. Pin them with `input_shapes`, or --input-shape {name}="
        + ",".join(str(dim) if isinstance(dim, int) else "SIZE" for dim in array.shape)
        for graph in model.entries()
        for name, array in zip(graph.input_names, graph.inputs, strict=True)
        if not dims.is_static(array.shape)
    ]
