"""What a file is compared with."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from converter.importers.interface import Selection
from converter.importers.lowering import MISFITS
from converter.runtimes import Child, Crashed, RuntimeFailure
from converter.samples import Sample
from schemas import dims
from schemas.graph import Model
from schemas.interpreter import run_graph
from schemas.ops.suppression import NON_MAX_SUPPRESSION_V4

if TYPE_CHECKING:
    from onnx import ModelProto


class Unavailable(Exception):
    """The reference cannot run this model on any input."""


class Reference(Protocol):
    name: str

    def prepare(self, child: Child, model: Model | None, rounds: bool = False) -> None:
        """Called before the import with None, then with the model and whether it is quantized."""

    def run(self, child: Child, signature: str, sample: Sample) -> Sample:
        """The outputs by name. Raises RuntimeFailure if the sample does not suit the model."""


class OnnxReference:
    name = "onnxruntime"

    def __init__(self, source: Path | ModelProto, selection: Selection) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self._pads_nms = selection.pad_nms
        self._is_whole = not (selection.inputs or selection.outputs)
        self._is_pinned = bool(selection.input_shapes)

    def prepare(self, child: Child, model: Model | None, rounds: bool = False) -> None:
        specs = {op.spec for op in model.operators()} if model and self._pads_nms else ()
        if NON_MAX_SUPPRESSION_V4 in specs:
            raise Unavailable("it has no padded NonMaxSuppression")
        try:
            if model is None:
                self._load_whole(child)
                return
            graph = next(model.graphs())
            ports = graph.named_inputs
            types = {name: x.dtype.name for name, x in ports.items()}
            self._part = types, graph.output_names[:], rounds
            if self._is_whole and self._is_pinned:
                shapes = {name: dims.open_as(None, x.shape) for name, x in ports.items()}
                self._is_whole = child.call("takes", shapes)
            if not self._is_whole:  # only the import knows a cut's types
                child.call("load_onnx_part", *self._location(), *self._part)
            elif rounds:
                child.call("avoid_saturation", *self._location())
        except RuntimeFailure as error:
            raise Unavailable(error) from None

    def run(self, child: Child, signature: str, sample: Sample) -> Sample:
        try:
            return dict(child.call("run", signature, sample))
        except RuntimeFailure as error:
            if isinstance(error, Crashed) or "NOT_IMPLEMENTED" in str(error):
                raise Unavailable(error) from None
            if not (self._is_whole and self._is_pinned):
                raise
        self._is_whole = False  # the shapes that the model declares inside may be the obstacle
        try:
            child.call("load_onnx_part", *self._location(), *self._part)
        except RuntimeFailure as error:
            raise Unavailable(error) from None
        return self.run(child, signature, sample)

    def _load_whole(self, child: Child) -> None:
        """Pinned shapes mostly suit the model as it is, which spares writing it anew."""
        try:
            if self._is_whole:
                child.call("load_onnx", *self._location())
        except RuntimeFailure as error:
            if isinstance(error, Crashed) or not self._is_pinned:
                raise
            self._is_whole = False

    def _location(self) -> tuple[str | bytes, str]:
        if isinstance(self._source, Path):
            return str(self._source), str(self._source.parent)
        return self._source.SerializeToString(), str(Path.cwd())


class GraphReference:
    """Finds the faults of rewrites and of the exporter, but not those of the importer."""

    name = "the graph as imported"

    def __init__(self, model: Model) -> None:
        self.model = model.copy()

    def prepare(self, child: Child, model: Model | None, rounds: bool = False) -> None:
        """It runs in this process, with numpy."""

    def run(self, child: Child, signature: str, sample: Sample) -> Sample:
        graph = self.model.signatures[signature]
        try:
            outputs = run_graph(graph, [sample[name] for name in graph.input_names])
        except MISFITS as error:
            raise RuntimeFailure(error) from None
        return dict(zip(graph.output_names, outputs, strict=True))
