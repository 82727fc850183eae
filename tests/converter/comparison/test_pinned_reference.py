import onnx
import pytest

from converter import convert
from tests.onnx_models import model

BODY = "{ a = Neg(x) b = Abs(a) c = Neg(z) d = Abs(c) y = Concat<axis=0>(b, d) }"


@pytest.mark.parametrize(
    "ports",
    [
        "(float[N,2] x, float[M,2] z) => (float[K,2] y)",
        "(float[N,2] x, float[N,2] z) => (float[K,2] y)",  # one name for two sizes
        "(float[] x, float[] z) => (float[] y)",
        "(float[N,2] x, float[M,2] z) => (float[2,2] y) <float[1,2] a, float[1,2] d>",  # stale
    ],
)
def test_onnxruntime_is_the_reference_whatever_shapes_the_model_declares(ports, tmp_path):
    onnx.save(model(f"g {ports} {BODY}"), tmp_path / "m.onnx")
    result = convert(tmp_path / "m.onnx", input_shapes={"x": [3, 2], "z": [5, 2]})
    assert result.report.verification.verified
    assert result.report.verification.reference == "onnxruntime"
