"""The right answers for a .tflite source are LiteRT's."""

import re
from pathlib import Path

import numpy as np

from converter.options.groups import Selection
from converter.runtimes import Crashed, RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Unavailable
from converter.samples import Sample
from schemas.graph import Model

MISSING_KERNEL = re.compile(r"unresolved custom op: \S*\w|Select TensorFlow op\(s\)|Didn't find op")


def may_have_state(model: Model) -> bool:
    return model.has_state


class TfliteReference:
    name = "LiteRT"

    def __init__(self, source: Path) -> None:
        self._source = source.absolute()

    @classmethod
    def unless_cut(cls, source: Path, selection: Selection) -> "TfliteReference | None":
        return None if selection.inputs or selection.outputs else cls(source)

    def prepare(self, child: WorkerProcess, model: Model | None, rounds: bool = False) -> None:
        if model is None:
            return
        for graph in model.entries():
            if any(array.dtype.kind not in "biuf" for array in graph.inputs + graph.outputs):
                raise Unavailable("only real numbers are compared, and a port has another type")
        self._may_vary = any(graph.effects for graph in model.graphs())
        try:
            child.call("load_litert", self._content(model), True, model.has_state)
            for key, graph in model.signatures.items():
                child.call("name_ports", key, graph.input_names, graph.output_names)
        except RuntimeFailure as error:
            raise Unavailable(error) from None

    def run(self, child: WorkerProcess, signature: str, sample: Sample) -> Sample:
        inputs = {name: np.asarray(values, order="C") for name, values in sample.items()}
        try:
            outputs = dict(child.call("run", signature, inputs))
            again = child.call("run", signature, inputs) if self._may_vary else outputs
        except RuntimeFailure as error:
            if missing := MISSING_KERNEL.search(str(error)):
                raise Unavailable(f"it lacks a kernel: {missing[0]}") from None
            if isinstance(error, Crashed):
                raise Unavailable(error) from None
            raise
        if any(again[name].tobytes() != values.tobytes() for name, values in outputs.items()):
            raise Unavailable("they are random")
        return outputs

    def _content(self, model: Model) -> str | bytes:
        return str(self._source)
