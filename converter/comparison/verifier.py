"""The order of work: the reference in the background, then the file on each set of kernels."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from converter.comparison.answers import Answers, Case, Spool, collect
from converter.comparison.comparison import FLOAT16_TOLERANCE, REPORT_IT, TOLERANCE, Comparison
from converter.comparison.litert import WrittenGraphReference
from converter.comparison.outputs import describe
from converter.comparison.references import GraphReference
from converter.comparison.runs import Runner
from converter.comparison.seeds import RECIPES
from converter.importers.tflite.reference import may_have_state
from converter.reports.verification import How, Verification
from converter.runtimes import RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Reference, Unavailable
from converter.samples import Sample, Samples
from converter.samples.sample import Reader
from schemas.diagnostics import VerificationError
from schemas.graph import Model, Values
from schemas.ops.detection import DETECTION_POSTPROCESS

XNNPACK, BUILTIN = "XNNPACK", "builtin kernels"
BUILTIN_MACS = 500_000_000  # for each sample; the builtin kernels can be 50 times slower
BUILTIN_SAMPLES = len(RECIPES[0].sizes)


class Verifier:
    """A context manager. See the package's docstring for the calls."""

    _answers: Future[Answers]

    def __init__(
        self, reference: Reference | None = None, child: WorkerProcess | None = None
    ) -> None:
        self._reference, self._given_child = reference, child

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._spool = Spool(stack.enter_context(tempfile.TemporaryFile()))
            self._child = self._given_child or WorkerProcess()
            stack.callback(lambda: self._child.close())
            self._background = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(lambda: self._child.kill())  # first, as the thread may be waiting for it
            if self._reference:
                self._started = self._background.submit(self._reference.prepare, self._child, None)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def expect(
        self,
        model: Model,
        samples: Samples | Sequence[Sample] | None = None,
        origin: str = "given samples",
        rounds: bool = False,
    ) -> None:
        """Set the reference to work. `model` is as imported, and may be rewritten from now on."""
        given = [self._spool.store(sample) for sample in samples or ()]
        self._origin = origin if given else "seeded inputs"
        self._outputs = {
            key: [describe(key, *port) for port in g.named_outputs.items()]
            for key, g in model.signatures.items()
        }
        self._float16, self._source_rounds = has_float16(model), rounds
        self._answers = self._background.submit(self._ask, GraphReference(model), given)

    def answers(self) -> Answers:
        """Waits for the reference. They can be read until the context ends."""
        return self._answers.result()

    def verify(self, path: Path, model: Model, how: How) -> Verification:
        """Check the file at `path`, which was written from `model`."""
        answers = self._answers.result()
        if not answers.can_run:
            return Verification(
                False, answers.reference, (), self._origin, 0, (), (), (*answers.warnings,)
            )
        if not self._child.alive:  # the reference crashed it
            self._child.close()
            self._child = WorkerProcess()
        how = replace(how, float16=how.float16 or self._float16 or has_float16(model))
        notes, warnings = list(answers.notes), list(answers.warnings)
        fast = self._run_file(XNNPACK, path, model, how, warnings)
        plain = self._run_file(BUILTIN, path, model, how, warnings)
        if len(plain) < len(fast):
            notes.append(
                f"The {BUILTIN} loaded the file, but do not run what takes over "
                f"{BUILTIN_MACS // 10**6} million MACs."
            )
        figures = [comparison.finish() for comparison in fast + plain][: len(fast)]
        troubled = {str(each.output) for each in fast if each.warnings()}
        for each in fast + [each for each in plain if str(each.output) not in troubled]:
            notes += each.notes()
            # The builtin kernels see too few samples for their figure to count by itself.
            if each.runtime == XNNPACK or each.is_broken:
                warnings += each.warnings()
        return Verification(
            verified=all(answers.cases.values()) and not any(each.is_blind for each in fast),
            reference=answers.reference,
            runtimes=tuple(dict.fromkeys(each.runtime for each in fast + plain)),
            inputs=self._origin,
            sample_count=len(next(iter(answers.cases.values()))),
            outputs=tuple(figures),
            notes=tuple(dict.fromkeys(notes)),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _ask(self, imported: GraphReference, given: list[Reader]) -> Answers:
        model, notes = imported.model, []
        if reference := self._reference:
            try:
                self._started.result()
                return self._collect(reference, model, given)
            except Unavailable as error:
                notes.append(
                    f"{reference.name} cannot run the source ({error}), so the file was compared "
                    f"with {imported.name}, which does not check the import itself."
                )
        try:
            sealed = {op.spec for op in model.operators() if op.is_verbatim}
            is_verbatim = bool(sealed - {DETECTION_POSTPROCESS})  # which numpy can compute
            answers = self._collect(
                WrittenGraphReference() if is_verbatim else imported, model, given
            )
        except Unavailable as error:
            warning = f"Not verified: LiteRT cannot give the source's answers ({error})."
            return Answers(imported.name, warnings=[warning], can_run=False)
        return replace(answers, notes=notes + answers.notes)

    def _collect(self, reference: Reference, model: Model, given: list[Reader]) -> Answers:
        reference.prepare(self._child, model, self._source_rounds)
        answers = collect(reference, self._child, self._spool, model, given)
        with suppress(RuntimeFailure):  # an earlier reference may have crashed the child
            self._child.call("unload")
        return answers

    def _run_file(
        self, runtime: str, path: Path, model: Model, how: How, warnings: list[str]
    ) -> list[Comparison]:
        comparisons, step = [], "load"
        try:
            self._child.call(
                "load_litert", str(path.absolute()), runtime == XNNPACK, may_have_state(model)
            )
            for key, cases in self._answers.result().cases.items():
                runner, step = Runner(self._child, key, model.signatures[key], how), "load"
                runner.allocate(cases[0][0]() if cases else None)
                if runtime == BUILTIN:
                    first = cases[:BUILTIN_SAMPLES]
                    cases = [case for case in first if runner.macs(case[0]()) <= BUILTIN_MACS]
                if cases:
                    step = "run"
                    comparisons += self._compare(runtime, runner, cases, warnings)
            self._child.call("unload")
        except RuntimeFailure as error:
            raise VerificationError(
                f"LiteRT with {runtime} cannot {step} the file: {error}. {REPORT_IT}"
            ) from None
        return comparisons

    def _compare(
        self, runtime: str, runner: Runner, cases: list[Case], warnings: list[str]
    ) -> list[Comparison]:
        how = runner.how
        tolerance = None if how.rounds else FLOAT16_TOLERANCE if how.float16 else TOLERANCE
        comparisons = [Comparison(each, runtime, tolerance) for each in self._outputs[runner.key]]
        for number, (read_sample, read_expected) in enumerate(cases):
            sample, expected = read_sample(), read_expected()
            actual = runner.run(sample, expected)
            for each in comparisons:
                each.add(actual[each.output.name], expected[each.output.name])
            if number or runtime != XNNPACK:
                continue
            again = runner.run(sample, expected)
            for each in comparisons:
                name = each.output.name
                if each.output.is_random or _is_repeated(actual[name], again[name], expected[name]):
                    continue
                if tolerance:
                    repeat = Comparison(each.output, f"a second run with {runtime}", tolerance)
                    repeat.add(again[name], expected[name])
                    repeat.finish()
                warnings.append(f"The same input gave two results for {each.output}. {REPORT_IT}")
        return comparisons


def _is_repeated(first: Values, second: Values, expected: Values) -> bool:
    """Where the reference has NaN, a kernel may leave whatever its memory held."""
    if first.shape == second.shape == expected.shape:
        first, second = (values[~np.isnan(expected)] for values in (first, second))
    return np.array_equal(first, second, equal_nan=True)


def has_float16(model: Model) -> bool:
    return any(array.dtype == np.float16 for graph in model.graphs() for array in graph.arrays())
