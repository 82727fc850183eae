import struct

import numpy as np
import pytest
import tflite

from converter.comparison.runs import RunnableFile
from converter.runtimes.process import RuntimeFailure, WorkerProcess
from converter.tflite import buffers
from converter.tflite.reader import read_model
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Graph, Model
from schemas.quantization import QuantizedType
from tests.graphs import to_bytes
from tests.tflite_files import counter, dense, normal, quantized, recurrent


@pytest.fixture(scope="module")
def check_written():
    with WorkerProcess() as worker:
        yield lambda path, model: RunnableFile(worker, path, model).read_back()


def example() -> Model:
    a = Array(np.dtype("int8"), (dims.symbol(), 8), quantization=QuantizedType.of("int8", 0.5, 3))
    b, c = Array(FLOAT32, (8,)), Array(FLOAT32, (2,))
    y = ops.MUL(ops.ADD(ops.DEQUANTIZE(a), b), normal(8))
    return Model({"one": Graph({"a": a, "b": b}, {"y": y}), "two": Graph({"c": c}, {"z": c})})


def put(content, table, field, value, form="<i", item=None):
    """Overwrites a table's field, by its number in the schema, or an item of that vector."""
    tab = table._tab
    offset = tab.Offset(4 + 2 * field)
    assert offset
    place = tab.Pos + offset if item is None else tab.Vector(offset) + item * struct.calcsize(form)
    struct.pack_into(form, content, place, value)


def shift_data(content, root):
    tab = root.Buffers(1)._tab
    (offset,) = struct.unpack_from("<I", content, place := tab.Pos + tab.Offset(4))
    struct.pack_into("<I", content, place, offset + 4)
    struct.pack_into("<I", content, place + offset + 4, 32)


def tensor(root, index):
    return root.Subgraphs(0).Tensors(index)


DAMAGE = [
    ("'c' of signature 'two'", lambda c, r: put(c, r.SignatureDefs(1), 2, b"x", "c", 0)),
    ("longer", lambda c, r: put(c, r.SignatureDefs(1), 4, 0)),
    ("longer", lambda c, r: put(c, r, 2, 1, item=-1)),
    ("'y' of", lambda c, r: put(c, r.SignatureDefs(0).Outputs(0), 0, b"x", "c", 0)),
    ("other ports", lambda c, r: put(c, r.Subgraphs(0), 1, 1, item=0)),
    ("'a' of", lambda c, r: put(c, tensor(r, 0), 7, 1, item=0)),
    ("'b' of", lambda c, r: put(c, tensor(r, 1), 0, 4, item=0)),
    ("'a' of", lambda c, r: put(c, tensor(r, 0), 1, tflite.TensorType.UINT8, "b")),
    ("'a' of", lambda c, r: put(c, tensor(r, 0).Quantization(), 2, 0.25, "<f", 0)),
    ("'a' of", lambda c, r: put(c, tensor(r, 0).Quantization(), 3, 0, "<q", 0)),
    ("its 32 bytes", lambda c, r: put(c, tensor(r, 4), 2, 0)),
    ("out of range", lambda c, r: put(c, tensor(r, 4), 2, 99)),
    ("its 32 bytes", lambda c, r: put(c, r.Buffers(1), 0, 28, item=-1)),
    ("buffer is smaller", lambda c, r: put(c, r.Buffers(1), 0, 2**20, item=-1)),
    ("not aligned", shift_data),
]


@pytest.mark.parametrize(("message", "damage"), DAMAGE, ids=[row[0] for row in DAMAGE])
def test_planted_damage_is_found(message, damage, tmp_path, check_written):
    content = bytearray(to_bytes(model := example()))
    (path := tmp_path / "m.tflite").write_bytes(content)
    check_written(path, model)
    damage(content, tflite.Model.GetRootAs(content))
    (path := tmp_path / "damaged.tflite").write_bytes(content)
    with pytest.raises(RuntimeFailure, match=message):
        check_written(path, model)


@pytest.mark.parametrize("largest", [buffers.LARGEST_FLATBUFFER, 0])
def test_a_file_that_is_cut_short_is_found(largest, tmp_path, monkeypatch, check_written):
    monkeypatch.setattr(buffers, "LARGEST_FLATBUFFER", largest)
    content = to_bytes(model := example())
    (path := tmp_path / "m.tflite").write_bytes(content)
    check_written(path, model)
    for size in (0, 100, len(content) - 1):
        (path := tmp_path / f"{size}.tflite").write_bytes(content[:size])
        with pytest.raises(RuntimeFailure):
            check_written(path, model)


@pytest.mark.parametrize("make", [dense, quantized, counter, recurrent])
def test_what_passes_through_from_a_source_is_no_fault(make, tmp_path, check_written):
    model = read_model(make().save(tmp_path))
    (path := tmp_path / "m.tflite").write_bytes(to_bytes(model))
    check_written(path, model)
    with pytest.raises(RuntimeFailure):
        check_written(path, example())
