"""Writes .tflite files as other tools do, with LiteRT's schema and none of our exporter."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tests.graphs import RESOLVERS


class File:
    """Tensors and ops go into the newest subgraph. Tensors are known by their indices."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], "by hand", [schema.BufferT()], None, [], [])
        self.subgraph()

    def subgraph(self):
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def buffer(self, content: bytes) -> int:
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="float32", scale=None, **fields) -> int:
        index = len(self.graph.tensors)
        fields = {"name": f"t{index}", "hasRank": True, **fields}
        if -1 in shape:
            fields["shapeSignature"] = list(shape)
        if scale is not None:
            scales = np.ravel(scale).tolist()
            fields["quantization"] = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[0] * len(scales)
            )
        code = getattr(schema.TensorType, dtype.upper())
        self.graph.tensors.append(schema.TensorT(list(map(abs, shape)), code, **fields))
        return index

    def input(self, *arguments, **fields) -> int:
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def constant(self, value, dtype="int32", **fields) -> int:
        data = np.asarray(value, dtype)
        return self.tensor(data.shape, dtype, buffer=self.buffer(data.tobytes()), **fields)

    def op(self, name, inputs, outputs, table=None, version=1, **options):
        """A name in lower case is a custom op's. Returns the first result."""
        number = getattr(schema.BuiltinOperator, name if name.isupper() else "CUSTOM")
        custom = None if name.isupper() else name
        codes = self.model.operatorCodes
        codes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        op = schema.OperatorT(len(codes) - 1, inputs, outputs)
        if table:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            op.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.graph.operators.append(op)
        return outputs[0] if outputs else None

    def finish(self, *outputs, signature=None, inputs=(), names=()):
        self.graph.outputs = list(outputs)
        if signature:
            ports = (
                [schema.TensorMapT(*pair) for pair in sorted(zip(*side, strict=True))]
                for side in ((inputs, self.graph.inputs), (names, outputs))
            )
            index = len(self.model.subgraphs) - 1
            self.model.signatureDefs.append(schema.SignatureDefT(*ports, signature, index))
        return self

    def save(self, folder: Path) -> Path:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (path := folder / "source.tflite").write_bytes(builder.Output())
        return path


def unpacked(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def answers(content: bytes, values: list, kernels="xnnpack", steps=1) -> list:
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=RESOLVERS[kernels]
    )
    inputs = [details["index"] for details in interpreter.get_input_details()]
    for index, value in zip(inputs, values, strict=True):
        interpreter.resize_tensor_input(index, value.shape, strict=True)
    interpreter.allocate_tensors()
    for _ in range(steps):
        for index, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def dense(batch=2, weights="float32") -> File:
    """A layer with no bias, then a RELU that could be fused into it."""
    f = File()
    x, w = f.input([batch, 8], name="x"), f.constant(normal(4, 8), weights)
    if weights == "float16":
        w = f.op("DEQUANTIZE", [w], [f.tensor([4, 8])], version=3)
    y = f.op("FULLY_CONNECTED", [x, w, -1], [f.tensor([batch, 4], name="sums")], "FullyConnected")
    return f.finish(f.op("RELU", [y], [f.tensor([batch, 4], name="y")]))


def quantized(batch=2) -> File:
    """Full of what rewrites would remove from a float graph."""
    f = File()

    def step(name, inputs, shape, scale, *rest, **options):
        return f.op(name, inputs, [f.tensor(shape, "int8", scale)], *rest, **options)

    x = step("QUANTIZE", [f.input([batch, 8], name="x")], [batch, 8], 0.02)
    for shape in ([8, batch], [batch, 8]):
        x = step("TRANSPOSE", [x, f.constant([1, 0])], shape, 0.02, version=2)
    w = f.constant(normal(4, 8) * 30, "int8", scale=[0.01, 0.02, 0.03, 0.04])
    y = step("FULLY_CONNECTED", [x, w, -1], [batch, 4], 0.05, "FullyConnected", version=4)
    twins = [step("RELU", [y], [batch, 4], 0.03, version=2) for _ in range(2)]
    y = step("ADD", twins, [batch, 4], 0.07, "Add", version=2)
    y = step("EXPAND_DIMS", [y, f.constant(-1)], [batch, 4, 1], 0.07)
    return f.finish(f.op("DEQUANTIZE", [y], [f.tensor([batch, 4, 1])], version=2))


def counter() -> File:
    """Returns its variable, and only then adds the input to it."""
    f = File()

    def handle():
        return f.op("VAR_HANDLE", [], [f.tensor([], "resource")], "VarHandle", sharedName="v")

    x = f.input([3], name="x")
    f.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=2)
    variable = handle()
    old = f.op("READ_VARIABLE", [variable], [f.tensor([3])])
    y = f.op("ABS", [old], [f.tensor([3], name="y")])
    f.op("ASSIGN_VARIABLE", [variable, f.op("ADD", [old, x], [f.tensor([3])], "Add")], [])
    f.finish(y).subgraph()
    f.finish(f.input([1])).subgraph()  # nothing calls this one
    f.op("ASSIGN_VARIABLE", [handle(), f.constant([1, 2, 3], "float32")], [])
    return f


def recurrent() -> File:
    """A fused LSTM between two multiplications, with absent operands and variable tensors."""
    f = File()
    x = f.op("MUL", [f.input([1, 5, 3], name="x"), f.constant(2, "float32")], [f.tensor([1, 5, 3])])
    shapes = [(4, 3)] * 4 + [(4, 4)] * 4 + [(4,)] * 4
    w = [f.constant(normal(*shape, seed=i), "float32") for i, shape in enumerate(shapes)]
    state = [f.tensor([1, 4], isVariable=True) for _ in range(2)]
    operands = [x, *w[:8], -1, -1, -1, *w[8:], -1, -1, *state]
    y = f.tensor([1, 5, 4])
    name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    f.op(name, operands, [y], table, fusedActivationFunction=schema.ActivationFunctionType.TANH)
    f.graph.operators[-1].intermediates = [f.tensor([0]) for _ in range(5)]
    return f.finish(f.op("MUL", [y, y], [f.tensor([1, 5, 4])]))
