"""`toucan convert`: the keywords of `convert()` as flags."""
# fmt: off

from pathlib import Path
from typing import Any

import click

from converter.cli.running import convert_and_print
from converter.cli.values import by_name, numbers, parsed, shape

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
@click.option("--verify/--no-verify", default=True,
              help="Run the file and compare it with the source. Default: on.")
@click.option("--samples", metavar="PATH", help="Inputs to verify on.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def convert(model: str, output: str | None, as_json: bool, **flags: Any) -> None:
    """Convert MODEL to a .tflite file, and verify it."""
    keywords = {name: value for name, value in flags.items() if value not in (None, ())}
    suffix = f"_{flags['quantize']}" if flags["quantize"] else ""
    path = Path(model).resolve()
    stem = path.name if path.is_dir() else path.parent.name if path.stem == "saved_model" else None
    destination = output or f"{stem or Path(model).stem}{suffix}.tflite"
    convert_and_print(model, destination, as_json, **keywords)
