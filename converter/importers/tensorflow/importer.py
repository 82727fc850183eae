"""Reads a GraphDef or a SavedModel into graphs of TFLite builtins."""

from pathlib import Path

from converter.importers.common.boundary import Boundary
from converter.importers.common.obstacles import Failed, obstacles
from converter.importers.frontend import Imported

# Importing `dataflow` and `ops` fills the tables of handlers and lowerings.
from converter.importers.tensorflow import dataflow, ops, protos  # noqa: F401
from converter.importers.tensorflow.decoding import type_name
from converter.importers.tensorflow.ends import PLACEHOLDERS
from converter.importers.tensorflow.files import File
from converter.importers.tensorflow.signatures import SignatureImport
from converter.options.groups import Selection
from schemas.diagnostics import Diagnostics, InputError, InvalidOperands, UnsupportedError
from schemas.graph import Model


def import_tensorflow(path: Path, selection: Selection, log: Diagnostics) -> Imported:
    file, boundary = File(path, selection), Boundary(selection, log)
    chosen = boundary.signatures(file.signatures or {"serving_default": protos.new("SignatureDef")})
    imported = Imported(Model({}), {}, file.total_bytes)
    graphs = imported.model.signatures
    failures: dict[str, Failed] = {}
    unsigned = {} if file.signatures else file.nodes
    input_names = [name for name, node in unsigned.items() if node.op in PLACEHOLDERS]
    for name in list(chosen)[:1] if boundary.is_cut else chosen:  # a cut goes through one graph
        input_names += chosen[name].inputs
        try:
            signature = SignatureImport(file, chosen[name], boundary)
            input_names += signature.inputs
            graphs[name] = signature.graph(name)
            imported.tensors[name] = signature.tensors(graphs[name])
        except Failed as failure:
            failures[name] = failure
        except InvalidOperands as error:
            raise InputError(f"{file.path} is damaged: {error}. Export it again.") from error
    boundary.require_pins_among(input_names)
    if failed := obstacles(failures.values()):
        if not graphs:
            raise failed
        others = f"Only {', '.join(map(repr, graphs))} can be converted; pick one with `signature`."
        if failed.fault:
            raise InputError(f"{failed.refusal()} {others}")
        names = ", ".join(map(repr, failures))
        raise UnsupportedError(f"{others} In the way of {names}:", failed.findings)
    boundary.warn_of_floats(map(type_name, file.types_seen), ["float64", "float16", "bfloat16"])
    return imported
