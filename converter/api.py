"""`convert()`: groups the keywords, and hands them to the pipeline."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from onnx import ModelProto

    from converter.reports.result import Result


class ConversionWarning(UserWarning):
    """One of the report's warnings."""


def convert(
    source: str | PathLike[str] | ModelProto,
    destination: str | PathLike[str] | None = None,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    signature: str | None = None,
    tags: Sequence[str] = ("serve",),
    quantize: str | None = None,
    calibration: object = None,
    max_samples: int = 500,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    default_range: tuple[float, float] | None = None,
    effort: str = "best",
    min_sqnr: float | None = None,
    precision: Mapping[str, str] | None = None,
    drop_fake_quant: bool = False,
    nudge_weights: bool = False,
    share_concat_ranges: bool = False,
    allow_custom_ops: bool = False,
    pad_nms: bool = False,
    pixel_mean: float | Sequence[float] = 0,
    pixel_std: float | Sequence[float] | None = None,
    resize: str = "stretch",
    channel_order: str = "rgb",
    io_type: str | None = None,
    input_type: str | Mapping[str, str] | None = None,
    output_type: str | Mapping[str, str] | None = None,
    io_layout: str | Mapping[str, str] | None = None,
    attach: Sequence[str | PathLike[str]] = (),
    target: str = "litert",
    fallback: str | None = None,
    max_runtime_version: str | None = None,
    per_channel_dense: bool = False,
    verify: bool = True,
    samples: object = None,
    progress: bool = False,
) -> Result:
    """Convert a model to TFLite, run the result in LiteRT and compare it with the source.

    The result has the file's bytes as `.model`, and a `.report`. Every failure is a
    `ConversionError`, and leaves the destination as it was. docs/usage.md explains the keywords.
    """
    # Imported here so that `import converter` and `toucan --help` need neither numpy nor onnx.
    from converter.runtimes import WorkerProcess
    from converter.system.exhaustion import exhaustion_explained

    # The child comes first, so that it starts up meanwhile.
    with exhaustion_explained(), WorkerProcess() if verify else nullcontext() as child:
        from converter import pipeline
        from converter.options import groups as options
        from converter.options import values as keywords
        from converter.options.groups import Pictures, Selection
        from graph_transforms.settings import Deployment, Interface, Quantization

        result = pipeline.run(
            source,
            keywords.path("destination", destination),
            options.Options(
                Selection(
                    keywords.names("inputs", inputs),
                    keywords.names("outputs", outputs),
                    keywords.shapes(input_shapes),
                    signature,
                    keywords.names("tags", tags) or Selection.tags,
                    allow_custom_ops,
                    pad_nms,
                ),
                Quantization(
                    quantize,
                    keywords.ranges(ranges),
                    None
                    if default_range is None
                    else keywords.value_range("default_range", default_range),
                    drop_fake_quant,
                    nudge_weights,
                    share_concat_ranges,
                    effort,
                    min_sqnr,
                    keywords.by_name("precision", precision, "{'Softmax': 'float32'}"),
                ),
                options.Data(
                    calibration,
                    samples,
                    max_samples,
                    Pictures(pixel_mean, pixel_std, resize, channel_order),
                ),
                Interface(io_type, input_type, output_type, io_layout),
                Deployment(target, fallback, max_runtime_version, per_channel_dense),
                attachments=keywords.several("attach", attach, str | PathLike, "a list of paths"),
                verify=verify,
                progress=progress,
            ),
            child,
        )
    for warning in result.report.warnings:
        warnings.warn(warning, ConversionWarning, stacklevel=2)
    return result
