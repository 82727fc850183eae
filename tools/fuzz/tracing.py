"""An ONNX graph that runs while it is built: onnxruntime computes each node as it is added."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper

MOST_ELEMENTS, MOST_AXES = 3000, 6
SESSION = onnxruntime.SessionOptions()
SESSION.log_severity_level, SESSION.intra_op_num_threads = 4, 1
SESSION.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
SESSION.enable_cpu_mem_arena = SESSION.enable_mem_pattern = False


class Unfit(Exception):
    """The node does not suit its operands in every feed."""


@dataclass(eq=False)
class Tensor:
    name: str
    values: list[Any]  # one for each feed

    @property
    def shape(self) -> tuple[int, ...]:
        """In the first feed. Other feeds may have other sizes."""
        return tuple(self.values[0].shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.values[0].dtype

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """With 1 for each size that varies, so that it broadcasts in every feed."""
        columns = zip(*(value.shape for value in self.values), strict=True)
        return tuple(sizes[0] if len(set(sizes)) == 1 else 1 for sizes in columns)

    def info(self, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, code, dims)


class Step(NamedTuple):
    node: onnx.NodeProto
    reads: list[Tensor]
    results: list[Tensor]
    constants: list[onnx.TensorProto]
    session: Any


class Trace:
    """Calling it adds a node. An operand is a Tensor, a constant, or None to leave it out."""

    def __init__(self, rng: Random, feeds: int) -> None:
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.feeds = range(feeds)
        self.inputs: dict[Tensor, list[int | str]] = {}  # with the sizes that the model declares
        self.tensors: list[Tensor] = []  # those that later nodes may read
        self.outputs: list[Tensor] = []
        self.steps: list[Step] = []

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        return self.several(op, 1, *operands, **attributes)[0]

    def several(
        self, op: str, count: int, *operands: Any, outer: Sequence[Tensor] = (), **attributes: Any
    ) -> list[Tensor]:
        """`outer` is what the node's subgraphs read."""
        stem, names, constants = f"t{len(self.steps)}", [], []
        for index, x in enumerate(operands):
            if isinstance(x, Tensor) or x is None:
                names.append(x.name if x else "")
            else:
                names.append(f"{stem}_c{index}")
                constants.append(onnx.numpy_helper.from_array(np.asarray(x), names[-1]))
        reads = list(dict.fromkeys(x for x in (*operands, *outer) if isinstance(x, Tensor)))
        made = [stem + "_" * index for index in range(count)]
        node = helper.make_node(op, names, made, f"{op}_{stem}", **attributes)
        ends = [helper.make_empty_tensor_value_info(name) for name in made]
        model = _model([node], [x.info() for x in reads], ends, constants)
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), SESSION)
            runs = [session.run(made, {x.name: x.values[i] for x in reads}) for i in self.feeds]
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise Unfit from error
        results = [Tensor(name, [run[i] for run in runs]) for i, name in enumerate(made)]
        for y in results:
            fits = all(0 < v.size <= MOST_ELEMENTS and v.ndim == y.rank for v in y.values)
            if not fits or y.rank > MOST_AXES:
                raise Unfit
        self.steps.append(Step(node, reads, results, constants, session))
        return results

    def feed(self, index: int) -> dict[str, Any]:
        return {x.name: x.values[index] for x in self.inputs}

    @property
    def proto(self) -> onnx.ModelProto:
        return _model(
            [step.node for step in self.steps],
            [x.info(dims) for x, dims in self.inputs.items()],
            [y.info() for y in self.outputs],
            [constant for step in self.steps for constant in step.constants],
        )

    # What the makers draw from.

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def word(self, words: str) -> str:
        return self.rng.choice(words.split())

    def flag(self) -> int:
        return self.rng.randrange(2)

    def axis(self, x: Tensor) -> int:
        if not x.rank:
            raise Unfit
        return self.rng.randrange(-x.rank, x.rank)

    def axes(self, x: Tensor) -> list[int]:
        if not x.rank:
            raise Unfit
        return self.rng.sample(range(x.rank), self.rng.randint(1, x.rank))

    def weights(self, *shape: int) -> Any:
        return np.asarray(self.numbers.normal(size=shape) * 0.7, np.float32)

    def number(self, x: Tensor, *choices: float) -> Any:
        return np.array(self.pick(*choices)).astype(x.dtype)

    def peer(self, x: Tensor) -> Tensor:
        """A tensor of the same type, perhaps `x` itself."""
        return self.rng.choice([x, *(y for y in self.tensors if y.dtype == x.dtype)])

    def broadcast(self, x: Tensor) -> Any:
        """A constant that broadcasts to `x`."""
        sizes = x.fixed_shape[self.rng.randint(0, x.rank) :]
        return np.asarray(self.weights(*(self.pick(1, size) for size in sizes)) * 2, x.dtype)

    def operand(self, x: Tensor) -> Any:
        kind = self.rng.randrange(5)
        if kind == 0:
            return self.number(x, 0, 1, -1, 0.5, 2, 3)
        return self.peer(x) if kind < 3 else self.broadcast(x)

    def size(self, x: Tensor, axis: int) -> Tensor:
        """As a vector of one element."""
        return self("Shape", x, start=axis % x.rank, end=axis % x.rank + 1)


def _model(nodes: Any, inputs: Any, outputs: Any, constants: Any) -> onnx.ModelProto:
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
