import numpy as np
import onnx
import pytest

from converter.importers.sources import Source
from converter.options.groups import Selection
from schemas.diagnostics import Diagnostics, InputError, UnsupportedError
from schemas.interpreter import run_graph
from tests.onnx_models import assert_matches, model

CHAIN = "g (float[N,4] x, float[N,4] z) => (float[N,4] y) { a = Neg(x) r = Relu(a) y = Add(r, z) }"
WEIGHTED = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"


def graph_of(source, **selection):
    return Source.of(source, Selection(**selection)).load().model.signatures["serving_default"]


def op_names(graph):
    return [op.spec.name for op in graph.operators()]


def test_every_obstacle_is_listed_once_and_dead_nodes_are_not():
    proto = model("""g (float[2,2] x, int64[2] s) => (float[] y, float[] z) {
        a = local.Riddle(x) r = Relu(a) y = local.Mystery(r)
        dead = local.Unused(x)
        z = Unsqueeze(x, s)
    }""")
    with pytest.raises(UnsupportedError) as error:
        graph_of(proto)
    assert [f.where for f in error.value.findings] == ["Riddle 'a'", "Mystery 'y'", "Unsqueeze 'z'"]


def test_an_unknown_attribute_is_refused():
    with pytest.raises(UnsupportedError, match="'broadcast'"):
        graph_of(model("g (float[2] x) => (float[2] y) { y = Add<broadcast=1>(x, x) }", 6))


def test_a_used_output_that_is_not_built_is_refused():
    with pytest.raises(UnsupportedError, match="'mask'"):
        graph_of(model("g (float[2] x) => (bool[2] mask) { y, mask = Dropout(x) }", 10))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", "Add 'y'.*broadcast"),
        ("y = Add(x, w)", "'w' is read"),
        ("a = Neg(y) y = Neg(a)", "depends on itself"),
        ("y = Add(x)", "Add 'y'.*missing"),
        ("y = Transpose<perm=[0, 0]>(x)", "Transpose 'y'"),
    ],
)
def test_a_faulty_graph_is_an_input_error(body, message):
    with pytest.raises(InputError, match=message):
        graph_of(model(f"g (float[2] x, float[3] z) => (float[] y) {{ {body} }}"))


def test_nodes_may_be_unsorted():
    graph = graph_of(model("g (float[2] x) => (float[2] y) { y = Relu(a) a = Neg(x) }"))
    assert op_names(graph) == ["NEG", "RELU"]
    assert [op.place for op in graph.operators()] == ["Neg 'a'", "Relu 'y'"]


def test_local_functions_bind_attributes_defaults_and_omitted_inputs():
    proto = model("""g (float[9] x) => (float[9] y) { a = local.F<slope=0.5>(x) y = local.F(a) }
        <domain: "local", opset_import: ["": 17]>
        F <slope: float = 0.25> (v, high) => (w) {
            l = LeakyRelu<alpha: float = @slope>(v)
            w = Clip(l, , high)
        }""")
    x = np.float32(np.arange(-8, 1))
    np.testing.assert_array_equal(run_graph(graph_of(proto), [x])[0], x / 8)


def test_named_dimensions_keep_their_name_until_pinned():
    x, z = graph_of(model(CHAIN)).inputs
    assert str(x.shape) == str(z.shape) == "(N, 4)"
    assert x.shape != z.shape
    assert not isinstance(x.shape[0], int)
    assert graph_of(model(CHAIN), input_shapes={"x": (2, -1)}).inputs[0].shape == (2, 4)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"input_shapes": {"x": (4,)}}, "rank is 2"),
        ({"input_shapes": {"x": (1, 5)}}, "fixes axis 1 at 4"),
        ({"input_shapes": {"xx": (1, 4)}}, "Did you mean 'x'"),
        ({"outputs": ["yy"]}, "Did you mean 'y'"),
        ({"inputs": ["a"]}, "also depend on 'z'"),
    ],
)
def test_a_wrong_selection_is_explained(selection, message):
    with pytest.raises(InputError, match=message):
        graph_of(model(CHAIN), **selection)


def test_a_cut_takes_its_shape_from_what_precedes_it():
    graph = graph_of(model(CHAIN), inputs=["a"], outputs=["r"], input_shapes={"x": (2, 4)})
    assert (op_names(graph), graph.inputs[0].shape) == (["RELU"], (2, 4))


def test_a_cut_gets_past_an_unsupported_op():
    proto = model("g (float[2] x) => (float[] y) { a = local.Mystery(x) y = Relu(a) }")
    with pytest.raises(InputError, match="shape of 'a' is unknown"):
        graph_of(proto, inputs=["a"])
    log = Diagnostics()
    imported = Source.of(proto, Selection(inputs=["a"], input_shapes={"a": (5,)})).load(log)
    assert imported.tensors["serving_default"]["y"].shape == (5,)
    assert "taken as float32" in next(iter(log.warnings))


def test_an_initializer_listed_as_an_input_is_a_constant():
    proto = model(WEIGHTED.replace("x)", "x, float[4] w)", 1), w=np.ones(4))
    assert graph_of(proto).input_names == ["x"]


def test_other_floats_are_cast_only_at_the_boundary():
    proto = model("g (double[4] x) => (double[4] y) { a = Neg(x) y = Relu(a) }")
    log = Diagnostics()
    graph = Source.of(proto, Selection()).load(log).model.signatures["serving_default"]
    assert op_names(graph) == ["CAST", "NEG", "RELU", "CAST"]
    assert graph.outputs[0].dtype == np.float64
    assert len(log.warnings) == 1


def test_an_inner_cast_to_float16_rounds():
    proto = model("g (float[1] x) => (float[1] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }")
    assert run_graph(graph_of(proto), [np.float32([2049])])[0] == 2048


def test_float16_model():
    assert_matches(model("g (float16[4] x) => (float16[4] y) { y = Mul(x, w) }", w=np.float16(3)))


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    proto = model(WEIGHTED, w=np.arange(4.0))
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_read_and_counted(external):
    imported = Source.of(external, Selection()).load()
    assert imported.tensors["serving_default"]["w"].data.tolist() == [0, 1, 2, 3]
    assert imported.source_bytes == external.stat().st_size + 16


def test_short_or_missing_external_data(external):
    data = external.with_name("w.bin")
    data.write_bytes(bytes(8))
    with pytest.raises(InputError, match="cut short"):
        graph_of(external)
    data.unlink()
    with pytest.raises(InputError, match=r"'w\.bin', which cannot be read"):
        graph_of(external)


def test_external_data_stays_inside_the_folder(external, tmp_path):
    external.with_name("w.bin").rename(tmp_path / "w.bin")
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../w.bin"
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        graph_of(external)


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_unreadable_file(tmp_path, content):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"model\.onnx"):
        graph_of(path)
