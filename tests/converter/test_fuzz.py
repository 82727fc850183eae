"""A few seeded cases of tools/fuzz, and one test for each kind of fault that it has found."""

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

from converter import InputError, convert
from tests.onnx_models import model
from tests.tensorflow_models import const, graph_file, node, placeholder
from tools.fuzz import runner as fuzz


@pytest.mark.parametrize(("job", "count"), [("mutated", 70), ("graphs", 8)])
def test_seeded_cases_pass(job, count):
    outcomes = list(fuzz.outcomes(job, range(count)))
    assert len(outcomes) == count
    assert [outcome for outcome in outcomes if outcome[2] is not None] == []


def test_an_attribute_of_the_wrong_type_names_its_onnx_node():
    proto = model("(float[1,1,4,4] x) => (float[] y) { y = MaxPool<kernel_shape=2.5>(x) }")
    with pytest.raises(InputError, match=r"MaxPool.*do not fit the op"):
        convert(proto, verify=False)


def test_an_operand_of_the_wrong_rank_names_its_tensorflow_node(tmp_path):
    path = graph_file(
        tmp_path,
        placeholder("x", 1, 4, 4, 1),
        const("block", "int_val: 2", 2, dtype="INT32"),
        const("pads", "int_val: 0", 4, dtype="INT32"),
        node("spread", "SpaceToBatchND", "x", "block", "pads"),
    )
    with pytest.raises(InputError, match="spread"):
        convert(path, verify=False)


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    content = model("(float[2] x) => (float[2] end) { end = Relu(x) }").SerializeToString()
    path = tmp_path / "model.onnx"
    path.write_bytes(content.replace(b"end", b"en\xff"))
    with pytest.raises(InputError, match="not UTF-8"):
        convert(path, verify=False)


def test_a_tflite_operator_that_lacks_an_input_is_refused(tmp_path):
    proto = model("(float[2] x, float[2] y) => (float[2] z) { z = Mul(x, y) }")
    root = schema.ModelT.InitFromPackedBuf(convert(proto, verify=False).model)
    root.subgraphs[0].operators[0].inputs = [0]
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    with pytest.raises(InputError, match=r"MUL .* wrong number of inputs"):
        convert(tmp_path / "model.tflite", verify=False)


def test_contradictory_flags_name_their_node(tmp_path):
    flags = {"align_corners": "b: true", "half_pixel_centers": "i: 7"}
    path = graph_file(
        tmp_path,
        placeholder("x", 1, 4, 4, 1),
        const("size", "int_val: 8", 2, dtype="INT32"),
        node("larger", "ResizeBilinear", "x", "size", **flags),
    )
    with pytest.raises(InputError, match="larger"):
        convert(path, verify=False)


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        ("TopKV2", const("k", "int_val: -2", dtype="INT32"), "negative size"),
        ("Gather", placeholder("k", 2), "indices cannot be float32"),
    ],
)
def test_an_operand_that_no_kernel_takes_is_refused(tmp_path, op, operand, message):
    path = graph_file(tmp_path, placeholder("x", 4), operand, node("y", op, "x", "k"))
    with pytest.raises(InputError, match=message):
        convert(path, verify=False)
