"""A few seeded cases of tools/fuzz.py, and one test for each kind of fault that it has found."""

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

from converter import InputError, convert
from tests.onnx_models import model
from tests.tensorflow_models import const, graph_file, node, placeholder
from tools import fuzz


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


def test_contradictory_sizes_that_only_a_rewrite_would_meet_are_refused():
    outcomes = list(fuzz.outcomes("mutated", range(12890, 12891)))
    outcomes += fuzz.outcomes("mutated", range(19988, 19989))
    assert [outcome[2] for outcome in outcomes] == [None, None]
    assert all("refused" in outcome[1] for outcome in outcomes)
