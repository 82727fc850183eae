"""Reads a .tflite file into graphs that the passes can work on."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from converter.importers.common.boundary import Boundary
from converter.importers.frontend import Imported
from converter.importers.tflite.rebuild import Rebuilder, rebuilt, twin_of
from converter.options.groups import Selection
from converter.tflite.reader import read_model
from converter.tflite.tensors import is_quantized, is_resource, may_lack_rank
from schemas import dims
from schemas.diagnostics import Diagnostics, InputError, UnsupportedError
from schemas.graph import Array, Graph

# Metadata about the file's own numbering of tensors and operators, which a conversion changes.
POSITIONAL_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata")


def import_tflite(path: Path, selection: Selection, log: Diagnostics) -> Imported:
    source = read_model(path)
    boundary = Boundary(selection, log)
    chosen, is_cut = boundary.signatures(source.signatures), boundary.is_cut
    if is_cut:
        _require_cuttable(chosen)
    signatures: dict[str, Graph] = {}
    tensors: dict[str, dict[str, Array]] = {}
    input_names: list[str] = []
    for key, graph in chosen.items():
        named = _by_name(graph)
        inputs = boundary.inputs(graph.input_names, named)
        outputs = boundary.outputs(graph.output_names, named | graph.named_outputs)
        starts = {x: _input(name, x, boundary) for name, x in inputs.items()}
        input_names += [*inputs, *(x.name for x in starts if x.name in selection.input_shapes)]
        rebuilder = Rebuilder(graph, starts)
        signatures[key] = rebuilder.graph(inputs, outputs, is_cut=is_cut)
        tensors[key] = {n: rebuilder.arrays[x] for n, x in named.items() if x in rebuilder.arrays}
    boundary.require_pins_among(input_names)

    stale = [name for name in POSITIONAL_METADATA if name in source.metadata]
    model = replace(
        source,
        signatures=signatures,
        metadata={name: data for name, data in source.metadata.items() if name not in stale},
        uncalled=[] if is_cut else list(map(rebuilt, source.uncalled)),
    )
    rounds = any(is_quantized(array) for graph in model.graphs() for array in graph.arrays())
    for name in stale:
        log.note(
            f"The metadata {name!r} was left out, as it numbers the source's tensors or operators."
        )
    if is_cut and "TFLITE_METADATA" in model.metadata:
        log.warn("TFLITE_METADATA still describes the model before the cut.")
    return Imported(model, tensors, path.stat().st_size, rounds=rounds)


def _require_cuttable(chosen: Mapping[str, Graph]) -> None:
    if len(chosen) > 1:
        raise InputError(
            f"A cut is made in one signature. Choose from {', '.join(chosen)} with `signature`."
        )
    if any(is_resource(x) for graph in chosen.values() for x in graph.arrays()):
        raise UnsupportedError(
            "The model has variables or hash tables, and a cut could lose what writes them. "
            "Convert it whole."
        )


def _by_name(graph: Graph) -> dict[str, Array]:
    named = {array.name: array for array in graph.arrays() if array.name}
    return named | graph.named_outputs | graph.named_inputs


def _input(name: str, old: Array, boundary: Boundary) -> Array:
    """Its shape may be given under the signature's name or under the tensor's."""
    new = twin_of(old)
    sizes = dims.open_as(None, old.shape)
    shapes = boundary.selection.input_shapes
    key = old.name if old.name in shapes and name not in shapes else name
    new.shape = boundary.shape(key, None if may_lack_rank(old) and key in shapes else sizes)
    new.data = None
    return new
