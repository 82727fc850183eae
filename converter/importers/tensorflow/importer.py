"""Reads a GraphDef or a SavedModel into graphs of TFLite builtins."""

from pathlib import Path

from converter.importers.frontend import Imported

# Importing these fills the tables of lowerings and handlers.
from converter.importers.tensorflow import dataflow, lists, ops, protos  # noqa: F401
from converter.importers.tensorflow.boundary import Boundary
from converter.importers.tensorflow.decoding import type_name
from converter.importers.tensorflow.ends import PLACEHOLDERS
from converter.importers.tensorflow.files import File
from converter.importers.tensorflow.protos import Message
from converter.importers.tensorflow.scope import INVALID
from converter.importers.tensorflow.values import Failed, obstacles
from converter.options.groups import Selection
from schemas.diagnostics import (
    ConversionError,
    Diagnostics,
    InputError,
    InvalidOperands,
    UnsupportedError,
    unknown_name,
)
from schemas.graph import Model

OTHER_FLOATS = {"double": "float64", "half": "float16", "bfloat16": "bfloat16"}


def import_tensorflow(path: Path, selection: Selection, log: Diagnostics) -> Imported:
    file = File(path, selection.tags, selection.allow_custom_ops, selection.pad_nms)
    imported = Imported(Model({}), {}, file.total_bytes)
    graphs, failures = imported.model.signatures, dict[str, Failed]()
    unsigned = {} if file.signatures else file.nodes
    input_names = [name for name, node in unsigned.items() if node.op in PLACEHOLDERS]
    for name, signature in _chosen(file, selection).items():
        input_names += signature.inputs
        try:
            boundary = Boundary(file, signature, selection)
            input_names += boundary.input_names
            graphs[name] = boundary.graph(name)
            imported.tensors[name] = boundary.tensors(graphs[name])
        except Failed as blocked:
            failures[name] = blocked
        except InvalidOperands as error:
            raise InputError(f"{file.path} is damaged: {error}. Export it again.") from error
        else:
            for note in boundary.notes:
                log.note(note)
            for warning in boundary.warnings:
                log.warn(warning)
    for name in selection.input_shapes:
        if name not in input_names:
            raise unknown_name("input_shapes", name, "input", dict.fromkeys(input_names))
    if blocked_by := obstacles(failures.values()):
        raise _refusal(blocked_by, list(failures), list(graphs))
    seen = set(map(type_name, file.types_seen))
    for kind, name in OTHER_FLOATS.items():
        if kind in seen:
            log.warn(f"The model's {name} values are computed in float32.")
    return imported


def _chosen(file: File, selection: Selection) -> dict[str, Message]:
    signatures = file.signatures or {"serving_default": protos.new("SignatureDef")}
    name = selection.signature
    if name is None and (selection.inputs or selection.outputs):
        name = next(iter(signatures))  # a cut goes through one graph
    if name is not None and name not in signatures:
        raise unknown_name("signature", name, "signature", signatures)
    return signatures if name is None else {name: signatures[name]}


def _refusal(blocked: Failed, failed: list[str], converted: list[str]) -> ConversionError:
    others = f"Only {', '.join(map(repr, converted))} can be converted; pick one with `signature`."
    for finding in blocked.findings:
        if finding.rule == INVALID:
            message = f"{finding.where}: {finding.message}. {finding.remedy}"
            return InputError(f"{message} {others}" if converted else message)
    if not converted:
        return UnsupportedError("The model cannot be converted:", blocked.findings)
    obstacle = f"In the way of {', '.join(map(repr, failed))}:"
    return UnsupportedError(f"{others} {obstacle}", blocked.findings)
