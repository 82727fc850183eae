"""Compares one output with the reference's, a sample at a time."""

import math

import numpy as np

from converter.comparison.outputs import Output
from converter.comparison.parts import Energies
from converter.reports.verification import OutputFigures
from schemas.diagnostics import VerificationError
from schemas.graph import Values
from schemas.sqnr import HUGE, decibels

TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 2e-2  # as shares of the output's largest value
ROUNDING_NOISE = 1e-6  # what two float32 sigmoids may differ by, however small their results
TOLERATED_FLIPS = 1e-3
POOR_DB, BROKEN_DB, POOR_EQUAL_SHARE = 15.0, 3.0, 0.9

REPORT_IT = "This is a fault in Toucan or in LiteRT; `outputs` can cut the model to find the layer."
WAY_OUT = (
    "Check that the samples are typical and prepared as in training, "
    "set better `ranges`, or keep the model in float."
)


class Comparison:
    """With a tolerance, a mismatch is an error. Without one, it is noise to measure."""

    def __init__(
        self, output: Output, runtime: str, tolerance: float | None, always_measures: bool = False
    ) -> None:
        self.output, self.runtime, self.tolerance = output, runtime, tolerance
        self.measures = always_measures or not tolerance
        self.energies = Energies()
        self.errors: list[float] = []
        self.top1: list[bool] = []
        self.cosines: list[float] = []
        self.integers = self.flips = self.entries = self.undefined = self.resized = 0

    def add(self, actual: Values, expected: Values) -> None:
        if self.output.is_random:
            ours, theirs = (_type_and_rank(values) for values in (actual, expected))
            if ours != theirs:
                raise self._mismatch(f"holds {ours}, not {theirs}")
            return
        if actual.shape != expected.shape:
            if self.tolerance or not self.output.size_depends_on_data:
                raise self._mismatch(f"has shape {list(actual.shape)}, not {list(expected.shape)}")
            self.resized += 1
            return
        self.entries += expected.size
        # Bytes from a source that rounds are codes, which are near or far and not just unequal.
        are_codes = not self.tolerance and expected.dtype in (np.int8, np.uint8)
        if expected.dtype.kind != "f" and not are_codes:
            self.integers += expected.size
            self.flips += int(np.count_nonzero(actual != expected))
        elif expected.size:
            self._add_reals(actual.astype(np.float64), expected.astype(np.float64))

    def _add_reals(self, actual: Values, expected: Values) -> None:
        undefined = np.isnan(expected)  # runtimes differ in how they pass NaN on
        self.undefined += int(np.count_nonzero(undefined))
        actual, expected = np.clip(actual, -HUGE, HUGE), np.clip(expected, -HUGE, HUGE)
        error = np.where(undefined, 0.0, actual - expected)
        signal = np.where(np.abs(expected) < HUGE, expected, 0.0)
        if self.tolerance:
            self._check(float(np.abs(error).max()), float(np.abs(signal).max()), self.tolerance)
        if not self.measures:
            return
        self.energies.add(signal, np.nan_to_num(error, nan=HUGE))
        if self.output.is_scores:
            ours, theirs = (x.reshape(len(x), -1).argmax(1) for x in (actual, expected))
            self.top1.extend((ours == theirs).tolist())
        if self.output.is_vectors:
            self.cosines.extend(_cosines(signal + np.nan_to_num(error, nan=HUGE), signal).tolist())

    def _check(self, error: float, largest: float, tolerance: float) -> None:
        if math.isnan(error):
            raise self._mismatch("holds NaN where the source has a number")
        self.errors.append(error / max(largest, ROUNDING_NOISE / TOLERANCE))
        if self.errors[-1] > tolerance:
            raise self._mismatch(
                f"is off by {error:.3g}, where its largest value is {largest:.3g} "
                f"and {tolerance:g} of that is allowed"
            )

    def finish(self) -> OutputFigures:
        if self.tolerance and self.flips > TOLERATED_FLIPS * self.integers:
            raise self._mismatch(f"differs in {self.flips} of {self.integers} entries")
        return OutputFigures(
            self.output.signature,
            self.output.name,
            max_relative_error=max(self.errors, default=None),
            sqnr_db=self._sqnr(),
            top1_agreement=sum(self.top1) / len(self.top1) if self.top1 else None,
            equal_share=1 - self.flips / self.integers if self.integers else None,
            cosine=float(np.mean(self.cosines)) if self.cosines else None,
        )

    @property
    def is_blind(self) -> bool:
        """Nothing could be compared."""
        skipped = self.undefined or self.resized or self.output.is_random
        return self.undefined == self.entries and bool(skipped)

    @property
    def is_broken(self) -> bool:
        """The noise is about as strong as the signal."""
        return (sqnr := self._sqnr()) is not None and sqnr < BROKEN_DB

    def notes(self) -> list[str]:
        notes = []
        if self.tolerance and self.flips:
            notes.append(
                f"{self.flips} of {self.integers} entries of {self.output} differ on "
                f"{self.runtime}, as near ties do."
            )
        if self.undefined:
            notes.append(f"Entries of {self.output} that are NaN in the source were not compared.")
        return notes

    def warnings(self) -> list[str]:
        subject, sqnr = f"On {self.runtime}, {self.output}", self._sqnr()
        warnings = []
        if self.output.is_random:
            warnings.append(
                f"Not verified: {self.output} depends on random numbers, so only its type and rank "
                "were checked. The file draws its own, and ignores any seed. To compare values, "
                "make the noise an input with `inputs`."
            )
        if self.is_blind and self.undefined:
            warnings.append(f"Not verified: the source gives only NaN for {self.output}.")
        if self.resized:
            warnings.append(
                f"{subject} has another length than in the source on {self.resized} samples, "
                "which were not compared. Cut the model before its selection, with `outputs`."
            )
        if self.flips > (1 - POOR_EQUAL_SHARE) * self.integers:
            share = self.flips / self.integers
            warnings.append(f"{subject} differs in {share:.0%} of its entries. {WAY_OUT}")
        if sqnr is not None and sqnr < POOR_DB:
            warnings.append(f"{subject} has a poor SQNR of {sqnr:.1f} dB. {WAY_OUT}")
        warnings.extend(
            f"{subject} has lost indices {part.indices} of axis {part.axis}: their SQNR is "
            f"{part.sqnr_db:.1f} dB, against {sqnr:.1f} dB for the whole. Values of unlike size "
            "may share one scale; make them separate outputs with `outputs`, or set their `ranges`."
            for part in self.energies.lost_parts(self.output.seams)
            if sqnr is not None and sqnr >= POOR_DB
        )
        return warnings

    def _sqnr(self) -> float | None:
        energies = self.energies
        return decibels(energies.signal, energies.noise) if energies.count else None

    def _mismatch(self, fault: str) -> VerificationError:
        return VerificationError(f"On {self.runtime}, {self.output} {fault}. {REPORT_IT}")


def _cosines(actual: Values, expected: Values) -> Values:
    """Along the last axis, for the vectors that have a direction in the source."""
    ours, theirs = (np.linalg.norm(values, axis=-1) for values in (actual, expected))
    cosines = (actual * expected).sum(-1) / np.maximum(ours * theirs, 1 / HUGE)
    return np.asarray(cosines[theirs > 0])


def _type_and_rank(values: Values) -> str:
    """Without the width, which the options may change."""
    kind = {"f": "floats", "b": "booleans"}.get(values.dtype.kind, "integers")
    return f"{kind} of rank {values.ndim}"
