"""Reads a .tflite file into graphs that the passes can work on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from converter.importers.common.shapes import pinned
from converter.importers.frontend import Imported
from converter.importers.tflite.rebuild import Rebuilder, rebuilt, twin_of
from converter.options.groups import Selection
from converter.tflite.reader import read_model
from converter.tflite.tensors import is_quantized, is_resource, may_lack_rank
from schemas import dims
from schemas.diagnostics import Diagnostics, InputError, UnsupportedError, unknown_name
from schemas.graph import Array, Graph, Model

# Metadata about the file's own numbering of tensors and operators, which a conversion changes.
POSITIONAL_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata")


def import_tflite(path: Path, selection: Selection, log: Diagnostics) -> Imported:
    source = read_model(path)
    chosen = _chosen(source, selection)
    is_cut = bool(selection.inputs or selection.outputs)
    signatures: dict[str, Graph] = {}
    tensors: dict[str, dict[str, Array]] = {}
    input_names: list[str] = []
    unused_shapes = set(selection.input_shapes)
    for key, graph in chosen.items():
        inputs = _ports(graph, "inputs", selection.inputs, graph.named_inputs)
        outputs = _ports(graph, "outputs", selection.outputs, graph.named_outputs)
        starts = {x: _input(name, x, selection) for name, x in inputs.items()}
        unused_shapes -= {*inputs, *(array.name for array in starts)}
        input_names += inputs
        rebuilder = Rebuilder(graph, starts)
        signatures[key] = rebuilder.graph(inputs, outputs, is_cut=is_cut)
        named = _by_name(graph).items()
        tensors[key] = {n: rebuilder.arrays[x] for n, x in named if x in rebuilder.arrays}
    if unused_shapes:
        raise unknown_name("input_shapes", min(unused_shapes), "input", input_names)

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


def _chosen(source: Model, selection: Selection) -> dict[str, Graph]:
    chosen = source.signatures
    if (key := selection.signature) is not None:
        if key not in chosen:
            raise unknown_name("signature", key, "signature", chosen)
        chosen = {key: chosen[key]}
    if selection.inputs or selection.outputs:
        if len(chosen) > 1:
            raise InputError(
                f"A cut is made in one signature. Choose from {', '.join(chosen)} with `signature`."
            )
        if any(is_resource(x) for graph in chosen.values() for x in graph.arrays()):
            raise UnsupportedError(
                "The model has variables or hash tables, and a cut could lose what writes them. "
                "Convert it whole."
            )
    return chosen


def _by_name(graph: Graph) -> dict[str, Array]:
    named = {array.name: array for array in graph.arrays() if array.name}
    return named | graph.named_outputs | graph.named_inputs


def _ports(
    graph: Graph, option: str, cut: Sequence[str] | None, own: Mapping[str, Array]
) -> Mapping[str, Array]:
    if not cut:
        return own
    tensors = {**_by_name(graph), **own}
    for name in cut:
        if name not in tensors:
            raise unknown_name(option, name, "tensor", tensors)
    return {name: tensors[name] for name in cut}


def _input(name: str, old: Array, selection: Selection) -> Array:
    """Its shape may be given under the signature's name or under the tensor's."""
    new = twin_of(old)
    sizes = dims.open_as(None, old.shape)
    shapes = selection.input_shapes
    key = old.name if old.name in shapes and name not in shapes else name
    given = pinned(key, None if may_lack_rank(old) and key in shapes else sizes, shapes)
    new.shape = tuple(size if isinstance(size, int) else dims.symbol() for size in given)
    new.data = None
    return new
