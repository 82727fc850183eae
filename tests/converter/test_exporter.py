import zipfile

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter

from converter import convert, validate
from converter.tflite import attachments, buffers
from converter.tflite.versions import min_runtime_version
from schemas import dims, ops
from schemas.diagnostics import UnsupportedError
from schemas.graph import Graph, Model, constant
from tests.graphs import model_of, placeholder, run_litert, to_bytes
from tools.kernels.examples import EXAMPLES, Case


def parsed(model: Model) -> tflite.Model:
    return tflite.Model.GetRootAs(to_bytes(model))


def contents(file: tflite.Model) -> list:
    return [file.Buffers(i).DataAsNumpy() for i in range(1, file.BuffersLength())]


def holding(*values) -> Model:
    return model_of([], [constant(value) for value in values])


def test_buffers_are_aligned_and_the_first_is_empty():
    content = to_bytes(holding(*(np.arange(n, dtype=np.uint8) for n in range(1, 20))))
    file, start = tflite.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    assert content[4:8] == b"TFL3" and file.Version() == 3
    assert file.Buffers(0).DataIsNone()
    assert [(data.ctypes.data - start) % 16 for data in contents(file)] == [0] * 20


def test_equal_data_is_stored_once_and_nearly_equal_data_twice():
    weights = np.arange(1000, dtype=np.float32)
    other = np.where(weights == 1, -1, weights)
    values = [weights, weights.reshape(10, 100).copy(), other]
    assert [data.size for data in contents(parsed(holding(*values)))].count(4000) == 2
    for result, value in zip(run_litert(holding(*values), []), values, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


def test_views_scalars_and_bools_are_written_by_value():
    table = np.arange(6, dtype=np.int32).reshape(2, 3)
    values = [table.T, np.broadcast_to(table, (2, 2, 3)), np.float32(7), table > 2]
    for result, value in zip(run_litert(holding(*values), []), values, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


def test_an_empty_constant_can_be_an_operand():
    x = placeholder(1, 1)
    (result,) = run_litert(model_of([x], [ops.RESHAPE(x, [])]), [np.ones((1, 1), np.float32)])
    assert result.shape == () and result == 1


@pytest.mark.parametrize(
    ("name", "example", "code", "rank", "version", "runtime"),
    [
        ("CONV_2D", 0, "f32", 4, 1, "1.5.0"),
        ("CONV_2D", 0, "qi8", 4, 3, "1.14.0"),
        ("CONV_2D", 0, "qi16", 4, 4, "2.3.0"),
        ("CONV_2D", -1, "qi8", 4, 6, "2.9.0"),
        ("DEPTHWISE_CONV_2D", 4, "f32", 4, 2, "1.12.0"),
        ("FULLY_CONNECTED", 1, "qi8", 4, 5, "2.10.0"),
        ("TRANSPOSE_CONV", -1, "f32", 4, 4, "2.13.0"),
        ("ADD", 0, "i16", 4, 5, "2.13.0"),
        ("ADD", 0, "qi16", 4, 3, "2.4.0"),
        ("TRANSPOSE", 0, "f32", 5, 4, "2.3.0"),
        ("BROADCAST_TO", 0, "f32", 4, 2, "2.5.0"),
        ("LEAKY_RELU", 0, "f32", 4, 1, "1.13.1"),
        ("QUANTIZE", 0, "qi16", 4, 2, "1.15.0"),
    ],
)
def test_op_versions_and_the_runtime_that_has_them(name, example, code, rank, version, runtime):
    spec = getattr(ops, name)
    file = parsed(Case(code, rank).build(spec, EXAMPLES[spec][example])[0])
    entry, note = file.OperatorCodes(0), file.Metadata(0)
    assert entry.BuiltinCode() == getattr(tflite.BuiltinOperator, name)
    assert entry.Version() == version
    assert note.Name() == b"min_runtime_version"
    assert file.Buffers(note.Buffer()).DataAsNumpy().tobytes() == runtime.encode().ljust(16, b"\0")


def test_runtimes_are_compared_as_numbers():
    x = placeholder(2)
    assert min_runtime_version(model_of([x], [ops.GELU(ops.RELU_0_TO_1(x))])) == "2.10.0"


def test_signatures_run_by_name():
    a, b, x = placeholder(2), placeholder(2), placeholder(2)
    first = Graph({"b": b, "a": a}, {"sum": ops.ADD(a, b), "difference": ops.SUB(a, b)})
    model = Model({"serving_default": first, "negate": Graph({"x": x}, {"y": ops.NEG(x)})})
    interpreter = Interpreter(model_content=to_bytes(model))
    ones = np.ones(2, np.float32)
    results = interpreter.get_signature_runner("serving_default")(a=3 * ones, b=ones)
    assert {name: value[0] for name, value in results.items()} == {"sum": 4, "difference": 2}
    assert interpreter.get_signature_runner("negate")(x=ones)["y"].tolist() == [-1, -1]
    assert [details["name"] for details in interpreter.get_input_details()] == ["b", "a"]


def test_an_open_size_is_one_in_the_shape_and_open_in_its_signature():
    x = placeholder(dims.symbol("batch"), 3)
    model = model_of([x], [ops.NEG(x)])
    tensor = parsed(model).Subgraphs(0).Tensors(0)
    assert tensor.ShapeAsNumpy().tolist() == [1, 3]
    assert tensor.ShapeSignatureAsNumpy().tolist() == [-1, 3]
    assert run_litert(model, [np.ones((5, 3), np.float32)])[0].shape == (5, 3)


def test_tensor_names_are_unique():
    x = placeholder(2)
    twins = [ops.NEG(x), ops.ABS(x)]
    twins[0].name = twins[1].name = "y0"
    graph = parsed(model_of([x], [ops.ADD(*twins)])).Subgraphs(0)
    assert len({graph.Tensors(i).Name() for i in range(4)}) == 4
    assert graph.Tensors(graph.Outputs(0)).Name() == b"y0"


def test_the_same_model_gives_the_same_bytes():
    first, second = (Case("qi8", 4).build(ops.CONV_2D, EXAMPLES[ops.CONV_2D][0])[0] for _ in "12")
    assert to_bytes(first) == to_bytes(second) == to_bytes(first.copy())


@pytest.fixture
def large_source(monkeypatch, tmp_path):
    """A file, and its weights, which pass the lowered limit."""
    x, weights = placeholder(1, 40), np.random.default_rng(0).random((30, 40), np.float32)
    source = tmp_path / "source.tflite"
    source.write_bytes(to_bytes(model_of([x], [ops.FULLY_CONNECTED(x, constant(weights))])))
    monkeypatch.setattr(buffers, "LARGEST_FLATBUFFER", 4000)
    return source, weights


def test_weights_past_the_limit_follow_the_flatbuffer(large_source, tmp_path, monkeypatch):
    (source, weights), large, labels = large_source, tmp_path / "large.tflite", tmp_path / "l.txt"
    labels.write_text("cat")
    content = convert(source, large, attach=[labels]).model
    file = tflite.Model.GetRootAs(content)
    buffer = file.Buffers(1)
    assert buffer.DataIsNone() and buffer.Offset() % 16 == 0
    assert content[buffer.Offset() :][: buffer.Size()] == weights.tobytes()
    assert file.Buffers(file.Metadata(1).Buffer()).DataAsNumpy().tobytes() == b"outside flatbuffers"
    with zipfile.ZipFile(large) as members:
        assert members.read("l.txt") == b"cat"
    run = Interpreter(str(large)).get_signature_runner()
    (result,) = run(**dict.fromkeys(run.get_input_details(), np.ones((1, 40), "f4"))).values()
    np.testing.assert_allclose(result[0], weights.sum(1), rtol=1e-5)
    assert not validate(large).findings
    monkeypatch.undo()
    assert convert(large, verify=False).model == convert(source, attach=labels, verify=False).model


def test_firmware_refuses_weights_past_the_limit(large_source):
    with pytest.raises(UnsupportedError, match="micro cannot read weights that lie outside"):
        convert(large_source[0], target="micro", verify=False)
    findings = validate(large_source[0], target="micro").findings
    assert any("passes 2 GiB" in finding.message for finding in findings)


def test_an_archive_past_the_reach_of_its_offsets_is_refused():
    with pytest.raises(UnsupportedError, match="within 4 GiB"):
        attachments.relocated(b"PK", 2**32)


def test_empty_buffers_and_views_in_pieces_lie_outside_too(monkeypatch):
    monkeypatch.setattr(buffers, "LARGEST_FLATBUFFER", 0)
    monkeypatch.setattr(buffers, "PIECE_BYTES", 16)
    x, view = placeholder(1, 1), np.arange(35, dtype=np.int32).reshape(5, 7, 1).T
    model = model_of([x], [ops.RESHAPE(x, []), constant(view)])
    one, result = run_litert(model, [np.ones((1, 1), np.float32)])
    assert one.shape == () and one == 1
    np.testing.assert_array_equal(result, view, strict=True)
