"""tflite-micro and Vela, as sessions of the worker process. It imports nothing of ours."""

import sys
from collections.abc import Sequence
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType


class MicroSession:
    """Runs a file in tflite-micro, and beside it in LiteRT's reference kernels."""

    def __init__(self, path: str, arena_bytes: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self.micro = runtime.Interpreter.from_file(path, arena_size=arena_bytes)
        self.litert = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        self.litert.allocate_tensors()

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        for index, port in enumerate(self.litert.get_input_details()):
            self.micro.set_input(inputs[index], index)
            self.litert.set_tensor(port["index"], inputs[index])
        self.micro.invoke()
        self.litert.invoke()
        expected = [self.litert.get_tensor(y["index"]) for y in self.litert.get_output_details()]
        return [self.micro.get_output(index).copy() for index in range(len(expected))], expected

    def print_allocations(self) -> None:
        self.micro.print_allocations()


def run_vela(arguments: list[str]) -> None:
    from ethosu.vela import vela

    try:
        vela.main(arguments)
    finally:
        sys.stdout.flush()
