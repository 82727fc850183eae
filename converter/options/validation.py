"""The keywords of `validate()` in groups, checked before any file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converter.options.groups import Data
from converter.options.values import File
from graph_transforms.settings import UserMetric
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
    metric: UserMetric | None = None
    min_metric: float | None = None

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
        if self.min_metric is not None and self.metric is None:
            raise InputError("`min_metric` needs a function to measure with. Add `metric`.")
        if not self.is_wanted and self.metric is not None:
            raise InputError("`metric` and `min_metric` need `against` or `expected`.")


@dataclass(frozen=True)
class Budgets:
    max_size: int | None = None
    max_arena: int | None = None
    max_runtime_version: str | None = None
    integer_only: bool = False


@dataclass(frozen=True)
class ValidateOptions:
    accuracy: Accuracy
    data: Data
    budgets: Budgets
    baseline: File | None
    target: str
    strict: bool

    def __post_init__(self) -> None:
        choose("target", self.target, TARGETS)
        if self.accuracy.expected is not None and self.data.samples is None:
            raise InputError("`expected` needs the inputs that give it. Add `samples`.")
        if self.budgets.max_arena is not None and self.target not in ("micro", "ethos-u"):
            raise InputError("`max_arena` is measured in tflite-micro. Set `target` to micro.")
