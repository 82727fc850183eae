"""Q/DQ pairs and the ops on codes, in LiteRT against onnxruntime."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from converter import InputError, UnsupportedError, convert
from tests.onnx_models import assert_matches, model, op_counts, run_litert, run_onnxruntime

u8, i8 = np.uint8, np.int8
GRID = {"s": 0.05, "z": u8(100)}


def codes(dtype, *shape, narrow=False):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min + narrow, limits.max + 1, shape, dtype)


def counted(text):
    return Counter(text.split())


@pytest.mark.parametrize("zero", [u8(100), i8(-3), np.int16(5), np.uint16(300)])
def test_codes_from_floats_are_exact_even_on_ties(zero):
    kind = zero.dtype.name
    proto = model(
        f"(float[800] x) => ({kind}[800] y) {{ y = QuantizeLinear(x, s, z) }}", 21, s=0.05, z=zero
    )
    assert_matches(proto, {"x": np.arange(-400, 400, dtype="f") * np.float32(0.025)})


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [("axis=0", [4]), ("axis=-1", [5]), ("axis=1, block_size=2", [4, 3])],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_channels_and_blocks(attributes, shape, is_constant):
    parameters = {"s": (codes(u8, *shape) / 999 + 0.01).astype("f"), "z": codes(i8, *shape) // 2}
    given = "" if is_constant else f", float{shape} s, int8{shape} z"
    proto = model(
        f"""(float[4,5] x{given}) => (int8[4,5] q, float[4,5] y) {{
            q = QuantizeLinear<{attributes}>(x, s, z)
            y = DequantizeLinear<{attributes}>(q, s, z) }}""",
        21,
        **(parameters if is_constant else {}),
    )
    assert_matches(
        proto, {"x": codes(i8, 4, 5).astype("f") / 9} | ({} if is_constant else parameters)
    )


@pytest.mark.parametrize(
    "between",
    [
        "r = Transpose<perm=[0,1,3,2]>(q)",
        "r = MaxPool<kernel_shape=[3,3], pads=[2,0,1,1]>(q)",
        "r = Clip(q, low, high)",
        "r = Concat<axis=1>(q, q)",
        "r = Pad(q, pads)",
        "r = Gather<axis=2>(q, places)",
    ],
)
def test_a_pair_is_one_rounding_across_moves(between):
    proto = model(
        f"""(float[1,2,4,4] x) => (float[] y, float[] w) {{
            q = QuantizeLinear(x, s, z) {between}
            y = DequantizeLinear(r, s, z) w = DequantizeLinear(q, s, z) }}""",
        **GRID,
        low=u8(90),
        high=u8(110),
        pads=[0, 0, 1, 0, 0, 0, 0, 2],
        places=[3, 0, 1],
    )
    counts = assert_matches(proto)
    assert counts["QUANTIZE"] == 1 and not counts.keys() & {"CAST", "ROUND"}


@pytest.mark.parametrize(
    "between",
    [
        "r = Identity(q)",
        "f = Cast<to=1>(q) g = Max(f, half) r = Cast<to=2>(g)",
        "r = Cast<to=2>(x)",
    ],
)
def test_other_codes_or_another_grid_make_no_pair(between):
    grid = "t" if "Identity" in between else "s"
    proto = model(
        f"""(float[9] x) => (float[9] y) {{
            q = QuantizeLinear(x, s, z) {between} y = DequantizeLinear(r, {grid}, z) }}""",
        **GRID,
        t=0.3,
        half=120.5,
    )
    assert_matches(proto, {"x": np.linspace(0, 7, 9, dtype="f")})


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT2", "UINT2"])
def test_packed_constants(kind, is_external, tmp_path):
    bits, dtype = int(kind[-1]), onnx.helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    low = 0 if kind[0] == "U" else -(2 ** (bits - 1))
    w = np.arange(7) % 2**bits + low
    proto = model(
        """(float[7] x) => (float[7] y) {
            q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z)
            v = DequantizeLinear(w, s, z) y = Add(r, v) }""",
        25,
        s=0.5,
        z=np.array(1).astype(dtype),
        w=w.astype(dtype),
    )
    path, x = tmp_path / "model.onnx", np.linspace(-9, 9, 7, dtype="f")
    onnx.save(proto, path, save_as_external_data=is_external, size_threshold=0)
    expected = (np.clip(x * 2 + 1, low, low + 2**bits - 1) + w - 2) / 2
    np.testing.assert_allclose(
        run_litert(convert(path, verify=False).model, {"x": x})["y"], expected
    )


@pytest.mark.parametrize("last", ["y = Identity(q)", "y = QuantizeLinear<output_dtype=22>(x, s)"])
def test_packed_codes_cannot_go_elsewhere(last):
    text = f"(float[3] x) => (int4[3] y) {{ q = QuantizeLinear<output_dtype=22>(x, s) {last} }}"
    with pytest.raises(UnsupportedError, match=r"fewer than 8 bits|4-bit outputs"):
        convert(model(text, 21, s=0.5), verify=False)


def test_a_wrong_number_of_scales_is_bad_input():
    proto = model("(float[2,3] x) => (uint8[2,3] y) { y = QuantizeLinear(x, s) }", s=[1.0, 2.0])
    with pytest.raises(InputError, match="scales and of channels"):
        convert(proto, verify=False)


@pytest.mark.parametrize("spread", [0, 1e-3, 40])
def test_dynamic_quantization(spread):
    proto = model(
        "(float[50] x) => (uint8[50] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    )
    assert_matches(proto, {"x": (codes(i8, 50) / 99 * spread).astype("f")})


@pytest.mark.parametrize("is_constant", [True, False])
def test_integer_sums_are_exact_beyond_float32(is_constant):
    x, w = codes(u8, 3, 3000) | 129, codes(u8, 3000, 4) | 129
    proto = model(
        f"""(uint8[3,3000] x {"" if is_constant else ", uint8[3000,4] w"}) => (int32[3,4] y) {{
            y = MatMulInteger(x, w, xz, wz) }}""",
        xz=u8(2),
        wz=u8([0, 1, 2, 250]),
        **({"w": w} if is_constant else {}),
    )
    inputs = {"x": x} if is_constant else {"x": x, "w": w}
    assert run_onnxruntime(proto, inputs)["y"].max() > 2**26
    assert_matches(proto, inputs)


def test_an_integer_convolution_pads_with_the_zero_point():
    proto = model(
        """(uint8[1,4,5,5] x) => (int32[] y) {
            y = ConvInteger<pads=[1,1,0,2], group=2>(x, w, z, wz) }""",
        z=u8(77),
        w=codes(u8, 6, 2, 3, 3),
        wz=u8(140),
    )
    assert_matches(proto, {"x": codes(u8, 1, 4, 5, 5)})


def test_the_dynamic_idiom_keeps_its_weights_small_and_needs_no_cast():
    proto = model(
        """(float[2,256] x) => (float[2,128] y) {
            q, s, z = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, z)
            f = Cast<to=1>(sums) t = Mul(s, ws) y = Mul(f, t) }""",
        w=codes(i8, 256, 128) // 2,
        ws=np.linspace(0.01, 0.02, 128),
    )
    counts = assert_matches(proto)
    assert counts["FULLY_CONNECTED"] == 1 and "CAST" not in counts
    assert len(convert(proto, verify=False).model) < 1.2 * 256 * 128


def convolution(dtype, w, wz):
    return model(
        f"""({dtype.__name__}[1,3,6,6] x) => ({dtype.__name__}[1,4,6,6] y) {{
            y = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, ws, wz, ys, z, bias) }}""",
        s=0.05,
        z=dtype(9),
        w=w,
        ws=np.linspace(0.001, 0.002, 4),
        wz=wz,
        ys=0.07,
        bias=np.int32([-900, 0, 77, 4000]),
    )


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}])
def test_ports_of_codes_meet_the_integer_ops(options):
    proto = convolution(i8, codes(i8, 4, 3, 3, 3, narrow=True), i8(0))
    x = codes(i8, 1, 3, 6, 6)
    counts = assert_matches(proto, {"x": x}, **options, calibration=[x] if options else None)
    assert counts == counted("TRANSPOSE CONV_2D TRANSPOSE")


def test_ports_of_codes_may_be_channels_last():
    proto = convolution(u8, codes(i8, 4, 3, 3, 3, narrow=True) // 2, i8(0))
    x, content = codes(u8, 1, 3, 6, 6), convert(proto, io_layout="nhwc").model
    got = run_litert(content, {"x": x.transpose(0, 2, 3, 1).copy()})["y"]
    np.testing.assert_array_equal(got.transpose(0, 3, 1, 2), run_onnxruntime(proto, {"x": x})["y"])
    assert op_counts(content) == counted("QUANTIZE CONV_2D QUANTIZE")


@pytest.mark.parametrize("wz", [0, 30])
def test_codes_stay_exact_where_the_kernels_would_change_a_weight(wz):
    w = np.where(codes(i8, 4, 3, 3, 3) > 0, i8(-128), codes(i8, 4, 3, 3, 3))
    assert_matches(convolution(i8, w, i8(wz)), {"x": codes(i8, 1, 3, 6, 6)})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("zeros", [codes(u8, 32), np.zeros(32, i8)])
@pytest.mark.parametrize("reader", ["MatMul(x, v)", "Add(x, v)", "Gather(v, rows)"])
def test_weights_alone_are_quantized(axis, zeros, reader):
    proto = model(
        f"""(float[32,32] x, int64[3] rows) => (float[] y) {{
            v = DequantizeLinear<axis={axis}>(w, s, z) y = {reader} }}""",
        w=codes(zeros.dtype.type, 32, 32),
        s=np.linspace(0.001, 0.01, 32),
        z=zeros,
    )
    assert_matches(proto)


def test_codes_with_an_open_batch_move_at_both_ports():
    proto = model(
        """(int8[n,2,3] x) => (int8[n,2,2] y, float[n,4] real) {
            flat = Flatten(x) q = QLinearMatMul(flat, s, z, w, ws, wz, s, z)
            y = Reshape(q, shape) real = DequantizeLinear(q, s, z) }""",
        s=0.05,
        z=i8(4),
        w=codes(i8, 6, 4, narrow=True),
        ws=0.0031,
        wz=i8(0),
        shape=[-1, 2, 2],
    )
    counts = assert_matches(proto, {"x": codes(i8, 5, 2, 3)})
    assert not counts.keys() & {"CAST", "QUANTIZE"}


def test_a_table_of_codes_is_decoded_after_the_lookup():
    proto = model(
        """(int64[3] rows) => (float[3,64] y) {
            q = Gather(table, rows) y = DequantizeLinear(q, s, z) }""",
        **GRID,
        table=codes(u8, 300, 64),
    )
    assert_matches(proto)
    assert len(convert(proto, verify=False).model) < 1.2 * 300 * 64
