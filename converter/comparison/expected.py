"""Collects the reference's outputs, which wait on disk until there is a file to compare."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from converter.comparison.outputs import Output, describe_outputs
from converter.comparison.references import GraphReference, graph_reference
from converter.comparison.seeds import RECIPES, seeded_samples
from converter.runtimes import RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Reference, Unavailable
from converter.samples.sample import Reader, Sample
from converter.samples.storage import open_spool
from graph_transforms.interface.signatures import distinct_signatures
from schemas.diagnostics import Diagnostics, InputError
from schemas.graph import Graph, Model
from schemas.metrics import Metric
from schemas.ops.control import EndlessLoop

Case = tuple[Reader, Reader]  # inputs, and the reference's outputs
SEEDED = "seeded inputs"


@dataclass(kw_only=True)
class ReferenceOutputs:
    reference: str
    origin: str  # of the inputs
    outputs: Mapping[str, list[Output]]  # by signature, as are the cases
    cases: dict[str, list[Case]] = field(default_factory=dict)  # none if nothing can run here
    sampled: list[str] = field(default_factory=list)  # the signatures that had samples
    rounds: bool = False  # the source is quantized
    has_float16: bool = False
    log: Diagnostics = field(default_factory=lambda: Diagnostics("comparison"))

    @property
    def sample_count(self) -> int:
        return next((len(self.cases[key]) for key in self.sampled or self.cases), 0)

    def metric_for(self, signature: str, function: Callable[..., float] | None) -> Metric | None:
        """Where there are samples, seeded inputs do not count."""
        counts = signature in self.sampled or not self.sampled
        return Metric(function) if function and counts else None


class ReferenceRun:
    """A context manager. The reference works in the background, from before the import."""

    def __init__(self, reference: Reference | None, worker: WorkerProcess) -> None:
        self._reference, self._worker = reference, worker
        self._jobs: list[Future[Any]] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._spool = stack.enter_context(open_spool())
            self._background = stack.enter_context(ThreadPoolExecutor(1))
            if self._reference:
                self._jobs.append(self._background.submit(self._reference.start, self._worker))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if not all(job.done() for job in self._jobs):
            self._worker.kill()  # the thread may be waiting for it
        self._resources.close()

    def expect(
        self, model: Model, samples: Mapping[str, Iterable[Sample]], origin: str, rounds: bool
    ) -> "Future[ReferenceOutputs]":
        """`model` is as imported, and may be rewritten from now on."""
        given = {key: list(map(self._spool.store_sample, samples[key])) for key in samples}
        blank = ReferenceOutputs(
            reference=GraphReference.name,
            origin=origin if given else SEEDED,
            outputs=describe_outputs(model),
            sampled=list(given),
            rounds=rounds,
            has_float16=has_float16(model),
        )
        self._jobs.append(self._background.submit(self._ask, blank, model.copy(), given))
        return self._jobs[-1]

    def _ask(
        self, blank: ReferenceOutputs, model: Model, given: Mapping[str, list[Reader]]
    ) -> ReferenceOutputs:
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
            return replace(blank, sampled=[], log=log)

    def _collect(
        self,
        reference: Reference,
        blank: ReferenceOutputs,
        model: Model,
        given: Mapping[str, list[Reader]],
    ) -> ReferenceOutputs:
        reference.prepare(self._worker, model, blank.rounds)
        cases, log = {}, blank.log
        for key, graph in distinct_signatures(model).items():
            run = partial(reference.run, self._worker, key)
            if key in given:
                cases[key] = self._given_cases(run, given[key])
                continue
            cases[key], failure = self._seeded_cases(run, graph)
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
        return replace(blank, reference=reference.name, cases=cases)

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
    ) -> tuple[list[Case], RuntimeFailure | None]:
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
            attempts.append((max(nan_shares, default=np.inf), cases, failure))
            if cases and not any(nan_shares):
                break
        return min(attempts, key=lambda attempt: attempt[0])[1:]


def has_float16(model: Model) -> bool:
    return any(array.dtype == np.float16 for graph in model.graphs() for array in graph.arrays())
