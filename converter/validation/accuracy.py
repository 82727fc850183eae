"""Compares a file's outputs with the right answers, and judges the figures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from converter.comparison import How, OutputFigures, Verification
from converter.comparison.answers import Case
from converter.comparison.comparison import (
    FLOAT16_TOLERANCE,
    POOR_EQUAL_SHARE,
    REPORT_IT,
    TOLERANCE,
    Comparison,
)
from converter.comparison.outputs import describe
from converter.comparison.runs import Runner
from converter.comparison.verifier import XNNPACK, has_float16
from converter.options.validation import DEFAULT_MIN_SQNR, Accuracy
from converter.runtimes import RuntimeFailure
from converter.tflite.tensors import is_quantized
from converter.validation.catalogue import finding
from converter.validation.pairing import fits, is_channels_last, pair
from converter.validation.references import Truth
from converter.validation.running import as_finding, loaded, run_once
from schemas.diagnostics import Finding, InputError, VerificationError
from schemas.graph import Array, Graph, Model, Values


class Audit:
    def __init__(self, model: Model, truth: Truth, wanted: Accuracy) -> None:
        self.model, self.truth, self.wanted = model, truth, wanted
        self.findings: list[Finding] = []
        self.notes = list(truth.answers.notes)
        self.figures: list[OutputFigures] = []
        arrays = (array for graph in model.graphs() for array in graph.arrays())
        self.tolerance: float | None = None
        if not (truth.rounds or any(map(is_quantized, arrays))):
            is_half = has_float16(model) or has_float16(truth.model)
            self.tolerance = FLOAT16_TOLERANCE if is_half else TOLERANCE
        elif truth.origin == "seeded inputs":
            self.notes.append("Seeded inputs are noise, unlike real data. Give --samples.")

    def run(self, path: Path) -> Verification:
        cases = self.truth.answers.cases
        try:
            with loaded(path, self.model, XNNPACK) as child:
                for position, key in enumerate(cases):
                    first = None if position else next(iter(self.model.signatures))
                    if twin := key if key in self.model.signatures else first:
                        runner = Runner(child, twin, self.model.signatures[twin], How())
                        self._compare(runner, self.truth.model.signatures[key], cases[key])
                    else:
                        self._add("ports", f"signature {key!r}", "the file lacks it")
        except RuntimeFailure as error:
            self.findings.append(as_finding(XNNPACK, error))
        self._check_agreement()
        return Verification(
            verified=bool(self.figures),
            reference=self.truth.answers.reference,
            runtimes=(XNNPACK,),
            inputs=self.truth.origin,
            sample_count=len(next(iter(cases.values()))),
            outputs=tuple(self.figures),
            notes=(),
            warnings=(),
        )

    def _add(self, rule: str, where: str, message: str) -> None:
        self.findings.append(finding(rule, where, message))

    def _pair(self, side: str, source: dict[str, Array], file: dict[str, Array]) -> dict[str, str]:
        pairs = pair(source, file)
        for name in source:
            if name not in pairs:
                self._add("ports", f"{side} {name!r}", f"none of the file's {list(file)} fits it")
            elif pairs[name] != name:
                self.notes.append(f"The source's {side} {name!r} was taken to be {pairs[name]!r}.")
        return pairs

    def _compare(self, runner: Runner, source: Graph, cases: list[Case]) -> None:
        given, taken = source.named_inputs, runner.graph.named_inputs
        wanted, made = source.named_outputs, runner.graph.named_outputs
        inputs, outputs = self._pair("input", given, taken), self._pair("output", wanted, made)
        for name in taken.keys() - inputs.values():
            self._add("ports", f"input {name!r}", "the source has nothing to feed it with")
        if not len(inputs) == len(given) == len(taken):
            return
        comparisons = {
            name: Comparison(
                describe(runner.key, name, wanted[name]),
                XNNPACK,
                self.tolerance,
                self.wanted.has_budgets,
            )
            for name in outputs
        }
        for read_sample, read_expected in cases:
            sample, expected, fed, is_nhwc = read_sample(), read_expected(), {}, False
            for name, twin in inputs.items():
                fed[twin] = _real(sample[name], given[name])
                if is_channels_last(fed[twin].shape, taken[twin].shape):
                    fed[twin], is_nhwc = np.moveaxis(fed[twin], 1, -1), True
                    self.notes.append(f"Input {twin!r} has its channels last, unlike the source.")
                if not fits(fed[twin].shape, taken[twin].shape):
                    shape = list(fed[twin].shape)
                    self._add("ports", f"input {name!r}", f"{shape} does not fit {taken[twin]}")
                    return
            results = run_once(runner, fed)
            for name, comparison in list(comparisons.items()):
                right = _real(expected[name], wanted[name])
                actual = results[outputs[name]]
                if right.dtype.kind == "f":
                    actual = _real(actual, made[outputs[name]])
                if is_channels_last(right.shape, actual.shape, if_both=is_nhwc and right.ndim > 3):
                    actual = np.moveaxis(actual, -1, 1)
                try:
                    comparison.add(actual, right)
                except VerificationError as error:
                    self._mismatch(comparisons.pop(name), error)
        for comparison in comparisons.values():
            try:
                self.figures.append(comparison.finish())
                self.findings += self._judge(comparison, self.figures[-1])
            except VerificationError as error:
                self._mismatch(comparison, error)

    def _mismatch(self, comparison: Comparison, error: VerificationError) -> None:
        place = str(comparison.output)
        fault = str(error).removeprefix(f"On {XNNPACK}, {place} ").removesuffix(f". {REPORT_IT}")
        self._add("mismatch", place, f"it {fault}")

    def _judge(self, comparison: Comparison, figures: OutputFigures) -> Iterator[Finding]:
        place = str(comparison.output)
        least = DEFAULT_MIN_SQNR if self.wanted.min_sqnr is None else self.wanted.min_sqnr
        self.notes += comparison.notes()
        if comparison.is_blind or comparison.resized:
            yield finding("not-compared", place, "it is random, NaN, or of another length")
        if figures.sqnr_db is not None and figures.sqnr_db < least:
            yield finding("min-sqnr", place, f"its SQNR is {figures.sqnr_db:.1f} dB, not {least:g}")
        else:
            for part in comparison.energies.lost_parts(comparison.output.seams):
                if part.sqnr_db < least:
                    what = f"indices {part.indices} of axis {part.axis}"
                    yield finding("lost-part", place, f"{what} have {part.sqnr_db:.1f} dB of SQNR")
        if figures.equal_share is not None and figures.equal_share < POOR_EQUAL_SHARE:
            yield finding("integer-output", place, f"only {figures.equal_share:.1%} of it is equal")

    def _check_agreement(self) -> None:
        if (least := self.wanted.min_agreement) is None:
            return
        shares = [
            (each.name, share)
            for each in self.figures
            for share in (each.top1_agreement, each.equal_share)
            if share is not None
        ]
        if self.figures and not shares:
            raise InputError("No output holds class scores or labels. Leave `min_agreement` out.")
        for name, share in shares:
            if share < least:
                message = f"it agrees on {share:.1%} of the samples, not {least:.1%}"
                self._add("min-agreement", f"output {name!r}", message)


def _real(values: Values, port: Array) -> Values:
    grid = port.quantization
    return grid.dequantize(values) if grid and values.dtype.kind != "f" else values
