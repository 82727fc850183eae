"""The right answers for an ONNX model are onnxruntime's."""

from pathlib import Path
from typing import Any

from converter.options.groups import Selection
from converter.runtimes.process import Crashed, RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Reference, Unavailable, or_unavailable
from converter.samples.sample import Sample
from schemas import dims
from schemas.graph import Model
from schemas.ops.detection import NON_MAX_SUPPRESSION_V4

SESSION = Path(__file__).with_name("session.py"), "OnnxSession"


class OnnxReference(Reference):
    name = "onnxruntime"

    def __init__(self, source: Any, selection: Selection) -> None:
        """The source is a path or a ModelProto."""
        self._source = source.absolute() if isinstance(source, Path) else source
        self._selection = selection
        self._may_have_stale_shapes = bool(selection.input_shapes)

    def start(self, worker: WorkerProcess) -> None:
        if isinstance(self._source, Path):
            content, folder = str(self._source), self._source.parent
        else:
            content, folder = self._source.SerializeToString(), Path.cwd()
        is_cut = bool(self._selection.inputs or self._selection.outputs)
        with or_unavailable():
            worker.load(*SESSION, content, str(folder), is_cut, bool(self._selection.input_shapes))

    def prepare(self, worker: WorkerProcess, model: Model, rounds: bool) -> None:
        specs = {op.spec for op in model.operators()} if self._selection.pad_nms else ()
        if NON_MAX_SUPPRESSION_V4 in specs:
            raise Unavailable("it has no padded NonMaxSuppression")
        (graph,) = model.entries()
        types = {name: x.dtype.name for name, x in graph.named_inputs.items()}
        shapes = {name: dims.open_as(None, x.shape) for name, x in graph.named_inputs.items()}
        with or_unavailable():
            worker.call("prepare", types, shapes, graph.output_names, rounds)

    def run(self, worker: WorkerProcess, signature: str, sample: Sample) -> Sample:
        try:
            return dict(worker.call("run", sample))
        except RuntimeFailure as error:
            if isinstance(error, Crashed) or "NOT_IMPLEMENTED" in str(error):
                raise Unavailable(error) from None
            if not self._may_have_stale_shapes:
                raise
        self._may_have_stale_shapes = False  # those inside the model may be the obstacle
        with or_unavailable():
            worker.call("open_part")
        return self.run(worker, signature, sample)
