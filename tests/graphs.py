"""Helpers for tests that build small graphs and run them in LiteRT."""

import io

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from converter.tflite.writer import write_model
from schemas.graph import Array, Graph, Model

RESOLVERS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}
OPEN_SIZE = 3


def placeholder(*shape, dtype="float32") -> Array:
    return Array(np.dtype(dtype), shape)


def model_of(inputs: list, outputs: list) -> Model:
    """Inputs are named x0, x1, ... and outputs y0, y1, ..."""
    graph = Graph(
        {f"x{i}": array for i, array in enumerate(inputs)},
        {f"y{i}": array for i, array in enumerate(outputs)},
    )
    return Model({"serving_default": graph})


def to_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    write_model(model, file)
    return file.getvalue()


def run_litert(model: Model, values: list, kernels: str = "xnnpack") -> list:
    interpreter = Interpreter(
        model_content=to_bytes(model), experimental_op_resolver_type=RESOLVERS[kernels]
    )
    inputs = [details["index"] for details in interpreter.get_input_details()]
    for index, value in zip(inputs, values, strict=True):
        interpreter.resize_tensor_input(index, np.shape(value), strict=True)
    interpreter.allocate_tensors()
    for index, value in zip(inputs, values, strict=True):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def random_inputs(model: Model, seed: int = 0) -> list:
    """Normal floats, any code of a grid, or integers from 0 to 9. Open sizes are OPEN_SIZE."""
    random = np.random.default_rng(seed)

    def draw(array: Array):
        shape = [dim if isinstance(dim, int) else OPEN_SIZE for dim in array.shape]
        if grid := array.quantization:
            return random.integers(grid.storage_min, grid.storage_max + 1, shape)
        if array.dtype.kind == "f":
            return random.standard_normal(shape)
        return random.integers(0, 2 if array.dtype.kind == "b" else 10, shape)

    return [np.asarray(draw(array), array.dtype) for array in next(model.graphs()).inputs]


def op_names(model: Model) -> list[str]:
    return [op.spec.name for op in model.operators()]
