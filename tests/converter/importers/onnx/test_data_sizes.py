"""Sizes and places that only the data can tell, on both sets of kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import converter
from tests.onnx_models import assert_matches, model, run_litert, run_onnxruntime

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5
FAR = 2**63 - 1
KERNELS = OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def assert_follows(proto, feeds):
    """One interpreter takes all the feeds in turn, as an app's would."""
    content = converter.convert(proto, verify=False).model
    for kernels in KERNELS:
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        run = interpreter.get_signature_runner()
        for feed in feeds:
            got = run(**feed)
            for name, want in run_onnxruntime(proto, feed).items():
                np.testing.assert_allclose(got[name], want, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Reshape(x, s)", [[4, 3, 2], [0, -1, 2], [-1, 1, 0]]),
        ("r = Reshape(x, s) t = Transpose(r) y = Flatten(t)", [[4, 3, 2], [0, -1, 2]]),
        ("y = Expand(x, s)", [[3, 1, 1, 4], [1, 2, 3, 1]]),
        ("y = Tile(x, s)", [[1, 2, 3], [2, 1, 1], [1, 0, 1]]),
        ("y = ConstantOfShape(s)", [[2, 3], [0, 1], [1, 5]]),
        ("y, i = TopK(x, s)", [[1], [4], [0]]),
        ("a, y = Split<axis=2>(x, s)", [[1, 3], [4, 0], [0, 4]]),
        ("y = Trilu(x, s)", [-1, 2]),
        ("y = Pad(x, s)", [[0, 1, 2, 1, 0, 0], [0, -1, 2, 0, 1, -3]]),
        ('y = Pad<mode="edge">(x, s)', [[0, 1, 2, 1, 0, 0], [0, -1, 2, 0, 1, -1]]),
        ('y = Pad<mode="reflect">(x, s)', [[0, 1, 2, 1, 0, 0], [0, -1, 2, 0, 1, -1]]),
        ('y = Pad<mode="wrap">(x, s)', [[0, 1, 2, 1, 0, 0], [0, 0, 3, 0, 2, 1]]),
        (
            "a, b, c = Split<num_outputs=3>(s) y = Slice(x, a, b, last, c)",
            [[1, FAR, 1], [0, 0, 1], [-1, -FAR, -1], [-3, 9, 2], [3, 1, 1], [9, 0, -2]],
        ),
    ],
)
@pytest.mark.parametrize("shape", ["2,3,4", "a,b,c"])
def test_sizes_come_from_an_input(body, values, shape):
    length = ",".join(map(str, np.shape(values[0])))
    sizes = f"int64[{length}]" if length else "int64"
    text = f"(float[{shape}] x, {sizes} s) => (float[] y) {{ {body} }}"
    assert_follows(model(text, 19, last=[-1]), [{"x": X, "s": np.array(s)} for s in values])


def test_sizes_come_from_float_arithmetic():
    body = """s = Shape<start=1>(x) f = Cast<to=1>(s) h = Mul(f, half) c = Ceil(h)
              n = Cast<to=7>(c) y = Slice(x, zero, n, one)"""
    proto = model(f"(float[2,n] x) => (float[] y) {{ {body} }}", half=0.5, zero=[0], one=[1])
    assert_follows(proto, [{"x": X.reshape(2, -1)[:, :n].copy()} for n in (5, 12, 1)])


def test_a_slice_of_an_open_axis_may_end_at_0():
    proto = model("(float[n,3,4] x) => (float[] y) { y = Slice(x, zero, zero, zero) }", zero=[0])
    assert_follows(proto, [{"x": X}])


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(w)",
        "y = GatherND(x, i)",
        "g = GatherND(x, i) e = Exp(g) u = Add(e, g) y = ScatterND(x, i, u)",
        'g = GatherND(x, i) y = ScatterND<reduction="mul">(x, i, g)',
        "g = GatherND(x, i) y = ReduceSum(g)",
        "f = Reshape(m, flat) y = Compress(x, f)",
    ],
)
def test_a_selection_may_be_empty(body):
    result = "int64" if "Identity" in body else "float"
    body = f"m = Greater(x, t) w = NonZero(m) i = Transpose(w) {body}"
    proto = model(f"(float[2,3,4] x, float t) => ({result}[] y) {{ {body} }}", 18, flat=[-1])
    assert_follows(proto, [{"x": X, "t": np.array(t, np.float32)} for t in (99, 3, 99, 17, -9)])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("count", ["7", "n"])
