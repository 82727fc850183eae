"""The script that answers `WorkerProcess`'s requests. It imports nothing of ours."""

from __future__ import annotations

import gc
import math
import os
import pickle
import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
THREADS = min(os.cpu_count() or 1, 4)
SATURATING_OPS = {"MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"}


class Worker:
    """Holds one model at a time."""

    session: Any = None

    def unload(self) -> None:
        self.session = None

    def load_litert(self, source: str | bytes, xnnpack: bool, stateful: bool = False) -> None:
        self.unload()
        self.session = LiteRT(source, xnnpack, stateful)

    def name_ports(self, signature: str, inputs: list[str], outputs: list[str]) -> None:
        self.session.name_ports(signature, inputs, outputs)

    def load_onnx(self, source: str | bytes, data_folder: str) -> None:
        self.unload()
        self.session = OnnxRuntime(source, data_folder)

    def avoid_saturation(self, source: str | bytes, data_folder: str) -> None:
        """Loads the ONNX model again, if it multiplies integers."""
        if any(node.op_type in SATURATING_OPS for node in _nested(_read(source).graph.node)):
            with suppress(Exception):  # int8 activations have no such kernels, and need none
                self.session = OnnxRuntime(source, data_folder, unsigned_weights=True)

    def takes(self, shapes: Mapping[str, Sequence[int | None]]) -> bool:
        """Whether the ONNX model's inputs, as declared, allow these shapes. None is any size."""
        declared = {x.name: x.shape for x in self.session.session.get_inputs()}
        return declared.keys() == shapes.keys() and all(
            len(sizes) == len(shapes[name])
            and all(
                a == b or not isinstance(a, int) for a, b in zip(sizes, shapes[name], strict=True)
            )
            for name, sizes in declared.items()
        )

    def load_onnx_part(
        self,
        source: str | bytes,
        data_folder: str,
        inputs: Mapping[str, str],
        outputs: list[str],
        quantized: bool,
    ) -> None:
        part = _cut(source, inputs, outputs)
        self.load_onnx(part, data_folder)
        if quantized:
            self.avoid_saturation(part, data_folder)

    def allocate(self, signature: str, shapes: Mapping[str, Sequence[int]]) -> None:
        self.session.allocate(signature, shapes)

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        return dict(self.session.run(signature, inputs))

    def extremes(self, signature: str, inputs: Tensors, by_channel: bool) -> Tensors:
        views = self.session.run(signature, inputs, copy=False)
        return {name: _extremes(x, by_channel) for name, x in views}


