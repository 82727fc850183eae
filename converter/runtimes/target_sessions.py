"""tflite-micro and Vela, as sessions of the worker process. It imports nothing of ours."""

import sys
from collections.abc import Sequence
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

Tensors = Sequence[Any]


class MicroSession:
    """Runs a file in tflite-micro, and on request in LiteRT's reference kernels."""

    def __init__(self, path: str, arena_bytes: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self.path, self.micro = path, runtime.Interpreter.from_file(path, arena_size=arena_bytes)

    def run(self, samples: Sequence[Tensors], outputs: int) -> list[Tensors]:
        results: list[Tensors] = []
        for inputs in samples:
            for index, values in enumerate(inputs):
                self.micro.set_input(values, index)
            self.micro.invoke()
            results.append([self.micro.get_output(index).copy() for index in range(outputs)])
        return results

    def run_reference(self, samples: Sequence[Tensors]) -> list[Tensors]:
        litert = Interpreter(self.path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        litert.allocate_tensors()
        results: list[Tensors] = []
        for inputs in samples:
            for port, values in zip(litert.get_input_details(), inputs, strict=True):
                litert.set_tensor(port["index"], values)
            litert.invoke()
            results.append([litert.get_tensor(y["index"]) for y in litert.get_output_details()])
        return results

    def print_allocations(self) -> None:
        self.micro.print_allocations()


def run_vela(arguments: list[str]) -> None:
    from ethosu.vela import vela

    try:
        vela.main(arguments)
    finally:
        sys.stdout.flush()
