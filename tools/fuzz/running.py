"""Runs a converted file in this process, on values of the source's types and layouts."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Arrays = dict[str, Any]
MICRO_ARENA = 2**23
KERNELS = {
    "XNNPACK": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def runtimes_for(options: dict[str, Any]) -> list[str]:
    has_micro = options.get("target") == "micro" and find_spec("tflite_micro")
    return [*KERNELS, "micro"] if has_micro else [*KERNELS]


def load(content: bytes, runtime: str, is_nhwc: bool) -> Callable[[Arrays], Arrays]:
    kernels = KERNELS.get(runtime, KERNELS["builtin"])
    litert = Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=kernels
    )
    signature = litert.get_signature_runner()
    inputs, outputs = signature.get_input_details(), signature.get_output_details()
    invoke = _on_micro(content, litert, inputs, outputs) if runtime == "micro" else signature

    def moved(x: Any, *order: int) -> Any:
        return x.transpose(order).copy() if is_nhwc and x.ndim == 4 else x

    def run(feed: Arrays) -> Arrays:
        stored = {name: _stored(moved(x, 0, 2, 3, 1), inputs[name]) for name, x in feed.items()}
        results = invoke(**stored)
        return {name: moved(_real(y, outputs[name]), 0, 3, 1, 2) for name, y in results.items()}

    return run


def _on_micro(content: bytes, litert: Any, inputs: Arrays, outputs: Arrays) -> Any:
    from tflite_micro.python.tflite_micro import runtime

    micro = runtime.Interpreter.from_bytes(content, arena_size=MICRO_ARENA)
    starts = [port["index"] for port in litert.get_input_details()]
    ends = [port["index"] for port in litert.get_output_details()]

    def invoke(**feed: Any) -> Arrays:
        for name, x in feed.items():
            micro.set_input(x, starts.index(inputs[name]["index"]))
        micro.invoke()
        return {
            name: micro.get_output(ends.index(port["index"])).copy()
            for name, port in outputs.items()
        }

    return invoke


def _stored(x: Any, port: dict[str, Any]) -> Any:
    scale, zero = port["quantization"]
    if scale:
        limits = np.iinfo(port["dtype"])
        x = np.clip(np.round(x / scale) + zero, limits.min, limits.max)
    return np.asarray(x, port["dtype"])


def _real(y: Any, port: dict[str, Any]) -> Any:
    scale, zero = port["quantization"]
    return np.asarray((y.astype(float) - zero) * (scale or 1))
