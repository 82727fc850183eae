"""Converts damaged models and random graphs, and groups whatever goes wrong.

    python tools/fuzz.py mutated --cases 20000   # each gives a file or a ConversionError
    python tools/fuzz.py graphs --cases 5000     # float agrees with onnxruntime, int8 is valid

A case depends on its number alone, so `--first N --cases 1` repeats it.
"""

import argparse
import math
import multiprocessing
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random
from typing import Any

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from google.protobuf import text_format
from google.protobuf.message import Message

from converter import ConversionError, convert
from converter.importers.tensorflow import protos
from converter.importers.tensorflow.bundle import FOOTER_BYTES, checksum
from converter.importers.tflite import read_model
from schemas.rules import check_quantization

FIXTURES = Path(__file__).parents[1] / "tests/fixtures/tensorflow"
MOST_BYTES, MOST_SECONDS = 2**31, 10
INTEGERS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, -1, -2, -7, 100, 2**31 - 1)
FLOATS = (0.0, -1.0, 0.5, 1e30, math.inf, math.nan)
UNARY = "Relu Sigmoid Tanh Abs Neg HardSwish HardSigmoid LeakyRelu Elu Softplus Erf Softsign"


class RandomGraph:
    """Adds random nodes, and keeps those that onnxruntime runs to moderate values."""

    def __init__(self, rng: Random) -> None:
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values = {"x": self.normal(*(rng.randint(1, 6) for _ in range(rng.randint(2, 4))))}
        for _ in range(rng.randint(2, 8)):
            self.add(*rng.choice(self.steps()))
        self.add("Identity", [[*self.values][-1]], {})
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [name for name in self.values if name not in read]
        self.proto = self.model(self.nodes, ["x"], self.outputs)

    def normal(self, *shape: int) -> Any:
        return self.numbers.normal(size=shape).astype(np.float32)

    def steps(self) -> list[tuple[str, list[Any], dict[str, Any]]]:
        rng, normal, pick = self.rng, self.normal, self.rng.choice
        x, other = pick([*self.values][-2:]), pick([*self.values])
        shape = self.values[x].shape
        rank, channels = len(shape), shape[:2][-1]
        axis, group = rng.randrange(-rank, rank), pick([1, channels])
        operand = pick([other, normal(*(pick([1, size]) for size in shape[rng.randrange(rank) :]))])
        kernel = [rng.randint(1, min(3, size)) for size in shape[2:]]
        window = {"strides": [rng.randint(1, 2) for _ in kernel]}
        window["pads"] = [rng.randrange(size) for size in kernel * 2]
        reduction = pick(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
        weights, pads = normal(2 * group, channels // group, *kernel), range(2 * rank)
        steps: list[tuple[str, list[Any], dict[str, Any]]] = [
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
            ("Pad", [x, [pick([0, 0, 1]) for _ in pads]], {"mode": pick(["constant", "edge"])}),
            (reduction, [x], {"axes": [axis], "keepdims": pick([0, 1])}),
            ("MatMul", [x, pick([other, normal(shape[-1], 3), normal(shape[-1], 4)])], {}),
        ]
        spatial: list[tuple[str, list[Any], dict[str, Any]]] = [
            *[("Conv", [x, weights, normal(2 * group)], {"group": group, **window})] * 3,
            ("ConvTranspose", [x, normal(channels, 2, *kernel)], window),
            (pick(["MaxPool", "AveragePool"]), [x], {"kernel_shape": kernel, **window}),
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
    graph, path = RandomGraph(Random(number)), folder / "int8.tflite"
    x = graph.values["x"]
    content = convert(graph.proto, verify=False).model
    got = Interpreter(model_content=content).get_signature_runner()(x=x)
    for name in graph.outputs:
        np.testing.assert_allclose(got[name], graph.values[name], 1e-3, 1e-3, strict=True)
    samples = [{"x": x}, *({"x": graph.normal(*x.shape)} for _ in range(3))]
    convert(graph.proto, path, quantize="int8", calibration=samples, effort="fast", verify=False)
    findings = check_quantization(read_model(path))
    assert not findings, findings
    Interpreter(model_content=path.read_bytes()).get_signature_runner()(x=x)
    return "agrees"


def damaged(content: bytes, rng: Random) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        length = rng.choice([1] * 12 + [0, 4, len(data)])
        data[at : at + length] = rng.choice([rng.randbytes(1), bytes([rng.choice(b"\0\1\2-019")])])
    return bytes(data)


def fields_of(root: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each owner, name and value in a protobuf message or in a flatbuffer's objects."""
    owners = [root]
    for owner in owners:
        is_proto = isinstance(owner, Message)
        pairs = [(f.name, x) for f, x in owner.ListFields()] if is_proto else vars(owner).items()
        for name, value in pairs:
            if isinstance(value, np.ndarray):
                setattr(owner, name, value := value.copy())
            items = [*value.values()] if hasattr(value, "values") and is_proto else value
            is_many = hasattr(items, "__len__") and not isinstance(items, str | bytes | Message)
            owners += [
                x
                for x in (items if is_many else [value])
                if isinstance(x, Message) or type(x).__module__ == schema.__name__
            ]
            yield owner, name, value


def restructure(root: Any, rng: Random) -> None:
    """Changes a few attributes, shapes, types or edges, and leaves the file well formed."""
    by_name = defaultdict(list)
    for owner, name, value in fields_of(root):
        by_name[name].append((owner, value))
    texts = [x for found in by_name.values() for _, x in found if isinstance(x, str)]

    def unlike(old: Any, peers: list[Any]) -> Any:
        if isinstance(old, bytes):
            return damaged(old, rng)
        if isinstance(old, str):
            return rng.choice([x for x in peers if isinstance(x, str)] or texts)
        return rng.choice(FLOATS if isinstance(old, float | np.floating) else INTEGERS)

    for name in rng.choices(sorted(by_name), k=rng.choice([1, 1, 2, 3])):
        owner, value = rng.choice(by_name[name])
        peers = [x for _, x in by_name[name]]
        try:
            if isinstance(value, str | bytes | int | float):
                setattr(owner, name, unlike(value, peers))
            elif hasattr(value, "keys"):
                first, second = rng.choices(sorted(value), k=2)
                value.pop(first) if first == second else value[first].CopyFrom(value[second])
            elif isinstance(value, Message):
                value.Clear()
            elif not hasattr(value, "__len__") or not len(value):
                setattr(owner, name, None)
            elif rng.random() < 0.6:
                at = rng.randrange(len(value))
                value[at] = unlike(value[at], [x for peer in peers for x in peer])
            elif isinstance(value, np.ndarray):
                setattr(owner, name, np.resize(value, len(value) + rng.choice([-1, 1])))
            else:
                value.append(value[0]) if rng.random() < 0.5 else value.pop()
        except (TypeError, ValueError, OverflowError, IndexError, AttributeError):
            continue  # the field cannot hold that


@cache
def graph_defs() -> list[bytes]:
    with np.load(FIXTURES / "ops.npz") as archive:
        return [archive[key].tobytes() for key in sorted(archive) if key.endswith("/graph")]


@cache
def onnx_seed(number: int) -> bytes:
    return bytes(RandomGraph(Random(number)).proto.SerializeToString())


@cache
def tflite_seed(number: int) -> bytes:
    options: dict[str, Any] = {"quantize": "int8", "default_range": (-6, 6)} if number % 2 else {}
    return convert(onnx.load_from_string(onnx_seed(number)), verify=False, **options).model


def mutated_proto(message: Any, rng: Random, as_text: bool = False) -> bytes:
    if keeps_form := rng.random() < 0.7:
        restructure(message, rng)
    text = text_format.MessageToString(message).encode() if as_text else None
    content: bytes = text or message.SerializeToString(deterministic=True)
    return content if keeps_form else damaged(content, rng)


def mutated_tflite(rng: Random) -> bytes:
    content = tflite_seed(rng.randrange(100))
    if rng.random() < 0.4:
        return damaged(content, rng)
    while True:
        root, builder = schema.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
        restructure(root, rng)
        try:
            builder.Finish(root.Pack(builder), b"TFL3")
        except (TypeError, AttributeError):
            continue  # a field cannot hold its new value
        return bytes(builder.Output())


def mutated_index(content: bytes, rng: Random) -> bytes:
    """The first block gets a checksum that fits, so that the damage reaches its entries."""
    end = next(
        at
        for at in range(1, len(content) - FOOTER_BYTES)
        if checksum(content[:at]).to_bytes(4, "little") == content[at : at + 4]
    )
    block = damaged(content[:end], rng)[:end].ljust(end, b"\0")
    resealed = block + checksum(block).to_bytes(4, "little") + content[end + 4 :]
    return resealed if rng.random() < 0.8 else damaged(content, rng)


def mutated_model(number: int, folder: Path) -> Path:
    rng = Random(number)
    name = rng.choice(
        ["m.onnx", "m.pb", "m.tflite"] * 3
        + ["m.pbtxt", "saved_model.pb", "variables/variables.index"]
    )
    path = folder / name
    if name == "m.onnx":
        content = mutated_proto(onnx.load_from_string(onnx_seed(rng.randrange(200))), rng)
    elif name == "m.tflite":
        content = mutated_tflite(rng)
    elif name.startswith("m."):
        graph = protos.parse("GraphDef", rng.choice(graph_defs()))
        content = mutated_proto(graph, rng, as_text=name == "m.pbtxt")
    else:
        with zipfile.ZipFile(rng.choice(sorted(FIXTURES.glob("*.zip")))) as archive:
            archive.extractall(folder)
        if name != "saved_model.pb" and path.exists():
            path.write_bytes(mutated_index(path.read_bytes(), rng))
            return folder
        path = folder / "saved_model.pb"
        content = mutated_proto(protos.parse("SavedModel", path.read_bytes()), rng)
    path.write_bytes(content)
    return path


def convert_mutated(number: int, folder: Path) -> str:
    path = mutated_model(number, folder)
    try:
        convert(path, verify=False)
    except ConversionError:
        return f"{path.suffix or '.index'} refused"
    return f"{path.suffix or '.index'} converted"


JOBS: dict[str, Callable[[int, Path], str]] = {"mutated": convert_mutated, "graphs": compare_graph}


def work(job: str, cases: range, root: str, results: Connection) -> None:
    if sys.platform == "linux":  # other systems do not enforce it
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this daemon
    results.send("ready")
    for number in cases:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            try:
                results.send((JOBS[job](number, Path(folder)), None))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [each for each in frames if "site-packages" not in each.filename]
                trail = [f"{Path(each.filename).name}:{each.lineno}" for each in own[::-1]]
                detail = f"{' '.join(str(error).split())[:160]} (from {' '.join(trail[1:6])})"
                results.send((f"{type(error).__name__} at {trail[0]}", detail))


def outcomes(job: str, cases: range) -> Iterator[tuple[int, str, str | None]]:
    """Each case's number, its group and, if it failed, how. A lost worker is replaced."""
    context = multiprocessing.get_context("spawn")
    while cases:
        with tempfile.TemporaryDirectory() as root:
            results, sender = context.Pipe(duplex=False)
            worker = context.Process(target=work, args=(job, cases, root, sender), daemon=True)
            worker.start()
            sender.close()
            results.recv()
            for number in cases:
                cases = cases[1:]
                try:
                    if not results.poll(MOST_SECONDS):
                        yield number, "Hang", f"no answer in {MOST_SECONDS} s"
                        break
                    group, detail = results.recv()
                    yield number, group, detail
                except EOFError:
                    yield number, "Crash", "the process died"
                    break
            worker.kill()
            worker.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    given = parser.parse_args()
    counts, failures = Counter[str](), defaultdict(list)
    try:
        for number, group, detail in outcomes(given.job, range(given.first, 2**31)[: given.cases]):
            counts[group] += 1
            if detail is not None:
                failures[group].append(number)
                if counts[group] == 1:
                    print(f"case {number}: {group}: {detail}", flush=True)
    except KeyboardInterrupt:
        print("Interrupted.")
    for group, count in sorted(counts.items()):
        print(f"{count:6} {group}", *failures.get(group, [])[:8])
    print(f"{counts.total()} cases, {sum(map(len, failures.values()))} failed")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
