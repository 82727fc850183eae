"""A script that runs one file in tflite-micro and in LiteRT's reference kernels."""

import os
import pickle
import sys

from ai_edge_litert.interpreter import Interpreter, OpResolverType


def main(path: str, arena_bytes: str) -> None:
    from tflite_micro.python.tflite_micro import runtime

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    micro = runtime.Interpreter.from_file(path, arena_size=int(arena_bytes))
    litert = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    pairs = []
    for inputs in pickle.load(sys.stdin.buffer):
        for index, (x, port) in enumerate(zip(inputs, litert.get_input_details(), strict=True)):
            micro.set_input(x, index)
            litert.set_tensor(port["index"], x)
        micro.invoke()
        litert.invoke()
        ports = enumerate(litert.get_output_details())
        pairs.append(
            [(micro.get_output(i).copy(), litert.get_tensor(p["index"])) for i, p in ports]
        )
    micro.print_allocations()
    with answers:
        pickle.dump(pairs, answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
