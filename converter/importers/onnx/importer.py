"""Reads an ONNX model into a graph of TFLite builtins."""

from pathlib import Path

from converter.importers.frontend import Imported

# Importing these fills the table of lowerings.
from converter.importers.onnx import (  # noqa: F401
    activations,
    constants,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    integer_ops,
    matrices,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    randomness,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    spectra,
    unique,
)
from converter.importers.onnx.boundary import Boundary, widened
from converter.importers.onnx.names import require_text_names
from converter.importers.onnx.protos import ModelProto, TensorProto
from converter.importers.onnx.scope import Scope
from converter.importers.onnx.storage import FLOATS, OnnxFile
from converter.options.groups import Selection
from schemas import ops
from schemas.diagnostics import Diagnostics, InputError, UnsupportedError
from schemas.graph import Array, Graph, Model

KNOWN_OPSET = 23  # by every version of onnx that Toucan accepts


def import_onnx(source: Path | ModelProto, selection: Selection, log: Diagnostics) -> Imported:
    storage = OnnxFile(source)
    require_text_names(storage.model)
    boundary = Boundary(storage, selection)
    inputs = boundary.inputs()
    scope = Scope.of_model(storage, widened(inputs), boundary.findings)
    scope.pad_nms = selection.pad_nms
    if not scope.opsets:
        raise InputError("The model names no opset. Export it again.")
    results = zip(boundary.output_names, scope.compute(boundary.output_names), strict=True)
    outputs = {name: boundary.output(name, array) for name, array in results if array}
    if boundary.findings:
        findings = dict.fromkeys(boundary.findings)
        raise UnsupportedError("The model cannot be converted:", findings)

    for warning in boundary.warnings + scope.warnings:
        log.warn(warning)
    if TensorProto.DOUBLE in storage.types_seen:
        log.warn("The model's float64 values are computed in float32.")
    if (opset := scope.opsets.get("", 0)) > KNOWN_OPSET:
        from onnx import defs

        if opset > (newest := defs.onnx_opset_version()):
            log.warn(f"Opset {opset} is read as opset {newest}, the newest that onnx knows.")
    graph = Graph({name: x for name, x in inputs.items() if x}, outputs, storage.model.graph.name)
    tensors = {name: array for name, array in scope.values.items() if isinstance(array, Array)}
    model = Model({"serving_default": graph})
    imported = Imported(model, {"serving_default": tensors}, storage.total_bytes)
    imported.release, imported.data_files = storage.release, list(storage.mapped)
    floats = [storage.values_read[code] for code in FLOATS]
    imported.has_float16_weights = storage.values_read[TensorProto.FLOAT16] > 0.9 * sum(floats)
    operators = graph.operators()
    imported.rounds = any(op.spec is ops.ENCODE for op in operators)
    imported.keeps_grids = any(
        op.spec is ops.FAKE_QUANT or any(x.trained for x in op.inputs) for op in operators
    )
    return imported
