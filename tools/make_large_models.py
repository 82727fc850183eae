"""Write ONNX models that show how a conversion scales: with nodes, or with weights.

\b
python tools/make_large_models.py deep 50000 deep.onnx
python tools/make_large_models.py wide 50000 wide.onnx
python tools/make_large_models.py heavy 9 heavy.onnx    # nine layers of 256 MiB
"""

from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS = 4
IMAGE = [1, CHANNELS, 6, 6]
HEAVY_WIDTH = 8192


class AtomicFile:
    """The nodes and weights of a model whose input is x."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, values: np.ndarray[Any, Any]) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def convolve(self, x: str) -> str:
        kernel = self.random.normal(0, 0.2, (CHANNELS, CHANNELS, 1, 1))
        return self.add("Conv", x, self.constant(kernel.astype(np.float32)))

    def save(self, path: Path, shape: list[int]) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        last = self.nodes[-1].output[0]
        y = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [None] * len(shape))
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def deep(nodes: int, path: Path) -> None:
    """Write one long chain of residual blocks."""
    draft, x = AtomicFile(), "x"
    flat, image = draft.constant(np.array([1, CHANNELS, -1])), draft.constant(np.array(IMAGE))
    while len(draft.nodes) < nodes:
        x = draft.add("Add", x, draft.add("Relu", draft.convolve(x)))
        x = draft.add("Transpose", draft.convolve(x), perm=[0, 1, 3, 2])
        x = draft.add("Reshape", draft.add("Sigmoid", draft.add("Reshape", x, flat)), image)
    draft.save(path, IMAGE)


def wide(nodes: int, path: Path) -> None:
    """Write branches from one tensor: half of them are summed, and the rest joined to the sum."""
    draft = AtomicFile()
    ends = [draft.add("Tanh", draft.convolve("x")) for _ in range(nodes // 2)]
    draft.add("Concat", draft.add("Sum", *ends[::2]), *ends[1::2], axis=1)
    draft.save(path, IMAGE)


def heavy(layers: int, path: Path) -> None:
    """Write matrix products whose weights lie in a file beside the model."""
    draft, x, shape = AtomicFile(), "x", (HEAVY_WIDTH, HEAVY_WIDTH)
    data = path.with_suffix(".data")
    with data.open("wb") as file:
        for layer in range(layers):
            values = (draft.random.random(shape, np.float32) - 0.5) * (4 / HEAVY_WIDTH**0.5)
            weight = onnx.TensorProto(name=f"w{layer}", dims=shape)
            weight.data_type, weight.data_location = weight.FLOAT, weight.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            values.tofile(file)
            draft.weights.append(weight)
            x = draft.add("Tanh", draft.add("MatMul", x, weight.name))
    draft.save(path, [1, HEAVY_WIDTH])


KINDS = {"deep": deep, "wide": wide, "heavy": heavy}


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("count", type=int)
@click.argument("path", type=click.Path(path_type=Path))
def main(kind: str, count: int, path: Path) -> None:
    KINDS[kind](count, path)


if __name__ == "__main__":
    main()
