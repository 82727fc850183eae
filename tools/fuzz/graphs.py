"""Random ONNX graphs, compared with onnxruntime."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from converter import convert
from converter.tflite.reader import read_model
from schemas.rules import check_quantization

UNARY = """Relu Sigmoid Tanh Abs Neg HardSwish HardSigmoid LeakyRelu Elu Softplus Erf Softsign Selu
Exp Sqrt Sin"""
PADDINGS = ("constant", "edge", "reflect")
Step = tuple[str, list[Any], dict[str, Any]]  # an op, its operands and its attributes


class RandomGraph:
    """Adds random nodes, and keeps those that onnxruntime runs to moderate values."""

    def __init__(self, rng: Random) -> None:
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values = {"x": self.normal(*(rng.randint(1, 6) for _ in range(rng.randint(2, 4))))}
        for _ in range(rng.randint(2, 12)):
            self.add(*rng.choice(self.steps()))
        self.add("Identity", [[*self.values][-1]], {})
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [name for name in self.values if name not in read]
        self.proto = self.model(self.nodes, ["x"], self.outputs)

    def normal(self, *shape: int) -> Any:
        return self.numbers.normal(size=shape).astype(np.float32)

    def steps(self) -> list[Step]:
        rng, normal, pick = self.rng, self.normal, self.rng.choice
        x, other = pick([*self.values][-2:]), pick([*self.values])
        shape = self.values[x].shape
        rank, channels = len(shape), shape[:2][-1]
        axis, group = rng.randrange(-rank, rank), pick([1, channels])
        operand = pick([other, normal(*(pick([1, size]) for size in shape[rng.randrange(rank) :]))])
        kernel = [rng.randint(1, min(3, size)) for size in shape[2:]]
        window = {"strides": [rng.randint(1, 2) for _ in kernel]}
        window["pads"] = [rng.randrange(size) for size in kernel * 2]
        pool = {"kernel_shape": kernel, "ceil_mode": pick([0, 0, 1]), **window}
        reduction = pick(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceL1"])
        weights, pads = normal(2 * group, channels // group, *kernel), range(2 * rank)
        steps: list[Step] = [
            *[(pick(UNARY.split()), [x], {})] * 2,
            *[(pick(["Add", "Sub", "Mul", "Max", "Min"]), rng.sample([x, operand], 2), {})] * 3,
            ("Clip", [x, np.float32(pick([0, -1, -0.3])), np.float32(pick([1, 6]))], {}),
            (pick(["Softmax", "LogSoftmax"]), [x], {"axis": axis}),
            ("Transpose", [x], {"perm": rng.sample(range(rank), rank)}),
            ("Reshape", [x, rng.sample([-1, *shape[1:]], rank)], {}),
            ("Flatten", [x], {"axis": axis}),
            ("Unsqueeze", [x, [axis]], {}),
            ("Concat", [x, pick([x, other])], {"axis": axis}),
            ("Slice", [x, [pick([0, 1, -1])], [pick([9, -9])], [axis], [pick([1, 2, -1])]], {}),
            ("Gather", [x, [rng.randrange(-shape[axis], shape[axis]), 0]], {"axis": axis}),
            ("Pad", [x, [pick([0, 0, 1]) for _ in pads]], {"mode": pick(PADDINGS)}),
            (reduction, [x], {"axes": [axis], "keepdims": pick([0, 1])}),
            ("MatMul", [x, pick([other, normal(shape[-1], 3), normal(shape[-1], 4)])], {}),
            ("Mul", [x, pick([x, other, np.float32(pick([-1, 0.5, 3]))])], {}),
            ("Div", [x, abs(normal(shape[-1])) + 0.5], {}),
            ("Pow", [x, np.float32(pick([2, 3]))], {}),
            ("PRelu", [x, normal(*(pick([1, size]) for size in shape[1:]))], {}),
            ("Where", [normal(*shape[-2:]) > 0, x, operand], {}),
            (
                "Gemm",
                [x, normal(3, shape[-1]), normal(3)],
                {"transB": 1, "alpha": pick([1.0, 0.5])},
            ),
            ("LayerNormalization", [x, *normal(2, shape[-1])], {"epsilon": 0.01}),
            ("Tile", [x, [pick([1, 1, 2]) for _ in shape]], {}),
            ("Expand", [x, [3 if size == 1 else 1 for size in shape]], {}),
            ("Squeeze", [x, [axis]], {}),
            ("CumSum", [x, np.int64(axis)], {}),
        ]
        spatial: list[Step] = [
            *[("Conv", [x, weights, normal(2 * group)], {"group": group, **window})] * 3,
            ("Conv", [x, weights], {"group": group, "dilations": [2] * len(kernel), **window}),
            ("ConvTranspose", [x, normal(channels, 2, *kernel)], window),
            ("InstanceNormalization", [x, *normal(2, channels)], {"epsilon": 0.01}),
            ("DepthToSpace", [x], {"blocksize": 2, "mode": pick(["DCR", "CRD"])}),
            ("SpaceToDepth", [x], {"blocksize": 2}),
            ("MaxPool", [x], pool),
            ("AveragePool", [x], {"count_include_pad": pick([0, 1]), **pool}),
            ("GlobalAveragePool", [x], {}),
            ("BatchNormalization", [x, *normal(3, channels), abs(normal(channels)) + 1], {}),
            (
                "Resize",
                [x, "", np.array([1, 1] + [2] * len(kernel), np.float32)],
                {"mode": pick(["nearest", "linear"])},
            ),
        ]
        return steps + spatial * (rank in (3, 4))

    def add(self, op: str, operands: list[Any], attributes: dict[str, Any]) -> None:
        name = f"t{len(self.values)}"
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(operands)]
        count = len(self.constants)
        self.constants += [
            onnx.numpy_helper.from_array(np.asarray(x), key)
            for key, x in zip(names, operands, strict=True)
            if not isinstance(x, str)
        ]
        node = onnx.helper.make_node(op, names, [name], **attributes)
        inputs = {key: self.values[key] for key in names if key in self.values}
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        content = self.model([node], [*inputs], [name]).SerializeToString()
        try:
            value = onnxruntime.InferenceSession(content, options).run(None, inputs)[0]
        except Exception:  # onnxruntime's errors have no narrower base
            value = np.zeros(0)
        if value.ndim and 0 < value.size < 5000 and abs(value).max() < 100:
            self.nodes.append(node)
            self.values[name] = value
        else:
            del self.constants[count:]

    def model(self, nodes: list[onnx.NodeProto], inputs: list[str], outputs: list[str]) -> Any:
        helper, describe = onnx.helper, onnx.helper.make_tensor_value_info
        starts = [describe(x, onnx.TensorProto.FLOAT, self.values[x].shape) for x in inputs]
        ends = [describe(x, onnx.TensorProto.FLOAT, None) for x in outputs]
        graph = helper.make_graph(nodes, "random", starts, ends, self.constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def compare_graph(number: int, folder: Path) -> str:
    """Leaves the quantized file in the folder."""
    graph, path = RandomGraph(Random(number)), folder / "int8.tflite"
    x = graph.values["x"]
    if number % 3 == 0:  # the same sizes, but unknown to the converter
        graph.proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for got in runs(convert(graph.proto, verify=False).model, x):
        for name in graph.outputs:
            np.testing.assert_allclose(got[name], graph.values[name], 1e-3, 1e-3, strict=True)
    samples = [{"x": x}, *({"x": graph.normal(*x.shape)} for _ in range(3))]
    effort = "best" if number % 5 == 0 else "fast"
    pins = {"x": x.shape} if len(x) > 1 else {}  # or the samples would be split into batches of 1
    options: dict[str, Any] = {"input_shapes": pins, "calibration": samples, "effort": effort}
    convert(graph.proto, path, quantize="int8", verify=False, **options)
    findings = check_quantization(read_model(path))
    assert not findings, findings
    for got in runs(path.read_bytes(), x):
        assert all(got[name].shape == graph.values[name].shape for name in graph.outputs)
    return "agrees"


def runs(content: bytes, x: Any) -> Iterator[dict[str, Any]]:
    """On XNNPACK, and on the builtin kernels."""
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        yield interpreter.get_signature_runner()(x=x)
