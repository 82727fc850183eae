"""What a file is compared with."""

from __future__ import annotations

from converter.runtimes import RuntimeFailure, WorkerProcess
from converter.samples import Sample
from schemas.graph import Model
from schemas.interpreter import run_graph


class GraphReference:
    """Finds the faults of rewrites and of the exporter, but not those of the importer."""

    name = "the graph as imported"

    def __init__(self, model: Model) -> None:
        self.model = model.copy()

    def prepare(self, child: WorkerProcess, model: Model | None, rounds: bool = False) -> None:
        """It runs in this process, with numpy."""

    def run(self, child: WorkerProcess, signature: str, sample: Sample) -> Sample:
        graph = self.model.signatures[signature]
        try:
            outputs = run_graph(graph, [sample[name] for name in graph.input_names])
        except (ArithmeticError, LookupError, ValueError) as error:
            raise RuntimeFailure(error) from None
        return dict(zip(graph.output_names, outputs, strict=True))
