"""The right answers for an ONNX model are onnxruntime's."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from converter.options.groups import Selection
from converter.runtimes import Crashed, RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Unavailable
from converter.samples import Sample
from schemas import dims
from schemas.graph import Model
from schemas.ops.suppression import NON_MAX_SUPPRESSION_V4

if TYPE_CHECKING:
    from onnx import ModelProto


class OnnxReference:
    name = "onnxruntime"

    def __init__(self, source: Path | ModelProto, selection: Selection) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self._pads_nms = selection.pad_nms
        self._is_whole = not (selection.inputs or selection.outputs)
        self._is_pinned = bool(selection.input_shapes)

    def prepare(self, child: WorkerProcess, model: Model | None, rounds: bool = False) -> None:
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

    def run(self, child: WorkerProcess, signature: str, sample: Sample) -> Sample:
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

    def _load_whole(self, child: WorkerProcess) -> None:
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
