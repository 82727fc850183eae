"""The keywords of `convert()` in groups, checked as far as that can be done without the model."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from converter.importers.interface import Selection
from converter.samples import Pictures
from graph_transforms.quantize.modes import MODES
from schemas.errors import InputError, choose
from schemas.ops.versions import Runtime, parse_runtime
from schemas.targets import Target, target_named

PerPort = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Quantization:
    mode: str | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    default_range: tuple[float, float] | None = None
    drop_fake_quant: bool = False
    nudge_weights: bool = False
    share_concat_ranges: bool = False
    effort: str = "best"
    min_sqnr: float | None = None
    precision: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.mode is not None:
            choose("quantize", self.mode, MODES)
        choose("effort", self.effort, ("best", "fast"))
        for pattern, mode in self.precision.items():
            choose(f"precision: {pattern!r}", mode, (*MODES, "float32"))
        if self.mode is None and (self.precision or self.min_sqnr is not None):
            raise InputError(
                "`precision` and `min_sqnr` make exceptions to a mode. Add `quantize`."
            )
        check_min_sqnr(self.min_sqnr)
        for name, ends in self.ranges.items():
            _check_range(f"ranges: {name!r}", ends)
        if self.default_range is not None:
            _check_range("default_range", self.default_range)


@dataclass(frozen=True)
class Data:
    calibration: object = None
    samples: object = None
    max_samples: int = 500
    pictures: Pictures = field(default_factory=Pictures)


@dataclass(frozen=True)
class Interface:
    """How the file's inputs and outputs are to differ from the source's."""

    io_type: str | None = None
    input_type: PerPort = None
    output_type: PerPort = None
    layout: PerPort = None


@dataclass(frozen=True)
class Deployment:
    """Where the file has to run."""

    target: str = "litert"
    fallback: str | None = None
    max_runtime_version: str | None = None
    per_channel_dense: bool = False

    def __post_init__(self) -> None:
        check_runtime_version(self.max_runtime_version)
        has_host = self.profile.host
        if self.fallback is not None:
            choose("fallback", self.fallback, ["cpu"])
            if not has_host:
                raise InputError(
                    f"{self.target} is a CPU already. `fallback` is for gpu and ethos-u."
                )

    @property
    def profile(self) -> Target:
        return target_named(self.target)

    @property
    def runtime(self) -> Runtime | None:
        return parse_runtime(self.max_runtime_version) if self.max_runtime_version else None


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    quantization: Quantization = field(default_factory=Quantization)
    data: Data = field(default_factory=Data)
    interface: Interface = field(default_factory=Interface)
    deployment: Deployment = field(default_factory=Deployment)
    attachments: dict[str, bytes] = field(default_factory=dict)
    verify: bool = True
    progress: bool = False


def names(given: Sequence[str] | None) -> Sequence[str] | None:
    return [given] if isinstance(given, str) else given


def check_runtime_version(version: object) -> None:
    is_version = isinstance(version, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9}){1,2}", version)
    if version is not None and not is_version:
        raise InputError(f'max_runtime_version cannot be {version!r}. Give text such as "2.14".')


def check_min_sqnr(least: object) -> None:
    if least is not None and not (isinstance(least, Real) and math.isfinite(least)):
        raise InputError(f"min_sqnr cannot be {least!r}. Give a number of decibels.")


def _check_range(place: str, ends: tuple[float, float]) -> None:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{place} cannot be {ends}. Give two finite numbers, the lower first.")
