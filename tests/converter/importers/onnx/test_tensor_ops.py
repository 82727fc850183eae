import numpy as np
import pytest

from tests.onnx_models import assert_matches, model

END = 2**63 - 1


def case(body, inputs="float[2,3,4] x", result="float", opset=18, **constants):
    proto = model(f"g ({inputs}) => ({result}[] y) {{ {body} }}", opset, **constants)
    return pytest.param(proto, id=f"{body} of {inputs}")


UNARY = "Abs Ceil Cos Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Mish Neg Reciprocal Relu"
UNARY += " Round Selu Sigmoid Sign Sin Softplus Softsign Tan Tanh Celu LogSoftmax Dropout Flatten"
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
PAIR, OPEN = "float[2,3,4] x, float[3,1] z", "float[N,4,W] x"
IMAGE = "float[1,8,4,6] x"

CASES = [
    *(case(f"y = {op}(x)") for op in UNARY.split()),
    *(case(f"y = {op}(x, z)", PAIR) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")),
    *(case(f"y = {op}(x, z)", PAIR, "bool") for op in ("Less", "GreaterOrEqual", "Equal")),
    *(case(f"y = Reduce{op}<keepdims=0>(x, a)", a=[-1, 0]) for op in REDUCTIONS),
    *(case(f'y = Pad<mode="{m}">(x, p)', opset=19, p=[0, 1, 2, 0, 2, 1]) for m in ("edge", "wrap")),
    *(case(f'y = DepthToSpace<blocksize=2, mode="{m}">(x)', IMAGE) for m in ("DCR", "CRD")),
    case("y = SpaceToDepth<blocksize=2>(x)", IMAGE),
    case("y = Elu<alpha=0.3>(x)"),
    case('y = Gelu<approximate="tanh">(x)', opset=20),
    case("s = Mul(x, k) y = Softplus(s)", k=200.0),
    case("y = Clip<min=-0.5>(x)", opset=9),
    case("y = Clip(x, , high)", high=0.5),
    case("y = Clip(x, low, high)", low=1.0, high=-1.0),
    case("y = Mod<fmod=1>(x, z)", PAIR),
    case("y = Mean(x, z, x)", PAIR),
    case("y = Pow(x, k)", k=3),
    case("c = Less(x, z) y = Where(c, x, z)", PAIR),
    case("y = Xor(x, z)", "bool[8] x, bool[8] z", "bool"),
    case("n = Neg(x) y = Abs(n)", "int64[5] x", "int64"),
    case("y = Softmax<axis=1>(x)", opset=11),
    case("y = Softmax<axis=1>(x)", opset=13),
    case("y = MatMul(x, z)", "float[2,1,3,4] x, float[5,4,2] z"),
    case("y = MatMul(x, z)", "float[4] x, float[2,4,3] z"),
    case("y = MatMul(x, w)", w=np.arange(4.0)),
    case("y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, x, c)", "float[3,2] x", c=[[1.0], [2.0]]),
    case("y = ReduceMean<axes=[1]>(x)", opset=11),
    case("y = ReduceL1<noop_with_empty_axes=1>(x)"),
    case("r = Round(x) y = ArgMax<axis=-1, select_last_index=1>(r)", result="int64"),
    case("y, i = TopK<axis=1, largest=0>(x, k)", k=[2]),
    case("v, i = TopK(x, k) y = GatherElements<axis=2>(x, i)", k=[2]),
    case("y = CumSum<exclusive=1, reverse=1>(x, a)", a=-2),
    case("y = Reshape(x, s)", OPEN, s=[0, 2, -1]),
    case("u = Unsqueeze(x, a) y = Squeeze(u)", a=[-1, 0]),
    case("a, b, y = Split<axis=2, num_outputs=3>(x)", "float[2,3,7] x"),
    case("a, y = Split<axis=2>(x, s)", "int64[2,3,4] x", "int64", s=[2, 2]),
    case("y = Concat<axis=-1>(x, x, x, x, x, x, x)"),
    case("y = Slice(x, s, e, a, t)", s=[-1, -9], e=[-END, -END], a=[2, 1], t=[-2, -1]),
    case("y = Slice(x, s, e, a)", OPEN, s=[1], e=[END], a=[-1]),
    case("y = Gather<axis=2>(x, i)", i=[[3, -4], [1, 1]]),
    case("y = Gather<axis=2>(x, i)", OPEN, i=-1),
    case("y = Gather<axis=2>(x, i)", OPEN, i=[-1, 0]),
    case("n = Neg(i) y = Gather<axis=2>(x, n)", "float[2,3,4] x, int64[5] i"),
    case("y = ScatterND(x, i, u)", i=[[1, -1], [0, 0]], u=np.arange(8.0).reshape(2, 4)),
    case("y = Trilu<upper=0>(x, k)", OPEN, k=-1),
    case("y = Pad(x, p, v, a)", p=[-1, 2], v=1.5, a=[-1]),
    case('y = Pad<mode="reflect">(x, p)', p=[0, 1, 2, 0, 2, 1]),
    case("y = Tile(x, r)", r=[1, 2, 3]),
    case("y = Expand(z, s)", PAIR, s=[2, 1, 5]),
    case("s = Shape(x) y = ConstantOfShape<value=float[1] {2}>(s)", OPEN),
    case("n = Size(x) y = Range(a, n, d)", OPEN, "int64", a=1, d=2),
]


@pytest.mark.parametrize("proto", CASES)
def test_matches_onnxruntime(proto):
    assert_matches(proto)


def test_erf_over_its_whole_range():
    x = np.concatenate([np.linspace(-6, 6, 998), [-np.inf, 1e30]]).astype(np.float32)
    assert_matches(model("g (float[1000] x) => (float[1000] y) { y = Erf(x) }"), {"x": x})


def test_constant_weights_make_a_fully_connected():
    proto = model("g (float[2,3,4] x) => (float[] y) { y = MatMul(x, w) }", w=np.eye(4, 5))
    assert assert_matches(proto) == {"FULLY_CONNECTED": 1}


def test_a_run_of_indices_makes_a_slice():
    proto = model("g (float[2,5] x) => (float[] y) { y = Gather<axis=1>(x, i) }", i=[-3, 3, 4])
    assert assert_matches(proto) == {"SLICE": 1}
