"""Collects the reference's outputs, which wait on disk until there is a file to compare."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from converter.comparison.comparison import FLOAT16_TOLERANCE, TOLERANCE
from converter.comparison.leeway import Undefined, domain_check
from converter.comparison.outputs import Output, describe_outputs
from converter.comparison.seeds import RECIPES, SeedRecipe, odd_samples, seeded_samples
from converter.importers.frontend import Imported
from converter.importers.tflite.reference import TfliteReference
from converter.reports.verification import SEEDED, OutputFigures, Verification
from converter.runtimes.process import RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Reference, Unavailable
from converter.samples.sample import Labels, Reader, Sample, labels_of
from converter.samples.split import SampleSplit
from converter.samples.storage import Spool
from converter.tflite.writer import write_model
from graph_transforms.context import Context
from graph_transforms.interface.signatures import distinct_signatures
from graph_transforms.passes import LEGALIZE, run_passes
from graph_transforms.quantize.source.fake_quant import has_roundings
from schemas.diagnostics import Diagnostics, InputError
from schemas.graph import Graph, Model
from schemas.interpreter import run_graph
from schemas.metrics import Metric
from schemas.ops.control import EndlessLoop
from schemas.ops.detection import DETECTION_POSTPROCESS

Case = tuple[Reader, Reader]  # inputs, and the reference's outputs
Given = Mapping[str, list[Reader]]  # the user's samples, by signature


@dataclass(kw_only=True)
class ReferenceOutputs:
    reference: str
    origin: str  # of the inputs
    outputs: Mapping[str, list[Output]]  # by signature, as are the cases
    cases: dict[str, list[Case]] = field(default_factory=dict)  # none if nothing can run here
    odd_cases: dict[str, list[Case]] = field(default_factory=dict)  # of unusual sizes
    source: Model | None = None  # as imported
    sampled: list[str] = field(default_factory=list)  # the signatures that had samples
    labels: dict[str, Labels] = field(default_factory=dict)  # of the cases, where all have one
    reused: int = 0  # samples that also served calibration
    rounds: bool = False  # the source is quantized
    has_float16: bool = False
    is_constant: bool = False  # the samples are, so figures from them mean nothing
    log: Diagnostics = field(default_factory=lambda: Diagnostics("comparison"))

    @property
    def is_complete(self) -> bool:
        return bool(self.cases) and all(self.cases.values())

    def tolerance_for(self, file: Model, is_quantized: bool) -> float | None:
        if self.rounds or is_quantized:
            return None
        return FLOAT16_TOLERANCE if self.has_float16 or _has_float16(file) else TOLERANCE

    def summary(
        self, runtimes: Iterable[str], outputs: Sequence[OutputFigures], metrics: Sequence[float]
    ) -> Verification:
        """`metrics` has the user's figure for each signature."""
        return Verification(
            verified=bool(outputs),
            verdict="verified" if outputs else "unverified",
            reference=self.reference,
            runtimes=tuple(dict.fromkeys(runtimes)),
            inputs=self.origin,
            sample_count=next((len(self.cases[key]) for key in self.sampled or self.cases), 0),
            reused_count=self.reused,
            outputs=tuple(each if self._is_real(each) else each.bare() for each in outputs),
            metric=float(np.min(metrics)) if metrics else None,
        )

    def _is_real(self, output: OutputFigures) -> bool:
        """An interval from seeded noise would tell nothing of real data."""
        is_seeded = self.sampled and output.signature in self.cases.keys() - self.sampled
        return self.origin != SEEDED and not is_seeded

    def metric_for(self, signature: str, metric: Metric | None) -> Metric | None:
        """Where there are samples, seeded inputs do not count."""
        return metric if signature in self.sampled or not self.sampled else None


class GraphReference(Reference):
    """Finds the faults of rewrites and of the exporter, but not those of the importer."""

    name = "the graph as imported"

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, worker: WorkerProcess, signature: str, sample: Sample) -> Sample:
        graph = self._model.signatures[signature]
        try:
            outputs = run_graph(graph, [sample[name] for name in graph.input_names])
        except (ArithmeticError, LookupError, ValueError) as error:
            raise RuntimeFailure(error) from error
        return dict(zip(graph.output_names, outputs, strict=True))


def graph_reference(model: Model) -> Reference:
    """numpy runs the graph, unless that has ops which only LiteRT knows."""
    if {op.spec for op in model.operators() if op.is_verbatim} <= {DETECTION_POSTPROCESS}:
        return GraphReference(model)
    runnable, file = model.copy(), io.BytesIO()
    run_passes(LEGALIZE, runnable, Context())
    write_model(runnable, file)
    reference = TfliteReference(file.getvalue())
    reference.name = GraphReference.name
    return reference


