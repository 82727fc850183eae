"""Helpers for tests that look inside quantized files, through LiteRT and the schema's bindings."""

from typing import NamedTuple

import numpy as np
import tflite

from converter import convert
from tests.onnx_models import run_litert, run_onnxruntime

TYPES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}


class Tensor(NamedTuple):
    dtype: str
    scales: np.ndarray
    zero_points: np.ndarray
    data: np.ndarray | None

    @property
    def grid(self):
        return float(self.scales[0]), int(self.zero_points[0])


class Op(NamedTuple):
    name: str
    inputs: list[Tensor]
    output: Tensor


def ops_of(content, *names):
    """The first subgraph's operators, or only those with the given names."""
    file = tflite.Model.GetRootAs(content)
    graph = file.Subgraphs(0)

    def tensor(index):
        entry = graph.Tensors(index)
        grid, buffer, dtype = entry.Quantization(), file.Buffers(entry.Buffer()), entry.Type()
        data = buffer.DataAsNumpy().view(TYPES[dtype]) if buffer.DataLength() else None
        parameters = (grid.ScaleAsNumpy(), grid.ZeroPointAsNumpy()) if grid else (None, None)
        return Tensor(TYPES[dtype], *parameters, data)

    found = [
        Op(
            tflite.opcode2name(file.OperatorCodes(op.OpcodeIndex()).BuiltinCode()),
            [tensor(index) for index in op.InputsAsNumpy()],
            tensor(op.Outputs(0)),
        )
        for op in map(graph.Operators, range(graph.OperatorsLength()))
    ]
    return [op for op in found if not names or op.name in names]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def samples_for(proto, count=24, seed=1):
    return {
        value.name: normal(count, *(d.dim_value for d in value.type.tensor_type.shape.dim), seed=i)
        for i, value in enumerate(proto.graph.input, seed)
    }


def sqnr(got, want):
    noise = np.square(np.subtract(got, want, dtype=float)).sum()
    return 10 * np.log10(np.square(want, dtype=float).sum() / max(noise, 1e-30))


def quantized(proto, least_db=25, **options):
    """The result of converting, once the file has come close to onnxruntime on its samples."""
    samples = samples_for(proto)
    result = convert(
        proto,
        **{"quantize": "int8", "calibration": samples, "effort": "fast", **options},
        verify=False,
    )
    rows = [{name: x[i] for name, x in samples.items()} for i in range(8)]
    got = [run_litert(result.model, row) for row in rows]
    want = [run_onnxruntime(proto, row) for row in rows]
    for name in want[0]:
        assert sqnr([y[name] for y in got], [y[name] for y in want]) >= least_db
    return result
