"""The check that ends a conversion: the written file on each set of kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from converter.comparison.comparison import REPORT_IT, Comparison
from converter.comparison.expected import Case, ReferenceOutputs
from converter.comparison.runs import BUILTIN_MACS, RunnableFile, Runner
from converter.comparison.seeds import RECIPES
from converter.reports.verification import Verification
from converter.runtimes.litert import BUILTIN, XNNPACK
from converter.runtimes.process import RuntimeFailure
from converter.samples.sample import Sample
from graph_transforms.context import Context
from graph_transforms.settings import Quantization
from schemas.diagnostics import VerificationError
from schemas.graph import Values
from schemas.metrics import Pair, compare

BUILTIN_SAMPLES = len(RECIPES[0].sizes)


def verify(file: RunnableFile, context: Context, expected: ReferenceOutputs) -> Verification:
    """The file was written from a model that was compiled in the context."""
    tolerance = expected.tolerance_for(file.model, is_quantized=context.scheme is not None)
    check, log = _Check(file, context, expected, tolerance), expected.log
    # If the source cannot be run here, neither can the file.
    fast = check.on(XNNPACK) if expected.cases else []
    plain = check.on(BUILTIN) if expected.cases else []
    if len(plain) < len(fast):
        most = f"{BUILTIN_MACS // 10**6} million MACs"
        log.note(f"The {BUILTIN} loaded the file, but do not run what takes over {most}.")
    troubled = {str(each.output) for each in fast if any(each.warnings())}
    for each in fast + [each for each in plain if str(each.output) not in troubled]:
        each.tell_notes(log)
        # The builtin kernels see too few samples for their figure to count by itself.
        for warning in each.warnings() if each.runtime == XNNPACK or each.is_broken else ():
            log.warn(warning)
    runtimes = [each.runtime for each in fast + plain]
    summary = expected.summary(runtimes, [each.figures for each in fast], check.metrics)
    is_verified = expected.is_complete and not any(each.is_blind for each in fast)
    verification = replace(summary, verified=is_verified, notes=log.notes, warnings=log.warnings)
    _require_goals(verification, context.quantization)
    context.log.include(log)
    return verification


@dataclass
class _Check:
    file: RunnableFile
    context: Context
    expected: ReferenceOutputs
    tolerance: float | None
    metrics: list[float] = field(default_factory=list)  # of each signature

    def on(self, runtime: str) -> list[Comparison]:
        comparisons, step = [], "load"
        try:
            if runtime == XNNPACK:
                self.file.read_back()
            self.file.load(runtime)
            for key, cases in self.expected.cases.items():
                step = "load"
                runner = self.file.runner(key, self.context.changes[key].nhwc)
                runner.allocate(cases[0][0]() if cases else None)
                if runtime == BUILTIN:
                    first = cases[:BUILTIN_SAMPLES]
                    cases = [case for case in first if runner.macs(case[0]()) <= BUILTIN_MACS]
                step = "run"
                comparisons += self._compare(runtime, runner, cases) if cases else []
            self.file.worker.unload()
        except RuntimeFailure as error:
            cause = f"LiteRT with {runtime} cannot {step} the file: {error}"
            raise VerificationError(f"{cause}. {REPORT_IT}") from None
        return comparisons

    def _compare(self, runtime: str, runner: Runner, cases: list[Case]) -> list[Comparison]:
        outputs = self.expected.outputs[runner.key]
        comparisons = {each.name: Comparison(each, runtime, self.tolerance) for each in outputs}
        repeats: list[Comparison] = []

        def pairs() -> Iterator[Pair]:
            for number, (read_sample, read_expected) in enumerate(cases):
                sample, expected = read_sample(), read_expected()
                actual = runner.run(sample, expected)
                yield actual, expected
                if number == 0 and runtime == XNNPACK:
                    repeats.extend(self._unsteady(runner, sample, actual, expected))

        function = self.context.quantization.metric if runtime == XNNPACK else None
        metric = self.expected.metric_for(runner.key, function)
        if (figure := compare(pairs(), comparisons, metric)) is not None:
            self.metrics.append(figure)
        for each in [*comparisons.values(), *repeats]:
            if fault := each.fault:
                raise VerificationError(f"On {each.runtime}, {each.output} {fault}. {REPORT_IT}")
        return list(comparisons.values())

    def _unsteady(
        self, runner: Runner, sample: Sample, first: Sample, expected: Sample
    ) -> Iterator[Comparison]:
        """A second run shows state that the first has left behind."""
        second = runner.run(sample, expected)
        for output in self.expected.outputs[runner.key]:
            name = output.name
            if not (output.is_random or _is_repeated(first[name], second[name], expected[name])):
                self.expected.log.warn(f"The same input gave two results for {output}. {REPORT_IT}")
                repeat = Comparison(output, f"a second run with {XNNPACK}", self.tolerance)
                repeat.add(second[name], expected[name])
                yield repeat


def _is_repeated(first: Values, second: Values, expected: Values) -> bool:
    """Where the reference has NaN, a kernel may leave whatever its memory held."""
    if first.shape == second.shape == expected.shape:
        first, second = (values[~np.isnan(expected)] for values in (first, second))
    return np.array_equal(first, second, equal_nan=True)


def _require_goals(verification: Verification, wanted: Quantization) -> None:
    remedy = "Calibrate on more samples like those of verification, or pin layers with `precision`."
    least = wanted.min_sqnr
    for output in verification.outputs:
        if least is not None and output.sqnr_db is not None and output.sqnr_db < least:
            raise VerificationError(
                f"Output {output.name!r} reaches {output.sqnr_db:.1f} dB in verification, short of "
                f"min_sqnr={least:g}. {remedy}"
            )
    figure, least = verification.metric, wanted.min_metric
    if least is not None and figure is not None and not figure >= least:
        raise VerificationError(
            f"The metric is {figure:g} in verification, short of min_metric={least:g}. {remedy}"
        )