class ReferenceRun(AbstractContextManager["ReferenceRun"]):
    """The reference works in the background, from before the import, and writes to the spool."""

    def __init__(self, reference: Reference | None, worker: WorkerProcess, spool: Spool) -> None:
        self._reference, self._worker, self._spool = reference, worker, spool
        self._background = ThreadPoolExecutor(1)
        self._jobs: list[Future[Any]] = []
        if reference:
            self._jobs.append(self._background.submit(reference.start, worker))

    def __exit__(self, *_: object) -> None:
        if not all(job.done() for job in self._jobs):
            self._worker.kill()  # the thread may be waiting for it
        self._background.shutdown()

    def expect(self, imported: Imported, split: SampleSplit) -> "Future[ReferenceOutputs]":
        """The model may be rewritten from now on."""
        model, samples = imported.model, split.verification
        given = {key: list(map(self._spool.store_sample, samples[key])) for key in samples}
        blank = ReferenceOutputs(
            reference=GraphReference.name,
            origin=split.origin if given else SEEDED,
            outputs=describe_outputs(model),
            sampled=list(given),
            labels=labels_of(samples),
            reused=split.reused,
            is_constant=split.is_constant,
            rounds=imported.rounds or has_roundings(model),
            has_float16=_has_float16(model),
        )
        self._jobs.append(self._background.submit(self._ask, blank, model.copy(), given))
        return self._jobs[-1]

    def _ask(self, blank: ReferenceOutputs, model: Model, given: Given) -> ReferenceOutputs:
        log = Diagnostics("comparison")
        if self._reference:
            try:
                self._jobs[0].result()
                return self._collect(self._reference, blank, model, given)
            except Unavailable as error:
                log.note(
                    f"{self._reference.name} cannot run the source ({error}), so the file was "
                    f"compared with {GraphReference.name}, which does not check the import itself."
                )
        try:
            return self._collect(graph_reference(model), replace(blank, log=log), model, given)
        except Unavailable as error:
            log = Diagnostics("comparison")
            log.warn(f"Not verified: LiteRT cannot give the source's answers ({error}).")
            return replace(blank, sampled=[], labels={}, log=log)

    def _collect(
        self, reference: Reference, blank: ReferenceOutputs, model: Model, given: Given
    ) -> ReferenceOutputs:
        reference.prepare(self._worker, model, blank.rounds)
        cases, odd_cases, log = {}, {}, blank.log
        for key, graph in distinct_signatures(model).items():
            run = partial(reference.run, self._worker, key)
            if key in given:
                cases[key] = self._given_cases(run, given[key])
                continue
            run = partial(_where_defined, run, domain_check(graph))
            cases[key], failure, recipe = self._seeded_cases(run, graph)
            odd_cases[key] = self._odd_cases(run, graph, recipe) if cases[key] else []
            if not cases[key] and failure and isinstance(failure.__cause__, EndlessLoop):
                raise InputError(
                    f"On every seeded input, {failure}. Give `samples` on which it ends, "
                    "or turn `verify` off."
                )
            if not cases[key]:
                log.warn(
                    f"Not verified: {reference.name} cannot run signature {key!r} on seeded inputs "
                    f"({failure}). Give real inputs with `samples`."
                )
            elif failure:
                log.note(f"The source cannot run on one seeded input ({failure}).")
            elif given:
                log.note(f"Signature {key!r} was verified on seeded inputs.")
        self._worker.unload()
        found = replace(blank, cases=cases, odd_cases=odd_cases)
        return replace(found, reference=reference.name, source=model)

    def _given_cases(self, run: Callable[[Sample], Sample], given: list[Reader]) -> list[Case]:
        cases = []
        for number, sample in enumerate(given, 1):
            try:
                cases.append((sample, self._spool.store_sample(run(sample()))))
            except RuntimeFailure as error:
                raise InputError(
                    f"The source model cannot run on verification sample {number}: {error}. "
                    "Check that the sample's sizes and indices suit the model."
                ) from None
        return cases

    def _seeded_cases(
        self, run: Callable[[Sample], Sample], graph: Graph
    ) -> tuple[list[Case], RuntimeFailure | None, SeedRecipe]:
        """From the first recipe that gives no NaN, or else the least. Also why a sample failed."""
        attempts = []
        for recipe in RECIPES:
            cases, failure, nan_shares = [], None, []
            for sample in seeded_samples(graph, recipe):
                try:
                    outputs = run(sample)
                except RuntimeFailure as error:
                    failure = error
                    continue
                cases.append((self._spool.store_sample(sample), self._spool.store_sample(outputs)))
                nan_shares.append(sum(np.isnan(y).mean() for y in outputs.values() if y.size))
            attempts.append((max(nan_shares, default=np.inf), cases, failure, recipe))
            if cases and not any(nan_shares):
                break
        return min(attempts, key=lambda attempt: attempt[0])[1:]

    def _odd_cases(
        self, run: Callable[[Sample], Sample], graph: Graph, recipe: SeedRecipe
    ) -> list[Case]:
        cases = []
        for sample in odd_samples(graph, recipe):
            with suppress(RuntimeFailure, Unavailable):
                outputs = run(sample)
                cases.append((self._spool.store_sample(sample), self._spool.store_sample(outputs)))
        return cases


def _where_defined(
    run: Callable[[Sample], Sample], check: Callable[[Sample], None], sample: Sample
) -> Sample:
    outputs = run(sample)
    try:
        check(sample)
    except Undefined as error:
        raise RuntimeFailure(error) from None
    return outputs


def _has_float16(model: Model) -> bool:
    return any(array.dtype == np.float16 for graph in model.graphs() for array in graph.arrays())
