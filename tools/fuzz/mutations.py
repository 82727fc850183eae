"""Models of every format, with damaged bytes or with fields that make no sense."""

import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from google.protobuf import text_format
from google.protobuf.message import Message

from converter import ConversionError, convert
from converter.importers.tensorflow import protos
from converter.importers.tensorflow.bundle import FOOTER_BYTES, checksum
from converter.reports.report import Report
from converter.runtimes.litert import load_litert
from converter.runtimes.process import RuntimeFailure, WorkerProcess
from converter.tflite.reader import read_model
from tools.fuzz.random_graph import random_graph

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/tensorflow"
INTEGERS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, -1, -2, -7, 100, 2**31 - 1)
FLOATS = (0.0, -1.0, 0.5, 1e30, math.inf, math.nan)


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
    return bytes(random_graph(Random(number)).proto.SerializeToString())


@cache
def tflite_seed(number: int) -> bytes:
    options: dict[str, Any] = {"quantize": "int8", "default_range": (-6, 6)} if number % 2 else {}
    try:
        return convert(onnx.load_from_string(onnx_seed(number)), verify=False, **options).model
    except ConversionError:
        return tflite_seed(number + 2)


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


def with_first_block(content: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """The block gets a checksum that fits, so that the damage reaches its entries."""
    end = next(
        at
        for at in range(1, len(content) - FOOTER_BYTES)
        if checksum(content[:at]).to_bytes(4, "little") == content[at : at + 4]
    )
    block = change(content[:end])[:end].ljust(end, b"\0")
    return block + checksum(block).to_bytes(4, "little") + content[end + 4 :]


def mutated_index(content: bytes, rng: Random) -> bytes:
    resealed = with_first_block(content, lambda block: damaged(block, rng))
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


runtime = cache(WorkerProcess)


def loads(path: Path, report: Report) -> bool:
    try:
        load_litert(runtime(), path, read_model(path))
        for signature in report.signatures:
            shapes = {port.name: port.shape for port in signature.inputs}
            if all(min(shape, default=0) >= 0 for shape in shapes.values()):
                runtime().call("allocate", signature.name, shapes)
    except RuntimeFailure:
        return False
    return True


def convert_mutated(number: int, folder: Path) -> str:
    """Verification takes longer than all else, so only a file that does not load gets it."""
    path, result = mutated_model(number, folder), folder / "result.tflite"
    kind = path.suffix or ".index"
    try:
        report = convert(path, result, verify=False).report
    except ConversionError:
        return f"{kind} refused"
    if loads(result, report):
        return f"{kind} converted, and loads"
    try:
        report = convert(path, result).report
    except ConversionError:
        return f"{kind} refused by verification"
    assert report.verification
    return f"{kind} converted, and {'' if report.verification.verified else 'is not '}verified"
