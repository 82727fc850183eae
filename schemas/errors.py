"""The ways in which a conversion fails, and the findings that explain them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One broken rule, or one thing that cannot be converted."""

    rule: str
    where: str
    message: str
    remedy: str = ""
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"[{self.rule}] {self.where}: {self.message}. {self.remedy}".rstrip()


class ConversionError(Exception):
    """The base of every error that Toucan raises on purpose."""

    exit_status = 1

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return "\n  ".join([super().__str__(), *map(str, self.findings)])


class VerificationError(ConversionError):
    """The written model failed a check."""


class InputError(ConversionError):
    """An option, the model or the samples cannot be used as given."""

    exit_status = 2


class UnsupportedError(ConversionError):
    """The model is valid, but TFLite cannot express it. `findings` lists every obstacle."""

    exit_status = 3


class Inexpressible(Exception):
    """Raised where the source node is unknown. The importer turns it into a finding."""


class InvalidOperands(Exception):
    """Shapes or types contradict each other, so the source is at fault or its input shapes are."""


def choose(option: str, given: object, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{option} cannot be {given!r}. Choose from {', '.join(choices)}.")
    return given
