"""References that LiteRT runs: a .tflite source, and a graph with ops that only LiteRT knows."""

import io

from converter.comparison.references import GraphReference
from converter.importers.tflite.reference import TfliteReference
from converter.tflite.writer import write_model
from graph_transforms.legalize import legalize
from schemas.graph import Model


class WrittenGraphReference(TfliteReference):
    name = GraphReference.name

    def __init__(self) -> None:
        """The model comes with `prepare`."""

    def _content(self, model: Model) -> str | bytes:
        runnable, file = model.copy(), io.BytesIO()
        legalize(runnable)
        write_model(runnable, file)
        return file.getvalue()