class LiteRT:
    """Uses the wrapper below the signature runner.

    The runner cannot allocate without running, take an input named `self` or return an empty array.
    """

    def __init__(self, source: str | bytes, xnnpack: bool, stateful: bool) -> None:
        builtin = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.stateful = stateful
        self.load = partial(
            Interpreter,
            **{"model_path" if isinstance(source, str) else "model_content": source},
            num_threads=THREADS if xnnpack else 1,
            experimental_op_resolver_type=OpResolverType.AUTO if xnnpack else builtin,
        )
        self.interpreter = self.load()
        self.ports = self.wrapper.GetSignatureDefs()
        self.subgraphs = {
            key: self.wrapper.GetSubgraphIndexFromSignature(key) for key in self.ports
        }

    @property
    def wrapper(self) -> Any:
        return self.interpreter._interpreter

    def name_ports(self, signature: str, inputs: list[str], outputs: list[str]) -> None:
        """A signature that the file lacks stands for subgraph 0, with its ports in their order."""
        self.subgraphs.setdefault(signature, 0)
        if signature not in self.ports:
            self.ports[signature] = {
                "inputs": dict(zip(inputs, self.wrapper.InputIndices().tolist(), strict=True)),
                "outputs": dict(zip(outputs, self.wrapper.OutputIndices().tolist(), strict=True)),
            }
        ports = self.ports[signature]
        if ({*inputs}, {*outputs}) != (ports["inputs"].keys(), ports["outputs"].keys()):
            raise ValueError(f"signature {signature!r} does not name all inputs and outputs")

    def allocate(self, signature: str, shapes: Mapping[str, Sequence[int]]) -> int:
        graph: int = self.subgraphs[signature]
        for name, index in self.ports[signature]["inputs"].items():
            self.wrapper.ResizeInputTensor(index, np.array(shapes[name], np.int32), False, graph)
        self.wrapper.AllocateTensors(graph)
        return graph

    def run(
        self, signature: str, inputs: Tensors, copy: bool = True
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        """A model with state starts afresh and takes two steps, so that the state shows.

        Without `copy`, the outputs are views that last until the next run.
        """
        if self.stateful:
            self.interpreter = self.load()
        graph = self.allocate(signature, {name: x.shape for name, x in inputs.items()})
        for _ in range(1 + self.stateful):
            for name, index in self.ports[signature]["inputs"].items():
                if inputs[name].size:
                    self.wrapper.SetTensor(index, inputs[name], graph)
            self.wrapper.Invoke(graph)
        for name, index in self.ports[signature]["outputs"].items():
            shape = self.wrapper.TensorSize(index, graph)
            if not shape.all():
                yield name, np.empty(shape, self.wrapper.TensorType(index, graph))
            elif copy:
                yield name, self.wrapper.GetTensor(index, graph)
            else:
                yield name, self.wrapper.tensor(self.wrapper, index, graph)


class OnnxRuntime:
    def __init__(
        self, source: str | bytes, data_folder: str, unsigned_weights: bool = False
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Few samples are run, so preparing to run them fast costs more than it saves.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = THREADS
        settings = {"disable_prepacking": "1", "intra_op.allow_spinning": "0"}
        if unsigned_weights:
            # uint8 times int8 saturates on x86 without VNNI. The cure is one of the optimizations.
            levels = onnxruntime.GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
            settings |= {"x64quantprecision": "1", "disable_quant_qdq": "1"}
        if isinstance(source, bytes):
            settings["model_external_initializers_file_folder_path"] = data_folder
        for key, value in settings.items():
            options.add_session_config_entry(f"session.{key}", value)
        self.session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def run(self, signature: str, inputs: Tensors) -> Iterator[tuple[str, NDArray[Any]]]:
        names = [output.name for output in self.session.get_outputs()]
        return zip(names, self.session.run(names, dict(inputs)), strict=True)


def _extremes(x: NDArray[Any], by_channel: bool) -> NDArray[Any]:
    width = max(x.shape[-1], 1) if by_channel and x.ndim else 1
    # numpy is slow over short rows, so several are reduced side by side.
    group = math.gcd(x.size // width, 2 ** max(11 - width.bit_length(), 0)) if by_channel else 1
    rows = x.reshape(-1, group * width)
    lows, highs = rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)
    return np.array([lows.reshape(-1, width).min(0), highs.reshape(-1, width).max(0)], float)


def _read(source: str | bytes) -> Any:
    import onnx

    if isinstance(source, bytes):
        return onnx.load_from_string(source)
    return onnx.load(source, "protobuf", load_external_data=False)


def _nested(nodes: Iterable[Any]) -> list[Any]:
    """These ONNX nodes, and those in their bodies and branches."""
    found = list(nodes)
    for node in found:
        found.extend(inner for field in node.attribute for inner in field.g.node)
    return found


def _cut(source: str | bytes, inputs: Mapping[str, str], outputs: list[str]) -> bytes:
    """The ONNX model between these tensors, with no shapes. `inputs` gives each one's dtype."""
    import onnx

    model = _read(source)
    graph, needed = model.graph, set(outputs) - set(inputs)
    for position, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[position]
            continue
        node.output[:] = [f"{name}#replaced" if name in inputs else name for name in node.output]
        for reader in _nested([node]):  # bodies and branches read from the graph around them
            needed.update(name for name in reader.input if name and name not in inputs)
    for position, weights in reversed(list(enumerate(graph.initializer))):
        if weights.name in inputs:
            del graph.initializer[position]
    del graph.input[:], graph.output[:], graph.value_info[:]
    for name, dtype in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, None))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model.ir_version = max(model.ir_version, 4)  # older ones list their weights as inputs
    return bytes(model.SerializeToString())


def _listen(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the parent dies, and that ends even a model that never would."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints joins the log
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    worker = Worker()
    gc.freeze()  # the modules hold no garbage
    while True:
        request, arguments = requests.get()
        try:
            answer = "", getattr(worker, request)(*arguments)
        except Exception as error:  # the runtimes' errors have no narrower base
            answer = " ".join(str(error).split()).rstrip(".") or repr(error), None
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del arguments, answer


if __name__ == "__main__":
    serve()
