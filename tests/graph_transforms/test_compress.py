import numpy as np
import pytest

import converter
from graph_transforms.modes import WEIGHT_MODES
from graph_transforms.quantize.compress import compress_weights
from schemas import builder as b
from schemas import ops
from schemas.graph import constant
from schemas.ops.versions import version_of
from schemas.quantization import TrainedGrid
from schemas.rules import check_quantization
from tests import onnx_models
from tests.graphs import (
    RESOLVERS,
    model_of,
    op_names,
    placeholder,
    random_inputs,
    run_litert,
    to_bytes,
)

LEAST_DB = {"float16": 65, "dynamic-int8": 35, "dynamic-int4": 17}
IMAGE = (2, 8, 8, 64)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def compressed(model, mode):
    graph = next(model.graphs())
    compress_weights(graph, dict.fromkeys(graph.operators(), mode))
    assert not check_quantization(model)
    return model


def assert_close(model, mode, least_db, inputs=None):
    inputs = inputs or random_inputs(model)
    (wanted,) = run_litert(model, inputs)
    compressed(model, mode)
    for kernels in RESOLVERS:
        (got,) = run_litert(model, inputs, kernels)
        assert np.square(got - wanted).sum() <= np.square(wanted).sum() * 10 ** (-least_db / 10)


def image_model(build):
    x = placeholder(*IMAGE)
    return model_of([x], [build(x)])


# With the bits that the weights take under dynamic-int4.
LAYERS = {
    "dense": (4, lambda x: ops.FULLY_CONNECTED(x, normal(255, 64), normal(255))),
    "odd": (8, lambda x: ops.FULLY_CONNECTED(b.narrow(x, 3, 0, 63), normal(256, 63))),
    "conv": (4, lambda x: ops.CONV_2D(x, normal(32, 3, 3, 64), normal(32), padding="SAME")),
    "pointwise": (4, lambda x: ops.CONV_2D(
        x, normal(256, 1, 1, 64), normal(256), fused_activation_function="RELU")),
    "strided": (4, lambda x: ops.CONV_2D(x, normal(256, 1, 1, 64), normal(256), stride_w=2)),
    "grouped": (16, lambda x: ops.CONV_2D(x, normal(64, 3, 3, 16), normal(64))),
    "depthwise": (8, lambda x: ops.DEPTHWISE_CONV_2D(x, normal(1, 7, 7, 64), normal(64))),
    "transposed": (8, lambda x: ops.TRANSPOSE_CONV(
        [2, 16, 16, 32], normal(32, 2, 2, 64), x, normal(32), stride_h=2, stride_w=2)),
    "batched": (4, lambda x: ops.BATCH_MATMUL(x, normal(8, 64, 32))),
    "adjoint": (4, lambda x: ops.BATCH_MATMUL(x, normal(8, 32, 64), adj_y=True)),
    "lookup": (4, lambda x: ops.GATHER(normal(256, 64), b.cast(ops.ABS(x), np.dtype("int32")))),
}  # fmt: skip


@pytest.mark.parametrize("mode", WEIGHT_MODES)
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_shrink_and_run_on_all_kernels(kind, mode):
    fewest_bits, build = LAYERS[kind]
    model = image_model(build)
    weights = max(a.data.size for a in next(model.graphs()).arrays() if a.data is not None)
    rest = len(to_bytes(model)) - 4 * weights
    assert_close(model, mode, LEAST_DB[mode])
    bits = {"float16": 16, "dynamic-int8": max(8, fewest_bits)}.get(mode, fewest_bits)
    assert 0 < len(to_bytes(model)) - rest - weights * bits // 8 < 3500


@pytest.mark.parametrize(
    ("kind", "mode", "versions"),
    [
        ("dense", "float16", {"DEQUANTIZE": 3, "FULLY_CONNECTED": 1}),
        ("dense", "dynamic-int8", {"FULLY_CONNECTED": 12}),
        ("conv", "dynamic-int8", {"CONV_2D": 5}),
        ("conv", "dynamic-int4", {"CONV_2D": 7}),
        ("pointwise", "dynamic-int4", {"FULLY_CONNECTED": 12}),
        ("depthwise", "dynamic-int8", {"DEQUANTIZE": 5, "DEPTHWISE_CONV_2D": 1}),
        ("conv", "int8", {"CONV_2D": 1}),
    ],
)
def test_forms_and_versions(kind, mode, versions):
    model = compressed(image_model(LAYERS[kind][1]), mode)
    assert {op.spec.name: version_of(op).number for op in model.operators()} == versions


