"""The grids of TensorFlow's rounding ops. test_ops.py compares their ties with TensorFlow's."""

import numpy as np
import pytest

from converter import InputError
from converter.importers.tensorflow.ops import quantization
from schemas.graph import constant
from tests.tensorflow_models import const, convert, graph_file, node, placeholder, run

LINE = [-1, -0.5, 0, 0.3, 0.8, 0.555]
WIDE = [-0.8, -0.5, 0, 0.3, 0.8, 0.555, -2, 33]
GIVEN, MEASURED = {"range_given": "b: true"}, {"range_given": "b: false"}
UP = {"round_mode": 's: "HALF_UP"'}


def round_trip(folder, version, values, bits=8, ends=(-1, 1), **attributes):
    if version != "V3":
        attributes["num_bits"] = f"i: {bits}"
    inputs = ["x", "min", "max", "bits"][: {"": 1, "V3": 4}.get(version, 3)]
    path = graph_file(
        folder,
        placeholder("x", len(values)),
        const("min", f"float_val: {ends[0]}"),
        const("max", f"float_val: {ends[1]}"),
        const("bits", f"int_val: {bits}", dtype="INT32"),
        node("y", f"QuantizeAndDequantize{version}", *inputs, **attributes),
    )
    return run(convert(path, outputs=["y"]), x=np.float32(values))["y"]


@pytest.mark.parametrize("version", ["", "V2", "V3", "V4"])
@pytest.mark.parametrize(
    ("bits", "codes"), [(8, [-128, -64, 0, 38, 102, 71]), (4, [-8, -4, 0, 2, 6, 4])]
)
def test_a_measured_range_uses_the_lowest_code(version, bits, codes, tmp_path):
    got = round_trip(tmp_path, version, LINE, bits, **MEASURED)
    assert (got * 2 ** (bits - 1)).tolist() == codes


def test_narrow_range_leaves_the_lowest_code_out(tmp_path):
    got = round_trip(tmp_path, "V2", LINE, narrow_range="b: true")
    np.testing.assert_allclose(got * 127, [-127, -64, 0, 38, 102, 70], 1e-6)


@pytest.mark.parametrize(
    ("version", "attributes", "tie"), [("V2", GIVEN | UP, -63), ("V2", GIVEN, -64), ("V3", {}, -64)]
)
def test_a_given_range_widens_to_the_lowest_code(version, attributes, tie, tmp_path):
    got = round_trip(tmp_path, version, WIDE, **attributes)
    np.testing.assert_allclose(got * 127, [-102, tie, 0, 38, 102, 70, -128, 127], 1e-6)


def test_a_reversed_range_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"'y'.*minimum lies above"):
        round_trip(tmp_path, "V3", LINE, ends=(1, -1))


@pytest.mark.parametrize(
    ("ends", "narrow", "zero_point", "scale"),
    [((-1, 1), False, 127, 2 / 255), ((-1, 1), True, 128, 1 / 127), ((1, 3), False, 0, 2 / 255)],
)
def test_the_grid_is_nudged_in_float32(ends, narrow, zero_point, scale):
    rounded = quantization.fake_quant_args(
        constant(LINE), min=ends[0], max=ends[1], narrow_range=narrow
    )
    grid = rounded.trained.stored_as("uint8")
    assert (grid.zero_point, grid.scale, grid.storage_min) == (
        zero_point,
        np.float32(scale),
        narrow,
    )


def test_an_empty_channel_keeps_the_grid_symmetric():
    ends = constant([-1.0, 0.0]), constant([1.0, 0.0])
    rounded = quantization.fake_quant_vars(constant([[1.0, 5.0]]), *ends, narrow_range=True)
    assert rounded.data.tolist() == [[1, 0]]
    assert rounded.trained.stored_as("int8").zero_points.tolist() == [0, 0]


def test_a_constant_is_measured_for_its_grid():
    weights, unused = constant([[-1, 0.5], [0.1, 0.25]]), constant(0.0)
    rounded = quantization.quantize_and_dequantize(weights, unused, unused, axis=0)
    np.testing.assert_allclose(rounded.trained.steps, [1 / 128, 0.25 / 127], 1e-6)
    unsigned = quantization.quantize_and_dequantize(weights, unused, unused, signed_input=False)
    assert unsigned.data.min() == -1 and unsigned.trained is None
