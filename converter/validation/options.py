"""The keywords of `validate()` in groups, checked before any file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from converter.options import Data, check_min_sqnr, check_runtime_version
from schemas.errors import InputError, choose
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

    def __post_init__(self) -> None:
        if self.against is not None and self.expected is not None:
            raise InputError("Give either `against` or `expected`, not both.")
        if not self.is_wanted and (self.min_sqnr, self.min_agreement) != (None, None):
            raise InputError("`min_sqnr` and `min_agreement` need `against` or `expected`.")
        if self.input_shapes and self.against is None:
            raise InputError("`input_shapes` pins the source's inputs. Add `against`.")
        check_min_sqnr(self.min_sqnr)
        if not 0 <= (self.min_agreement or 0) <= 1:
            raise InputError(f"min_agreement cannot be {self.min_agreement}. Give 0 to 1.")


@dataclass(frozen=True)
class Budgets:
    max_size: int | None = None
    max_arena: int | None = None
    max_runtime_version: str | None = None
    integer_only: bool = False

    def __post_init__(self) -> None:
        check_runtime_version(self.max_runtime_version)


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
