"""Runs files in whichever TFLite this Python has. For Python 3.8 and numpy 1, so it stands alone.

Reads pickled requests and writes pickled answers. Each file gets a process of its own, as old
kernels abort, hang and write past their buffers.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
from importlib import import_module, util
from typing import Any

import numpy as np

PACKAGES = {"tflite_runtime": "", "ai_edge_litert": "", "tensorflow": ".lite.python"}
MOST_SECONDS = 20

package = next(filter(util.find_spec, PACKAGES))
runtime = import_module(f"{package}{PACKAGES[package]}.interpreter")


def pack(array: Any) -> Any:
    """numpy 1 cannot read the pickles of numpy 2."""
    return array.dtype.str, array.shape, array.tobytes()


def unpack(packed: Any) -> Any:
    return np.frombuffer(packed[2], packed[0]).reshape(packed[1])


def run(content: bytes, inputs: list[Any], resolver: str) -> list[Any]:
    kernels = getattr(runtime.OpResolverType, resolver)
    interpreter = runtime.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for index, port in enumerate(interpreter.get_input_details()):
        interpreter.set_tensor(port["index"], unpack(inputs[index]))
    interpreter.invoke()
    return [pack(interpreter.get_tensor(y["index"])) for y in interpreter.get_output_details()]


def in_child(request: Any) -> Any:
    """The results, or a text that says why there are none."""
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        signal.alarm(MOST_SECONDS)
        try:
            answer: Any = run(*request)
        except Exception as error:  # the runtimes' errors have no narrower base
            answer = " ".join(str(error).split()) or repr(error)
        with os.fdopen(theirs, "wb") as pipe:
            pickle.dump(answer, pipe)
        os._exit(0)
    os.close(theirs)
    with os.fdopen(ours, "rb") as answers:
        written = answers.read()
    return "the process dies" if os.waitpid(child, 0)[1] else pickle.loads(written)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(in_child(pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
