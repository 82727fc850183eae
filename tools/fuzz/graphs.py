"""One case: a random ONNX graph is converted with random options, and compared with onnxruntime."""

from pathlib import Path
from random import Random
from typing import Any

import onnx

from converter import ConversionError, convert
from converter.tflite.reader import read_model
from schemas.rules import check_quantization
from tools.fuzz.random_graph import random_graph
from tools.fuzz.running import load, runtimes_for
from tools.fuzz.tolerance import Judge
from tools.fuzz.tracing import Trace

# Each mode's share of the cases, and the error that it may add to a tensor, as a share of its peak.
MODES = {
    None: (0.885, 0.0),
    "float16": (0.04, 0.002),
    "dynamic-int8": (0.04, 0.02),
    "dynamic-int4": (0.01, 0.2),
    "int8": (0.019, 0.02),
    "uint8": (0.003, 0.02),
    "int16x8": (0.003, 0.02),
}
IO_TYPES = {"int8": ["int8", "uint8"], "uint8": ["uint8"], "int16x8": ["int16"]}


class Fault(Exception):
    """Its arguments are the kind of fault, and the details."""


def draw_case(number: int) -> tuple[Trace, dict[str, Any]]:
    rng = Random(number)
    mode = rng.choices(list(MODES), [share for share, _ in MODES.values()])[0]
    options: dict[str, Any] = {"quantize": mode} if mode else {}
    if rng.random() < 0.15:
        options["target"] = rng.choice(["micro", "micro", "gpu"])
    if options.get("target") == "gpu":
        options["fallback"] = "cpu"
    if rng.random() < 0.08:
        options["max_runtime_version"] = rng.choice(["2.8", "2.12", "2.16"])
    if mode in IO_TYPES and rng.random() < 0.3:
        options["io_type"] = rng.choice(IO_TYPES[mode])
    # Calibration would split samples along an open batch.
    graph = random_graph(rng, is_static="target" in options, has_batch=mode not in IO_TYPES)
    if any(x.rank == 4 for x in graph.inputs) and rng.random() < 0.2:
        options["io_layout"] = "nhwc"
    for keyword, ports in (("input_type", graph.inputs), ("output_type", graph.outputs)):
        wide = [x.name for x in ports if x.dtype == "int64"]
        if wide and "io_type" not in options and rng.random() < 0.3:
            options[keyword] = dict.fromkeys(wide, "int32")
    if mode:
        options["effort"] = "fast"
    return graph, options


def describe_graph(number: int) -> str:
    graph, options = draw_case(number)
    shapes = [f"{y.name} {[v.shape for v in y.values]}" for y in (*graph.inputs, *graph.outputs)]
    return "\n".join([onnx.printer.to_text(graph.proto), *shapes, str(options)])


def compare_graph(number: int, folder: Path) -> str:
    graph, options = draw_case(number)
    mode, path = options.get("quantize"), folder / "graph.tflite"
    if mode in IO_TYPES:
        # Each comes thrice, because some samples are held out of calibration.
        options["calibration"] = [graph.feed(index) for index in graph.feeds for _ in range(3)]
    try:
        content = convert(graph.proto, verify=False, **options).model
    except ConversionError:
        is_limited = "target" in options or "max_runtime_version" in options
        return "refused for a target or an old runtime" if is_limited else "refused"
    if mode or any(step.node.op_type == "QuantizeLinear" for step in graph.steps):
        path.write_bytes(content)
        if findings := check_quantization(read_model(path)):
            raise Fault("Broken rule", str(findings[0]))
    nans = (step.results[0] for step in graph.steps if step.node.op_type == "IsNaN")
    if mode in IO_TYPES and any(value.any() for y in nans for value in y.values):
        return "skipped, as an integer softmax gives no NaN"
    judges = [Judge(graph, feed, MODES[mode][1]) for feed in graph.feeds]
    for runtime in runtimes_for(options):
        _compare_on(runtime, content, options, judges)
    is_vague = sum(each.unjudged for each in judges) > 0.1 * sum(each.elements for each in judges)
    return "skipped as ill-conditioned" if is_vague else "compared"


def _compare_on(runtime: str, content: bytes, options: dict[str, Any], judges: list[Judge]) -> None:
    try:
        run = load(content, runtime, "io_layout" in options)
        results = [run(judge.graph.feed(judge.feed)) for judge in judges]
    except (RuntimeError, ValueError) as error:
        raise Fault(f"Does not run on {runtime}", str(error)) from error
    for judge, got in zip(judges, results, strict=True):
        for y in judge.graph.outputs:
            place = f"{y.name} in feed {judge.feed}"
            shape, expected = got[y.name].shape, y.values[judge.feed].shape
            if shape != expected:
                raise Fault(f"Wrong shape on {runtime}", f"{place}: {shape} for {expected}")
            if fault := judge.fault(y, got[y.name]):
                raise Fault(f"Wrong values on {runtime}", f"{place}: {fault}")
