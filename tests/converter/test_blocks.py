"""int4 weights with a scale for each block."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from converter import convert, validate
from converter.cli import main
from converter.tflite.reader import read_model
from schemas import ops
from schemas.diagnostics import InputError, UnsupportedError
from schemas.graph import FLOAT32, Array, constant
from schemas.quantization import QuantizedType
from schemas.rules import check_quantization
from tests.graphs import RESOLVERS, model_of, to_bytes
from tests.tflite_files import File, answers, normal, unpacked


def in_blocks(weights: np.ndarray) -> Array:
    scales = np.abs(weights).reshape(len(weights), -1, 32).max(-1) / 7
    grid = QuantizedType.int4_blocks(scales, 1, 32)
    codes = constant(grid.quantize(weights), name="w")
    codes.quantization = grid
    return codes


# Blocks of very different sizes, so that one scale for a row would be far off.
WEIGHTS = in_blocks(normal(8, 96) * np.repeat(np.float32([1, 0.1, 4]), 32))
REAL = WEIGHTS.data * np.repeat(WEIGHTS.quantization.scales.reshape(8, 3), 32, axis=1)


def layer(weights=WEIGHTS):
    x = Array(FLOAT32, (2, 96), "x")
    return model_of([x], [ops.FULLY_CONNECTED(x, weights, np.zeros(8, np.float32))])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "blocks.tflite").write_bytes(to_bytes(layer()))
    return tmp_path / "blocks.tflite"


@pytest.mark.parametrize("shape", [(4, 6, 3), (40, 60, 30)])
def test_each_block_has_its_own_scale_along_any_axis(shape):
    scales = 2.0 ** np.random.default_rng(0).integers(-4, 4, (shape[0], shape[1] // 2, shape[2]))
    codes = np.random.default_rng(1).integers(-8, 8, shape).astype(np.int8)
    grid = QuantizedType.int4_blocks(scales, 1, 2)
    np.testing.assert_array_equal(real := grid.dequantize(codes), codes * scales.repeat(2, 1))
    np.testing.assert_array_equal(grid.quantize(real), codes, strict=True)


def test_types_are_values():
    grid, twin = (QuantizedType.int4_blocks([[0.5, 2]], 1, 32) for _ in range(2))
    assert len({grid, twin}) == 1 and not grid.scales.flags.writeable
    changes = [{"scales": [0.5, 3]}, {"zero_points": [0, 1]}, {"block_size": 64}, {"bits": 8}]
    assert all(replace(grid, **change) != grid for change in changes)
    assert (type(grid.scale), type(grid.zero_point)) == (float, int)


def test_the_type_and_the_codes_come_back_from_a_file(path):
    (op,) = read_model(path).operators()
    assert op.spec is ops.FULLY_CONNECTED and op.inputs[1].quantization == WEIGHTS.quantization
    np.testing.assert_array_equal(op.inputs[1].data, WEIGHTS.data, strict=True)


@pytest.mark.parametrize("kernels", RESOLVERS)
def test_litert_computes_the_product(path, kernels):
    x = normal(2, 96, seed=1)
    (y,) = answers(path.read_bytes(), [x], kernels)
    wanted = x @ REAL.T
    assert np.abs(y - wanted).max() < 0.02 * np.abs(wanted).max()  # the kernels round x to 8 bits


def test_the_commands_take_such_a_file(path):
    assert not validate(path, strict=True).findings
    found = json.loads(CliRunner().invoke(main, ["inspect", str(path), "--json"]).stdout)
    assert found["parameters"] == 8 * 96 + 8
    result = convert(path)
    assert result.report.verification.verified
    x = [normal(2, 96)]
    np.testing.assert_array_equal(answers(result.model, x), answers(path.read_bytes(), x))
    with pytest.raises(InputError, match="quantized already"):
        convert(path, quantize="dynamic-int8")


def test_blocks_where_no_kernel_reads_them_are_a_finding():
    model = model_of([], [ops.DEQUANTIZE(WEIGHTS)])
    assert [finding.rule for finding in check_quantization(model)] == ["no-kernel"]


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("zeroPoints", 1, UnsupportedError),
        ("scales", 0, UnsupportedError),
        ("scales", 99, InputError),
        ("blockSize", 0, InputError),
        ("blockSize", 48, InputError),
    ],
)
def test_other_blocks_are_refused(field, value, error, path, tmp_path):
    f = File()
    f.model = unpacked(path.read_bytes())
    setattr(f.model.subgraphs[0].tensors[1].quantization.details, field, value)
    with pytest.raises(error):
        read_model(f.save(tmp_path))


def test_a_type_that_the_file_cannot_hold_is_not_written():
    weights = replace(WEIGHTS, consumers={})
    weights.quantization = replace(weights.quantization, zero_points=np.ones(24))
    with pytest.raises(ValueError, match="cannot hold"):
        to_bytes(layer(weights))
