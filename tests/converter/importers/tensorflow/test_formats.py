import shutil

import numpy as np
import pytest
from google.protobuf import descriptor_pool, text_format

from converter.importers.sources import Source
from converter.importers.tensorflow import protos
from converter.importers.tensorflow.bundle import Bundle, checksum
from converter.options.groups import Selection
from schemas.diagnostics import InputError, UnsupportedError
from tests.tensorflow_models import (
    assert_answers,
    const,
    convert,
    graph_file,
    node,
    placeholder,
    run,
    unpacked,
)
from tools.fuzz.mutations import with_first_block

X = np.float32([1, -2, 3])
DOUBLING = node("y", "Mul", "x", "k") + const("k", "float_val: 2") + placeholder("x", 3)
DATA, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"


def binary(text):
    return text_format.Parse(text, protos.new("GraphDef")).SerializeToString()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.pb", binary(DOUBLING)),
        ("model.pbtxt", (DOUBLING + "debug_info { files: 'a' }").encode()),
        ("model.pbtxt", DOUBLING.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
    ids=["binary", "unknown_field", "windows"],
)
def test_graph_def(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    np.testing.assert_array_equal(run(convert(tmp_path / name), x=X)["y"], X * 2)


def test_the_messages_stay_out_of_the_default_pool():
    assert protos.new("GraphDef").DESCRIPTOR.file.pool is not descriptor_pool.Default()


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("FLOAT", "", [0, 0, 0]),
        ("FLOAT", "float_val: [1, 5]", [1, 5, 5]),
        ("HALF", "half_val: [15360, 49152]", [1, -2, -2]),
        ("BFLOAT16", "half_val: 16256", [1, 1, 1]),
        ("INT8", r'tensor_content: "\001\377\002"', [1, -1, 2]),
        ("INT64", "int64_val: [7, -7, 0]", [7, -7, 0]),
        ("BOOL", "bool_val: [true, false]", [1, 0, 0]),
    ],
)
def test_constants(tmp_path, dtype, values, expected):
    path = graph_file(
        tmp_path,
        placeholder("x", 3),
        const("k", values, 3, dtype=dtype),
        node("wide", "Cast", "k", DstT="type: DT_FLOAT"),
        node("y", "AddV2", "x", "wide"),
    )
    np.testing.assert_array_equal(run(convert(path), x=X)["y"], X + expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pb", binary(DOUBLING)[:-5], "cut short"),
        ("a.pb", b"", "holds no nodes"),
        ("a.pb", DOUBLING.encode(), r"must end in \.pbtxt"),
        ("a.pbtxt", DOUBLING[:-9].encode(), "cut short"),
        ("saved_model.pb", b"", "holds no graph"),
        ("a.pbtxt", (placeholder("x") + node("y", "Mul", "x", "k")).encode(), "no node computes"),
        ("a.pbtxt", DOUBLING.replace("_val: 2", "_val: [2, 3]").encode(), "does not fit"),
        ("a.pbtxt", DOUBLING.replace('"Const"', '"VariableV2"').encode(), "must be frozen"),
    ],
    ids=range(8),
)
def test_bad_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        convert(tmp_path / name)


def test_a_cycle_is_an_error(tmp_path):
    path = graph_file(tmp_path, placeholder("x"), node("y", "AddV2", "x", "y"))
    with pytest.raises(InputError, match="depends on itself"):
        convert(path, outputs=["y"])


def test_a_deep_graph_needs_no_deep_stack(tmp_path):
    chain = [node(f"x{i + 1}", "Identity", f"x{i}") for i in range(3000)]
    path = tmp_path / "deep.pb"
    path.write_bytes(binary("".join([placeholder("x0", 3), *chain, node("y", "Neg", "x3000")])))
    np.testing.assert_array_equal(run(convert(path), x0=X)["y"], -X)


def test_every_obstacle_is_listed(tmp_path):
    path = graph_file(
        tmp_path,
        placeholder("x", 3),
        node("a", "Mystery", "x"),
        node("b", "Relu", "x", flavour="i: 1"),
        node("y", "Riddle", "a", "b"),
        node("unreached", "Enigma", "y"),
    )
    with pytest.raises(UnsupportedError, match="flavour") as caught:
        convert(path, outputs=["y"])
    assert [each.where for each in caught.value.findings] == [
        "Mystery 'a'",
        "Relu 'b'",
        "Riddle 'y'",
    ]


def test_partitioned_variables_in_two_shards(tmp_path):
    model = unpacked("partitioned_v1", tmp_path)
    assert len(list(model.glob("variables/*-of-00002"))) == 2
    assert_answers(convert(model), model, "predict")
    bundle = Bundle(model / "variables" / "variables")
    np.testing.assert_array_equal(bundle.read(b"w")[67:134], bundle.read(b"w", [(67, 67), (0, 2)]))


@pytest.mark.parametrize("as_text", [False, True])
def test_the_path_of_the_file_in_a_saved_model(tmp_path, as_text):
    model = unpacked("two_signatures", tmp_path)
    path = model / "saved_model.pb"
    if as_text:
        text = text_format.MessageToString(protos.parse("SavedModel", path.read_bytes()))
        path = path.rename(model / "saved_model.pbtxt")
        path.write_text(text)
    assert_answers(convert(path), model, "decode")


def resealed(old, new):
    """Damage that the checksum of the first block does not show."""
    return lambda content: with_first_block(content, lambda block: block.replace(old, new))


def flipped(content):
    return content[:40] + bytes([content[40] ^ 1]) + content[41:]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (DATA, flipped, "data-00000-of-00001 is damaged: the variable 'w/.*checksum"),
        (DATA, lambda content: content[:100], "cut short"),
        (DATA, lambda content: b"", "cut short"),
        (INDEX, flipped, "index is damaged"),
        (INDEX, resealed(b"\0\0\6", b"\0\xff\x7f"), "an entry outruns its block"),
        (INDEX, resealed(b"\0\0\6\x08", b"\0\0\6\xff"), "an entry is unreadable"),
        (INDEX, resealed(b"\x12\2\x08\x20", b"\x12\2\x08\x21"), "does not fit its shape"),
        (INDEX, lambda content: content[:-1], "cut short"),
        ("saved_model.pb", lambda content: content[:-9], "cut short"),
    ],
)
def test_damaged_saved_models(tmp_path, name, damage, message):
    model = unpacked("two_signatures", tmp_path)
    (model / name).write_bytes(damage((model / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        convert(model)


def test_missing_parts_of_a_saved_model(tmp_path):
    model = unpacked("two_signatures", tmp_path)
    with pytest.raises(InputError, match=r"no saved_model\.pb\. Did you mean .*two_signatures"):
        convert(tmp_path)
    with pytest.raises(InputError, match=r"no graph tagged \['train'\]\. Give \['serve'\]"):
        Source.of(model, Selection(tags=["train"])).load()
    shutil.rmtree(model / "variables")
    with pytest.raises(InputError, match=r"variables\.index.*whole SavedModel folder"):
        convert(model)


def test_a_checksum_spans_chunks(monkeypatch):
    whole = checksum(bytes(range(100)))
    monkeypatch.setattr("converter.importers.tensorflow.bundle.CHUNK_BYTES", 7)
    assert checksum(np.arange(100, dtype=np.uint8)) == whole