@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
def test_scatters_combine_repeated_places(op, count, reduction):
    rng = np.random.default_rng(0)
    places, cells = ((1,), (3, 4)) if op == "ScatterND" else ((2, 3), (2, 3))
    i, u = (",".join(map(str, (count, *shape))) for shape in (places, cells))
    body = f'y = {op}<reduction="{reduction}">(x, i, u)'
    proto = model(f"(float[2,3,4] x, int64[{i}] i, float[{u}] u) => (float[] y) {{ {body} }}", 18)
    indices, updates = rng.integers(-2, 2, (7, *places)), rng.normal(size=(7, *cells))
    feed = {"x": X, "i": indices, "u": updates.astype(np.float32)}
    want = X.copy()
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for at in np.ndindex(7) if op == "ScatterND" else np.ndindex(indices.shape):
        place = (indices[at].item(), *at[1:])
        want[place] = combine.get(reduction, lambda _, new: new)(want[place], feed["u"][at])
    got = run_litert(converter.convert(proto, verify=False).model, feed)["y"]
    np.testing.assert_allclose(got, want, 1e-5, 1e-6)


def test_gather_nd_shares_batch_axes():
    text = "(float[n,3,4] x, int64[n,2,2] i) => (float[] y) { y = GatherND<batch_dims=1>(x, i) }"
    assert_matches(model(text), {"x": X, "i": np.array([[[0, -1], [2, 1]], [[-3, 0], [1, 3]]])})


def suppression(pictures, classes, boxes, centred=0, most=4, iou=0.25):
    inputs = f"float[{pictures},{boxes},4] b, float[{pictures},{classes},{boxes}] s, float t"
    body = f"y = NonMaxSuppression<center_point_box={centred}>(b, s, most, iou, t)"
    return model(f"({inputs}) => (int64[] y) {{ {body} }}", most=[most], iou=[iou])


def detections(pictures, classes, boxes, threshold):
    """On a coarse grid, so that scores tie and overlaps meet the threshold."""
    rng = np.random.default_rng(0)
    return {
        "b": rng.integers(1, 6, (pictures, boxes, 4)).astype(np.float32),
        "s": rng.integers(-2, 5, (pictures, classes, boxes)).astype(np.float32),
        "t": np.array(threshold, np.float32),
    }


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("sizes", [(1, 1, 30), (2, 3, 30), (1, 40, 9), ("p", "c", "n")])
def test_suppression(sizes, centred):
    shapes = [(2, 3, 30), (1, 1, 2)] if "n" in sizes else [sizes]
    feeds = [detections(*shape, threshold) for shape in shapes for threshold in (9, -9, 3, 9)]
    assert_follows(suppression(*sizes, centred, most=12), feeds)


@pytest.mark.parametrize("iou", [0.0, 1.0])
def test_suppression_at_the_ends_of_the_threshold(iou):
    assert_follows(suppression(1, 2, 200, most=150, iou=iou), [detections(1, 2, 200, -9)])


def test_suppression_of_boxes_that_were_filtered_away():
    body = """m = Greater(k, t) c = Compress<axis=1>(b, m) d = Compress<axis=2>(s, m)
              y = NonMaxSuppression(c, d, most, iou)"""
    text = f"(float[1,9,4] b, float[1,2,9] s, float t) => (int64[] y) {{ {body} }}"
    proto = model(text, k=np.arange(9.0), most=[FAR], iou=[0.25])
    assert_follows(proto, [detections(1, 2, 9, threshold) for threshold in (20, 2, 20)])


@pytest.mark.parametrize("classes", [3, 20])
def test_padded_suppression_has_a_fixed_size_and_verifies(classes):
    proto = suppression(2, classes, 10)
    result = converter.convert(proto, pad_nms=True)
    assert result.report.verification.verified
    (output,) = Interpreter(model_content=result.model).get_output_details()
    assert output["shape_signature"].tolist() == [2 * classes * 4, 3]
    for threshold in (2, 9):
        feed = detections(2, classes, 10, threshold)
        got, want = run_litert(result.model, feed)["y"], run_onnxruntime(proto, feed)["y"]
        np.testing.assert_array_equal(got[: len(want)], want)
        assert (got[len(want) :] == -1).all()


@pytest.mark.filterwarnings("ignore::converter.api.ConversionWarning")
def test_suppression_survives_quantization():
    proto, feed = suppression(1, 2, 30), detections(1, 2, 30, 0.5)
    feed["b"] += np.random.default_rng(0).uniform(0, 0.5, (1, 30, 4)).astype(np.float32)
    content = converter.convert(proto, quantize="int8", calibration=[feed]).model
    want = run_onnxruntime(proto, feed)["y"]
    np.testing.assert_array_equal(run_litert(content, feed)["y"], want)
