"""Reads an ONNX model into a graph of TFLite builtins."""

from pathlib import Path

from converter.importers.common.boundary import Boundary, arrays_among
from converter.importers.common.obstacles import Failed
from converter.importers.frontend import Imported
from converter.importers.onnx import ops as lowerings  # noqa: F401
from converter.importers.onnx.names import require_text_names
from converter.importers.onnx.ports import OnnxPorts
from converter.importers.onnx.protos import ModelProto, TensorProto
from converter.importers.onnx.scope import OnnxScope
from converter.importers.onnx.storage import FLOATS, OnnxFile, type_name
from converter.options.groups import Selection
from schemas import ops
from schemas.diagnostics import Diagnostics, InputError
from schemas.graph import Model

KNOWN_OPSET = 23  # by every version of onnx that Toucan accepts


def import_onnx(source: Path | ModelProto, selection: Selection, log: Diagnostics) -> Imported:
    storage = OnnxFile(source)
    require_text_names(storage.model)
    boundary = Boundary(selection, log)
    ports = OnnxPorts(storage, boundary)
    inputs = ports.inputs()
    scope = OnnxScope.of_model(storage, inputs, selection, log)
    if not scope.opsets:
        raise InputError("The model names no opset. Export it again.")
    results = zip(ports.output_names, scope.compute(ports.output_names), strict=True)
    outputs = {name: ports.output(name, value) if value else Failed() for name, value in results}
    graph = boundary.graph(storage.model.graph.name, inputs, outputs)

    boundary.warn_of_floats(map(type_name, storage.values_read), ["float64"])
    if (opset := scope.opsets.get("", 0)) > KNOWN_OPSET:
        from onnx import defs

        if opset > (newest := defs.onnx_opset_version()):
            log.warn(f"Opset {opset} is read as opset {newest}, the newest that onnx knows.")
    floats = sum(storage.values_read[code] for code in FLOATS)
    operators = graph.operators()
    return Imported(
        Model({"serving_default": graph}),
        {"serving_default": arrays_among(scope.values)},
        storage.total_bytes,
        data_files=list(storage.mapped),
        rounds=any(op.spec is ops.ENCODE for op in operators),
        has_float16_weights=storage.values_read[TensorProto.FLOAT16] > 0.9 * floats,
        keeps_grids=any(
            op.spec is ops.FAKE_QUANT or any(x.trained for x in op.inputs) for op in operators
        ),
        release=storage.release,
    )
