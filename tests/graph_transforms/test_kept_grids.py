"""No pass loses a trained grid or a given range, and the check tells if one does."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from converter import convert
from graph_transforms import passes
from graph_transforms.rewrite import Rules
from graph_transforms.simplify.movement import drop_idle_move, merge_reshapes
from schemas import ops
from tests.graphs import RESOLVERS
from tests.onnx_models import model, run_onnxruntime
from tests.quantized import normal, ops_of, samples_for

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
X = {"x": normal(1, 8, 4, 4) * 4}


def pair(x, y, scale="s"):
    return f"{y}q = QuantizeLinear({x}, {scale}, z) {y} = DequantizeLinear({y}q, {scale}, z)"


def shuffled(body):
    """The shuffle has six axes."""
    text = f'{body} y = DepthToSpace<blocksize=2, mode="CRD">(f)'
    constants = {"s": 0.02, "t": 0.3, "z": np.int8(0), "k": [1, 2, 2, 2, 4, 4], "j": [1, 8, 4, 4]}
    return model(f"(float[1,8,4,4] x) => (float[1,2,8,8] y) {{ {text} }}", 21, **constants)


BODIES = {
    "two readers": f"{pair('x', 'd')} e = Relu(d) f = Add(e, x)",
    "two grids": f"{pair('x', 'd')} {pair('x', 'e', 't')} f = Sub(d, e)",
    "reshaped": f"{pair('x', 'd')} r = Reshape(d, k) e = Abs(r) g = Reshape(e, j) f = Add(g, x)",
    "six axes": f"r = Reshape(x, k) e = Sin(r) {pair('e', 'd', 't')} n = Neg(d) f = Reshape(n, j)",
    "fixed grid": f"e = Tanh(x) {pair('e', 'f', 't')}",
    "erf": f"e = Erf(x) {pair('e', 'f', 't')}",
    "split": f"a, b = Split<axis=1, num_outputs=2>(x) {pair('a', 'd')} f = Concat<axis=1>(b, d)",
}


@pytest.mark.parametrize("target", ["litert", "micro"])
@pytest.mark.parametrize("name", BODIES)
def test_roundings_outlive_legalization(name, target):
    proto = shuffled(BODIES[name])
    content = convert(proto, target=target, verify=False).model
    for resolver in RESOLVERS.values():
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        got = interpreter.get_signature_runner()(**X)["y"]
        np.testing.assert_allclose(got, run_onnxruntime(proto, X)["y"], 0, 1e-5)


def test_a_given_range_outlives_legalization():
    proto = shuffled("e = Sigmoid(x) f = Add(e, x)")
    options = {"calibration": samples_for(proto), "ranges": {"e": (0, 2.55)}, "effort": "fast"}
    (add,) = ops_of(convert(proto, quantize="int8", verify=False, **options).model, "ADD")
    assert add.inputs[0].grid == (pytest.approx(0.01), -128)


@pytest.mark.parametrize(
    ("name", "spec", "rule"),
    [
        ("two readers", ops.RESHAPE, drop_idle_move),
        ("fixed grid", ops.RESHAPE, merge_reshapes),
    ],
)
def test_the_check_names_the_pass_that_loses_a_grid(name, spec, rule, monkeypatch):
    def careless(graph):
        rules = Rules()
        rules.on(spec)(rule)
        rules.apply(graph)

    late = passes.Pass(passes.each_graph(careless))
    monkeypatch.setattr("converter.stages.building.LEGALIZE", (*passes.LEGALIZE, late))
    with pytest.raises(Exception, match=r"(?s)After careless.*has lost"):
        convert(shuffled(BODIES[name]), verify=False)


def test_the_check_misses_no_fake_quant(monkeypatch):
    rules = Rules()
    rules.on(ops.FAKE_QUANT)(lambda op: op.inputs[0])
    monkeypatch.setattr("graph_transforms.legalize.empties.RULES", rules)
    with pytest.raises(Exception, match=r"(?s)After remove_empties.*has lost"):
        convert(shuffled(BODIES["two readers"]), verify=False)
