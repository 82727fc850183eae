"""What other tools write and the runtimes run is no fault. Its near misses still are."""

import struct
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner
from flatbuffers import flexbuffers

from converter import InputError, UnsupportedError, convert, validate
from converter.cli import main
from tests.tflite_files import File, answers, dense, normal

CODES = np.arange(-128, 128, dtype="int8")


def rules(path, **keywords):
    return {finding.rule for finding in validate(path, **keywords).findings}


def depthwise(axis=0, bias=(40, -80), bias_scales=(0.125, 0.25), version=3):
    f = File()
    x = f.input([1, 1, 1, 2], "int8", 0.5, name="x")
    w = f.constant([[[[3, 5]]]], "int8", scale=[0.25, 0.5])
    b = f.constant(bias, scale=bias_scales)
    f.graph.tensors[w].quantization.quantizedDimension = 3
    f.graph.tensors[b].quantization.quantizedDimension = axis
    y, options = f.tensor([1, 1, 1, 2], "int8", 1.0), {"strideW": 1, "strideH": 1}
    f.op("DEPTHWISE_CONV_2D", [x, w, b], [y], "DepthwiseConv2D", version, **options)
    f.graph.operators[0].builtinOptions.depthMultiplier = 1
    return f.finish(y)


def test_an_old_bias_axis_fails_only_where_it_is_read(tmp_path):
    path = depthwise(axis=3).save(tmp_path)
    assert rules(path) == {"scale-count", "runtime-error"}
    report = validate(path, target="micro", strict=True)
    assert report.ok
    assert report.files[0].path == str(path)


def test_convert_mends_an_old_bias_axis(tmp_path):
    result = convert(depthwise(axis=3).save(tmp_path))
    assert result.report.verification.verified
    (y,) = answers(result.model, [np.full((1, 1, 1, 2), 8, "int8")])
    assert y.ravel().tolist() == [4 * 0.75 + 5, 4 * 2.5 - 20]


@pytest.mark.parametrize(("bias", "found"), [((0, 0), set()), ((0, 9), {"bias-scale"})])
def test_a_bias_of_zeros_may_have_any_scales(bias, found, tmp_path):
    assert rules(depthwise(bias=bias, bias_scales=(0.2, 0.3)).save(tmp_path)) == found


def test_a_low_version_counts_on_the_runtimes_that_it_misleads(tmp_path):
    path = depthwise(version=1).save(tmp_path)
    assert not rules(path)
    assert "op-version" in rules(path, max_runtime_version="1.13")


def test_low_versions_of_one_op_are_one_finding(tmp_path):
    f = File()
    x = f.input([4], "int8", 0.5)
    for _ in range(3):
        x = f.op("EXP", [x], [f.tensor([4], "int8", 0.5)])
    path = f.finish(x).save(tmp_path)
    (finding,) = validate(path).findings
    assert (finding.rule, finding.where[-10:]) == ("op-version", "and 2 more")
    assert not rules(path, max_runtime_version="2.17")


def test_an_absent_bias_needs_no_new_version(tmp_path):
    assert not rules(dense().save(tmp_path), max_runtime_version="1.14")


@pytest.mark.parametrize("scale", [2**-10, 2**-8, 0.1, 0.999, 1.5])
def test_a_comparison_passes_just_where_it_is_exact(scale, tmp_path):
    f = File()
    x, y = f.input([256, 1], "int8", scale), f.input([1, 256], "int8", scale)
    path = f.finish(f.op("LESS", [x, y], [f.tensor([256, 256], "bool")], version=2)).save(tmp_path)
    if scale < 1:  # past that, the kernel may abort
        (less,) = answers(path.read_bytes(), [CODES[:, None], CODES[None]])
        assert np.array_equal(less, CODES[:, None] < CODES) == (scale >= 2**-8)
    assert ("no-kernel" not in rules(path)) == (2**-8 <= scale < 1)


def wide_softmax(scale, zero_point):
    f = File()
    x, y = f.input([1, 4], "int8", 0.5), f.tensor([1, 4], "int16", scale)
    f.graph.tensors[y].quantization.zeroPoint = [zero_point]
    f.op("SOFTMAX", [x], [y], "Softmax", 2, beta=1.0)
    return f.finish(f.op("QUANTIZE", [y], [f.tensor([1, 4], "int32", 2**-15)], version=2))


