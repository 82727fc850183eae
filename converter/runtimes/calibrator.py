"""Runs graphs on the calibration samples in LiteRT, for the transforms that need measurements."""

import copy
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from converter.runtimes import Crashed, RuntimeFailure, WorkerProcess
from converter.samples import Sample, Samples
from converter.tflite.writer import write_model
from graph_transforms.legalize.overwrites import copy_shared_views
from schemas import builder as b
from schemas.diagnostics import InputError, VerificationError
from schemas.graph import Array, Graph, Model, Values

PROBE = "probe"


@dataclass(frozen=True)
class LiteRtCalibrator:
    """Implements the `Calibrator` protocol. Several may take turns with one worker."""

    child: WorkerProcess
    samples: Samples
    progress: bool = False

    def __len__(self) -> int:
        return len(self.samples)

    def observe(
        self, graph: Graph, arrays: Sequence[Array], limit: int | None = None
    ) -> Iterator[list[Values]]:
        for answers in self._ask(graph, arrays, limit, "run"):
            pairs = zip(arrays, answers, strict=True)
            yield [a.quantization.dequantize(x) if a.quantization else x for a, x in pairs]

    def extremes(
        self, graph: Graph, arrays: Sequence[Array], by_channel: bool
    ) -> Iterator[list[Values]]:
        return self._ask(graph, arrays, None, "extremes", by_channel)

    def _ask(
        self, graph: Graph, arrays: Sequence[Array], limit: int | None, request: str, *rest: Any
    ) -> Iterator[list[Values]]:
        count = min(limit or len(self), len(self)) if arrays else 0
        indices = [index * len(self) // count for index in range(count)]
        with tempfile.TemporaryDirectory(prefix="toucan-") as folder:
            path = Path(folder, "probe.tflite")
            with path.open("wb") as file:
                write_model(Model({PROBE: _with_outputs(graph, arrays)}), file)
            answers: Iterable[Sample] = self._answers(path, graph, indices, request, rest)
            if self.progress:
                from tqdm import tqdm

                answers = tqdm(answers, "Calibrating", count, leave=False, unit="sample")
            for answer in answers:
                yield [answer[str(number)] for number in range(len(arrays))]

    def _answers(
        self, path: Path, graph: Graph, indices: list[int], request: str, rest: tuple[Any, ...]
    ) -> Iterator[Sample]:
        def read(index: int) -> Sample:
            sample, ports = self.samples[index], graph.named_inputs.items()
            return {name: np.asarray(sample[name], array.dtype, "C") for name, array in ports}

        if not indices:
            return
        sample = read(indices[0])
        try:
            self.child.call("load_litert", str(path), True)
            self.child.call("allocate", PROBE, {name: x.shape for name, x in sample.items()})
        except RuntimeFailure as error:
            raise VerificationError(
                f"LiteRT cannot load the model to measure it: {error}"
            ) from None
        self.child.send(request, PROBE, sample, *rest)
        for index, following in zip(indices, [*indices[1:], None], strict=True):
            sample = {} if following is None else read(following)
            answer = self._receive(index)
            if following is not None:  # the child runs it while the caller works on this answer
                self.child.send(request, PROBE, sample, *rest)
            yield answer
        self.child.call("unload")

    def _receive(self, index: int) -> Sample:
        try:
            return dict(self.child.receive())
        except Crashed as error:
            raise VerificationError(f"LiteRT failed during calibration: {error}") from None
        except RuntimeFailure as error:
            raise InputError(
                f"The model cannot run on calibration sample {index + 1}: {error}. "
                "Check that the sample's sizes and indices suit the model."
            ) from None


def _with_outputs(graph: Graph, arrays: Sequence[Array]) -> Graph:
    view = copy.copy(graph)
    view.output_names, view.outputs = list(map(str, range(len(arrays)))), list(arrays)
    probe = view.copy()
    for array in probe.arrays():
        if array.trained and array.data is None and not array.quantization:
            # A trained range may stand in for a ReLU.
            probe.replace(array, b.clamp(array, *array.trained.minmax))
    for each in Model({PROBE: probe}).graphs():
        copy_shared_views(each)
    return probe
