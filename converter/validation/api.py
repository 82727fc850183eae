"""`validate()`: groups the keywords, and hands them to the gate."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from onnx import ModelProto

    from converter.reports.validation import ValidationReport


def validate(
    model: str | PathLike[str] | bytes | Iterable[str | PathLike[str] | bytes],
    *,
    against: str | PathLike[str] | ModelProto | None = None,
    expected: object = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    samples: object = None,
    max_samples: int = 500,
    pixel_mean: float | Sequence[float] = 0,
    pixel_std: float | Sequence[float] | None = None,
    resize: str = "stretch",
    channel_order: str = "rgb",
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    max_size: int | str | None = None,
    max_arena: int | str | None = None,
    max_runtime_version: str | None = None,
    integer_only: bool = False,
    baseline: str | PathLike[str] | None = None,
    target: str = "litert",
    strict: bool = False,
) -> ValidationReport:
    """Check one or several .tflite files, from any tool. docs/ci.md explains the keywords.

    A faulty file gives `.findings`, and `.ok` is false. A check that cannot run is an `InputError`.
    """
    # Imported here so that `import converter` needs no numpy.
    from converter.options import values as keywords
    from converter.options.groups import Data, Pictures
    from converter.options.validation import Accuracy, Budgets, Gate
    from converter.system.exhaustion import exhaustion_explained
    from converter.validation.gate import check_files

    gate = Gate(
        Accuracy(against, expected, keywords.shapes(input_shapes), min_sqnr, min_agreement),
        Data(None, samples, max_samples, Pictures(pixel_mean, pixel_std, resize, channel_order)),
        Budgets(
            keywords.byte_count("max_size", max_size),
            keywords.byte_count("max_arena", max_arena),
            max_runtime_version,
            integer_only,
        ),
        keywords.path("baseline", baseline),
        target,
        strict,
    )
    files = keywords.several("model", model, str | bytes | PathLike, "a path or a file's bytes")
    with exhaustion_explained():
        return check_files(files, gate)