@pytest.mark.parametrize("scale", [1 / 65536, 1 / 65535])
def test_softmax_may_widen_to_int16(scale, tmp_path):
    path = wide_softmax(scale, -32768).save(tmp_path)
    assert not rules(path)
    assert not rules(path, target="micro")
    (y,) = answers(path.read_bytes(), [np.array([[0, 1, 2, 3]], "int8")])
    powers = np.exp(np.arange(4) / 2)
    np.testing.assert_allclose(y[0] / 2**15, powers / powers.sum(), atol=1e-4)
    assert "fixed-output" in rules(wide_softmax(2 * scale, 0).save(tmp_path))


def custom(name, options, shapes, *constants, dtype="float32"):
    f = File()
    operands = [f.input(shapes[0], dtype, name="x"), *(f.constant(c, dtype) for c in constants)]
    y = f.op("custom", operands, [f.tensor(shapes[1], dtype, name="y")])
    f.model.operatorCodes[0].customCode = name
    f.graph.operators[0].customOptions = list(options)
    return f.finish(y)


def test_a_custom_op_of_xnnpack_passes_and_converts(tmp_path):
    w, bias, x = normal(3, 2, 2, 1), normal(3), normal(1, 1, 1, 1)
    options = struct.pack("<3i", 1, 2, 2) + bytes(8)  # SAME padding, and the strides
    shapes = [1, 1, 1, 1], [1, 2, 2, 3]
    path = custom("Convolution2DTransposeBias", options, shapes, w, bias).save(tmp_path)
    assert not rules(path)
    result = convert(path)
    assert result.report.verification.verified
    assert any("needs XNNPACK" in note for note in result.report.notes)
    wanted = (x * w).transpose(3, 1, 2, 0) + bias
    np.testing.assert_allclose(answers(result.model, [x])[0], wanted, 1e-5)


def window(name="SignalWindow"):
    return custom(name, flexbuffers.Dumps({"shift": 2}), [[1, 4]] * 2, [4] * 4, dtype="int16")


def test_a_custom_op_passes_on_the_target_that_has_it(tmp_path):
    path = window().save(tmp_path)
    (file,) = validate(path, target="micro", strict=True).files
    assert file.ok
    assert bool(file.arena_bytes) == bool(find_spec("tflite_micro"))
    assert rules(path) == {"runtime-error"}
    samples = {"x": np.ones((2, 4), "int16")}
    with pytest.raises(InputError, match="LiteRT has no SignalWindow"):
        validate(path, target="micro", samples=samples, expected={"y": samples["x"]})
    assert rules(window("Mine").save(tmp_path), target="micro") >= {"target-op", "runtime-error"}


@pytest.mark.skipif(not find_spec("ethosu"), reason="needs the ethos-u extra")
def test_what_vela_writes_is_not_damaged(tmp_path):
    vela = [sys.executable, "-m", "ethosu.vela", "--accelerator-config", "ethos-u55-128"]
    f = depthwise()
    y = f.op("DEQUANTIZE", f.graph.outputs, [f.tensor([1, 1, 1, 2])], version=2)  # for the CPU
    source = f.finish(y).save(tmp_path)
    subprocess.run([*vela, "--output-dir", tmp_path, source], check=True, capture_output=True)
    path = tmp_path / "source_vela.tflite"
    assert not rules(path, target="ethos-u")
    assert rules(path) == {"runtime-error"}
    assert "ethos-u(1)" in CliRunner().invoke(main, ["inspect", str(path)]).stdout
    with pytest.raises(UnsupportedError, match="Vela has compiled"):
        convert(path, target="ethos-u")


def test_a_bitcast_passes_and_converts(tmp_path):
    f, x = File(), normal(3)
    path = f.finish(f.op("BITCAST", [f.input([3])], [f.tensor([3], "int32")])).save(tmp_path)
    assert not rules(path)
    np.testing.assert_array_equal(answers(convert(path).model, [x])[0], x.view("int32"))
