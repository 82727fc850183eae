"""Convolutions and pools, against onnxruntime."""

import numpy as np
import pytest

from tests.onnx_models import assert_matches, model

SEEDS = range(40)


def node(op, shape, attributes, opset=19, **constants):
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    operands, sizes = ", ".join(["x", *constants]), ",".join(map(str, shape))
    result = ",".join("?" * len(shape))
    text = f"(float[{sizes}] x) => (float[{result}] y) {{ y = {op} <{listed}> ({operands}) }}"
    return model(text, opset, **constants)


def random_window(rng):
    """The spatial sizes, and attributes that fit them."""
    count = rng.choice([1, 2, 2, 3])
    kernel = rng.integers(1, 5, count)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, count).tolist()}
    if rng.random() < 0.25:
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        attributes["auto_pad"] = rng.choice(['"SAME_UPPER"', '"SAME_LOWER"', '"VALID"'])
    else:
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        attributes["dilations"] = rng.choice([1, 1, 1, 2], count).tolist()
    return rng.integers(7, 12, count).tolist(), attributes


def check(rng, op, channels, sizes, attributes, **constants):
    """A third of the models have open sizes."""
    x = rng.normal(size=(2, channels, *sizes)).astype(np.float32)
    shape = ["n", channels, *"dhw"[: len(sizes)]] if rng.random() < 1 / 3 else x.shape
    assert_matches(node(op, shape, attributes, **constants), {"x": x})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_convolutions(op, seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = random_window(rng)
    groups, inputs, outputs = (int(rng.choice(n)) for n in ([1, 1, 3], [1, 2], [1, 2]))
    channels = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    constants = {"w": rng.normal(size=(*channels, *attributes["kernel_shape"]))}
    if rng.random() < 0.7:
        constants["bias"] = rng.normal(size=groups * outputs)
    if op == "ConvTranspose":
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    check(rng, op, groups * inputs, sizes, {**attributes, "group": groups}, **constants)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_random_pools(op, seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = random_window(rng)
    attributes["ceil_mode"] = rng.integers(2)
    if op == "AveragePool":
        attributes["count_include_pad"] = rng.integers(2)
    if op == "LpPool":
        attributes["p"] = rng.integers(1, 4)
    check(rng, op, 3, sizes, attributes)


@pytest.mark.parametrize("size", [[9, 10], [11, 12], [10, 8]])
def test_output_shape_decides_the_padding(size):
    w = np.random.default_rng(0).normal(size=(2, 3, 3, 3))
    attributes = {"strides": [2, 2], "output_shape": size}
    assert_matches(node("ConvTranspose", (1, 2, 5, 5), attributes, w=w))


@pytest.mark.parametrize("shape", [(1, 4, 6, 6), ("n", 4, "h", "w")])
@pytest.mark.parametrize(
    ("op", "filters", "attributes", "builtin"),
    [
        ("Conv", (2, 4, 3, 3), {"pads": [1] * 4}, "CONV_2D"),
        ("Conv", (2, 4, 3, 3), {"auto_pad": '"SAME_UPPER"', "strides": [2, 2]}, "CONV_2D"),
        ("Conv", (8, 1, 3, 3), {"pads": [1] * 4, "group": 4}, "DEPTHWISE_CONV_2D"),
        ("ConvTranspose", (4, 2, 2, 2), {"strides": [2, 2]}, "TRANSPOSE_CONV"),
        ("ConvTranspose", (4, 2, 4, 4), {"strides": [2, 2], "pads": [1] * 4}, "TRANSPOSE_CONV"),
        (
            "ConvTranspose",
            (4, 2, 3, 3),
            {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]},
            "TRANSPOSE_CONV",
        ),
    ],
)
def test_common_convolutions_are_one_op(shape, op, filters, attributes, builtin):
    w = np.random.default_rng(0).normal(size=filters)
    counts = assert_matches(node(op, shape, attributes, w=w))
    assert counts[builtin] == 1
    assert not counts["PAD"]
    assert "n" in shape or counts.keys() <= {builtin, "TRANSPOSE"}


@pytest.mark.parametrize(("op", "builtin"), [("MaxPool", "MAX"), ("AveragePool", "AVERAGE")])
def test_ceil_mode_is_same_padding_where_it_can_be(op, builtin):
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    counts = assert_matches(node(op, (1, 2, 8, 8), attributes))
    assert counts.keys() <= {f"{builtin}_POOL_2D", "TRANSPOSE"}


def test_a_window_over_the_whole_picture_is_a_mean():
    assert assert_matches(node("AveragePool", (1, 2, 5, 4), {"kernel_shape": [5, 4]}))["MEAN"] == 1


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op):
    assert_matches(model(f"(float[n,2,h,5] x) => (float[n,2,1,1] y) {{ y = {op}(x) }}"))
