"""What a conversion tells its user, as data. docs/report.md describes the JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field

from converter.reports.verification import Verification
from schemas import dims
from schemas.diagnostics import Finding
from schemas.graph import Array, Model

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]  # -1 where open
    scale: float | None = None
    zero_point: int | None = None

    @classmethod
    def of(cls, name: str, array: Array) -> TensorInfo:
        shape = dims.open_as(-1, array.shape)
        grid = array.quantization
        return cls(name, array.dtype.name, shape, *((grid.scale, grid.zero_point) if grid else ()))


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


@dataclass(frozen=True)
class FloatOp:
    """An operator that stays float in a model with integer activations."""

    op: str
    where: str
    reason: str


@dataclass(frozen=True)
class Layer:
    """A node of the source, and the error that it adds when its inputs are exact."""

    node: str
    op_type: str
    position: int  # in running order
    mode: str
    sqnr_db: float | None  # None if it adds no error
    error_share: float
    weight_bytes: int


@dataclass(frozen=True, kw_only=True)
class Report:
    source: str | None
    destination: str | None
    quantize: str | None
    source_bytes: int
    file_bytes: int
    min_runtime_version: str
    signatures: tuple[Signature, ...]
    op_counts: dict[str, int]
    float_ops: tuple[FloatOp, ...]
    calibration_samples: int
    layers: tuple[Layer, ...] = ()  # the worst first
    precision: dict[str, str] = field(default_factory=dict)
    target: str = "litert"
    arena_bytes: int | None = None  # if the file ran in tflite-micro
    cpu_fallback: tuple[Finding, ...] = ()  # what leaves the accelerator
    verification: Verification | None  # None if it was turned off
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)

    def __str__(self) -> str:
        from converter.reports.text import render

        return render(self)


def signatures_of(model: Model) -> tuple[Signature, ...]:
    return tuple(
        Signature(
            key,
            tuple(map(TensorInfo.of, graph.input_names, graph.inputs)),
            tuple(map(TensorInfo.of, graph.output_names, graph.outputs)),
        )
        for key, graph in model.signatures.items()
    )


def count_ops(model: Model) -> dict[str, int]:
    return dict(Counter(op.spec.name for op in model.operators()).most_common())
