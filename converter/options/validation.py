"""The keywords of `validate()` in groups, checked before any file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from typing import Any

from converter.options import values as keywords
from converter.options.groups import Data
from schemas.diagnostics import InputError, choose
from schemas.targets import TARGETS

DEFAULT_MIN_SQNR = 10.0


@dataclass(frozen=True)
class Accuracy:
    against: Any = None  # a source, as `convert()` takes it
    expected: object = None
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    min_sqnr: float | None = None
    min_agreement: float | None = None

    @property
    def is_wanted(self) -> bool:
        return self.against is not None or self.expected is not None

    @property
    def has_budgets(self) -> bool:
        return self.min_sqnr is not None or self.min_agreement is not None

    def __post_init__(self) -> None:
        if self.against is not None and self.expected is not None:
            raise InputError("Give either `against` or `expected`, not both.")
        if not self.is_wanted and self.has_budgets:
            raise InputError("`min_sqnr` and `min_agreement` need `against` or `expected`.")
        if self.input_shapes and self.against is None:
            raise InputError("`input_shapes` pins the source's inputs. Add `against`.")
        keywords.require_decibels(self.min_sqnr)
        share = self.min_agreement
        is_share = share is None or (isinstance(share, Real) and 0 <= share <= 1)
        keywords.require(is_share, "min_agreement", share, "a number from 0 to 1")


@dataclass(frozen=True)
class Budgets:
    max_size: int | None = None
    max_arena: int | None = None
    max_runtime_version: str | None = None
    integer_only: bool = False

    def __post_init__(self) -> None:
        keywords.require_runtime(self.max_runtime_version)


@dataclass(frozen=True)
class Gate:
    accuracy: Accuracy
    data: Data
    budgets: Budgets
    baseline: str | PathLike[str] | None
    target: str
    strict: bool

    def __post_init__(self) -> None:
        choose("target", self.target, TARGETS)
        if self.accuracy.expected is not None and self.data.samples is None:
            raise InputError("`expected` needs the inputs that give it. Add `samples`.")
        if self.budgets.max_arena is not None and self.target not in ("micro", "ethos-u"):
            raise InputError("`max_arena` is measured in tflite-micro. Set `target` to micro.")