@pytest.mark.parametrize("mode", WEIGHT_MODES)
def test_a_tied_table_is_stored_once(mode):
    ids, table = placeholder(2, 3, dtype="int32"), constant(normal(512, 256))
    model = model_of([ids], [ops.FULLY_CONNECTED(ops.GATHER(table, ids), table)])
    assert_close(model, mode, LEAST_DB[mode] - 3)
    share = {"float16": 2, "dynamic-int8": 1, "dynamic-int4": 0.5}[mode]
    assert len(to_bytes(model)) < 1.2 * share * table.data.size
    widened = [op.output.shape for op in model.operators() if op.spec is ops.DEQUANTIZE]
    assert widened == [table.shape if mode == "float16" else (2, 3, 256)]


@pytest.mark.parametrize("mode", WEIGHT_MODES)
def test_weights_inside_a_loop(mode):
    x, count = placeholder(2, 128), placeholder(dtype="int32")
    _, y = b.while_loop(
        lambda state: ops.LESS(state[0], count),
        lambda state: [ops.ADD(state[0], 1), ops.FULLY_CONNECTED(state[1], normal(128, 128))],
        [constant(0, "int32"), x],
    )
    model = model_of([x, count], [y])
    before = len(to_bytes(model))
    assert_close(model, mode, LEAST_DB[mode] - 4, [normal(2, 128), np.int32(2)])
    assert "WHILE" in op_names(model)
    assert len(to_bytes(model)) < 0.55 * before


@pytest.mark.parametrize("mode", WEIGHT_MODES)
@pytest.mark.parametrize(("zero", "low", "high"), [(0, -127, 127), (0, -8, 7), (40, 0, 255)])
@pytest.mark.parametrize("steps", [0.01, np.linspace(0.01, 0.02, 32)])
def test_trained_weights_keep_their_values(steps, zero, low, high, mode):
    codes = np.random.default_rng(0).integers(low, high + 1, (32, 64))
    weights = constant((codes - zero) * np.reshape(steps, (-1, 1)), "float32")
    weights.trained = TrainedGrid.of(steps, zero, low, high, 0)
    model = image_model(lambda x: ops.FULLY_CONNECTED(x, weights))
    assert_close(model, mode, 100 if mode == "float16" else 35)
    stored = next(model.operators()).inputs[-1]
    np.testing.assert_allclose(stored.quantization.dequantize(stored.data), weights.data, 1e-5)


@pytest.mark.parametrize(
    ("build", "is_halved"),
    [
        (lambda x: ops.ADD(x, normal(*IMAGE)), True),
        (lambda x: ops.ADD(x, 1000 * normal(*IMAGE)), False),
        (lambda x: ops.ADD(x, np.rint(100 * normal(*IMAGE))), True),
        (lambda x: ops.DIV(x, normal(*IMAGE)), False),
        (lambda x: ops.FULLY_CONNECTED(x, 1e5 * normal(8, 64)), False),
        (lambda x: ops.FULLY_CONNECTED(x, 1e-7 * normal(8, 64)), False),
    ],
)
def test_float16_is_used_only_where_it_is_harmless(build, is_halved):
    model = image_model(build)
    assert_close(model, "float16", 65)
    assert ("DEQUANTIZE" in op_names(model)) == is_halved


@pytest.mark.parametrize("mode", WEIGHT_MODES)
@pytest.mark.parametrize("kind", ["dense", "conv", "lookup", "batched"])
def test_the_files_can_be_read_back(kind, mode, tmp_path):
    model = compressed(image_model(LAYERS[kind][1]), mode)
    source, again = tmp_path / "source.tflite", tmp_path / "again.tflite"
    source.write_bytes(to_bytes(model))
    converter.convert(source, again, verify=False)
    inputs = random_inputs(model)
    got = onnx_models.run_litert(again.read_bytes(), {"x0": inputs[0]})["y0"]
    np.testing.assert_allclose(got, run_litert(model, inputs)[0], atol=1e-4)
    assert again.stat().st_size < 1.05 * source.stat().st_size


def test_a_float16_source_does_not_double_in_size(tmp_path):
    text = "(float16[2, 128] x) => (float16[2, 128] y) { y = MatMul(x, w) }"
    proto = onnx_models.model(text, w=normal(128, 128).astype(np.float16))
    converter.convert(proto, path := tmp_path / "model.tflite")
    assert path.stat().st_size < 1.05 * proto.ByteSize()
    inputs = onnx_models.seeded_inputs(proto)
    got = onnx_models.run_litert(path.read_bytes(), inputs)["y"]
    np.testing.assert_allclose(got, onnx_models.run_onnxruntime(proto, inputs)["y"], 2e-3, 1e-3)


def test_the_smallest_layers_keep_8_bits():
    ids = placeholder(3, dtype="int32")
    small = ops.FULLY_CONNECTED(ops.GATHER(normal(256, 64), ids), normal(64, 64))
    model = compressed(
        model_of([ids], [ops.FULLY_CONNECTED(small, normal(512, 64))]), "dynamic-int4"
    )
    stored = (a for a in next(model.graphs()).arrays() if a.quantization and a.data is not None)
    assert {a.shape[0]: a.quantization.bits == 4 for a in stored} == {
        256: True,
        64: False,
        512: True,
    }
