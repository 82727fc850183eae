"""`toucan convert`: the keywords of `convert()` as flags."""
# fmt: off

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from converter import ConversionError, InputError
from converter.cli.running import convert_quietly, exit_on_error, print_report, report_option
from converter.cli.values import by_name, ending_in, numbers, parsed, shape

FOR_ALL_OR_ONE: dict[str, Any] = {"multiple": True, "callback": by_name(str, or_for_all=True)}


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="OUT.tflite", help="Default: STEM[_MODE].tflite here.")
@click.option("--input-tensor", "inputs", multiple=True, metavar="NAME",
              help="Cut the model: start at this tensor. Repeatable.")
@click.option("--output-tensor", "outputs", multiple=True, metavar="NAME",
              help="Cut the model: end at this tensor. Repeatable.")
@click.option("--input-shape", "input_shapes", multiple=True, metavar="NAME=1,3,224,224",
              callback=by_name(shape), help="Pin open dimensions; -1 stays open. Repeatable.")
@click.option("--signature", metavar="NAME", help="Convert only this one. Default: all.")
@click.option("--tag", "tags", multiple=True, metavar="TAG",
              help="Picks a SavedModel's meta graph. Default: serve. Repeatable.")
@click.option("--quantize", metavar="MODE",
              help="int8, uint8, int16x8, float16, dynamic-int8 or dynamic-int4. Default: float.")
@click.option("--effort", metavar="EFFORT", help="best (default), or fast: plain min/max ranges.")
@click.option("--min-sqnr", type=float, metavar="DB",
              help="Widen the most harmful layers until every output reaches this.")
@click.option("--precision", multiple=True, metavar="GLOB=MODE", callback=by_name(str),
              help="Another mode, or float32, for nodes by name or type. Repeatable.")
@click.option("--calibration", metavar="PATH",
              help="Typical inputs: .npz, .npy, or a folder of these or of pictures.")
@click.option("--max-samples", type=int, metavar="N", help="Use at most so many. Default: 500.")
@click.option("--range", "ranges", multiple=True, metavar="NAME=MIN,MAX", callback=by_name(numbers),
              help="A tensor's range, instead of the measured one. Repeatable.")
@click.option("--default-range", metavar="MIN,MAX", callback=parsed(numbers),
              help="For every tensor that still has no range.")
@click.option("--drop-fake-quant", is_flag=True, help="Ignore the source's activation grids.")
@click.option("--nudge-weights", is_flag=True,
              help="Let uint8 weights of code 0 become 1 where fast kernels need that.")
@click.option("--share-concat-ranges", is_flag=True,
              help="Overwrite the trained ranges around a concatenation with their union.")
@click.option("--allow-custom-ops", is_flag=True, help="Write TFLite_Detection_PostProcess.")
@click.option("--pad-nms", is_flag=True, help="Pad NonMaxSuppression's result to a fixed size.")
@click.option("--pixel-mean", metavar="M[,M,M]", callback=parsed(numbers),
              help="Pictures become (pixel - mean) / std, with pixels from 0 to 255.")
@click.option("--pixel-std", metavar="S[,S,S]", callback=parsed(numbers),
              help="Required with a folder of pictures.")
@click.option("--resize", metavar="HOW", help="stretch (default), crop or letterbox.")
@click.option("--channel-order", metavar="ORDER", help="rgb (default) or bgr.")
@click.option("--io-type", metavar="TYPE",
              help="int8, uint8 or int16, for every float input and output.")
@click.option("--input-type", metavar="[NAME=]TYPE", **FOR_ALL_OR_ONE,
              help="As --io-type; also float32, and int32 for int64. Repeatable.")
@click.option("--output-type", metavar="[NAME=]TYPE", **FOR_ALL_OR_ONE, help="Likewise.")
@click.option("--io-layout", metavar="[NAME=]nhwc", **FOR_ALL_OR_ONE,
              help="Make NCHW inputs and outputs NHWC. Repeatable.")
@click.option("--target", metavar="TARGET", help="litert (default), micro, gpu or ethos-u.")
@click.option("--fallback", metavar="cpu", help="Leave what the accelerator lacks to the CPU.")
@click.option("--max-runtime-version", metavar="X.Y", help="Avoid ops that need a newer runtime.")
@click.option("--per-channel-dense", is_flag=True,
              help="Keep FULLY_CONNECTED's scales by channel on micro.")
@click.option("--verify/--no-verify", default=True,
              help="Run the file and compare it with the source. Default: on.")
@click.option("--samples", metavar="PATH", help="Inputs to verify on.")
@click.option("--attach", multiple=True, metavar="FILE",
              help="Pack labels or the like into a zip archive after the model. Repeatable.")
@click.option("--c-array", metavar="FILE.c", callback=ending_in(".c", ".cc", ".cpp"),
              help="Also write the file as C source, with a header beside it.")
@report_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def convert(model: str, output: str | None, as_json: bool, c_array: Path | None,
            report_path: Path | None, **flags: Any) -> None:
    """Convert MODEL to a .tflite file, and verify it."""
    from converter.cli import side_files

    if report_path:
        from converter.reports import page

    keywords = {name: value for name, value in flags.items() if value not in (None, ())}
    suffix = f"_{flags['quantize']}" if flags["quantize"] else ""
    path = Path(model).resolve()
    stem = path.name if path.is_dir() else path.parent.name if path.stem == "saved_model" else None
    destination = output or f"{stem or Path(model).stem}{suffix}.tflite"
    header = c_array and c_array.with_suffix(".h")
    others = [model, destination, *flags["attach"]]
    with exit_on_error(), side_files.side_files([c_array, header, report_path], others) as drafts:
        try:
            report = convert_quietly(model, destination, **keywords)
        except ConversionError as error:
            if report_path and not isinstance(error, InputError):
                drafts[report_path].commit_text([page.failure_page(model, error)])
            raise
        file = Path(destination)
        if c_array and header:
            warnings = side_files.write_c_array(file, c_array.stem, drafts[c_array], drafts[header])
            report = replace(report, warnings=(*report.warnings, *warnings))
        if report_path:
            drafts[report_path].commit_text([page.conversion_page(report, file)])
    print_report(report, as_json)
