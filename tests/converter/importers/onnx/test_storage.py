import subprocess
import sys

import numpy as np
import onnx
import pytest

from converter.importers.onnx.storage import OnnxFile
from schemas.diagnostics import InputError
from tests.onnx_models import model

WEIGHTED = "g (float[5000] x) => (float[5000] y) { y = Add(x, w) }"


@pytest.fixture
def saved(tmp_path):
    onnx.save(model(WEIGHTED, w=np.arange(5000, dtype=np.float32)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("count", [3, 10_000])
@pytest.mark.parametrize(
    "name",
    [
        "FLOAT",
        "FLOAT16",
        "BFLOAT16",
        "DOUBLE",
        "BOOL",
        "INT4",
        "INT8",
        "UINT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT64",
    ],
)
def test_weights_are_read_as_onnx_reads_them(saved, name, count, is_raw):
    code, proto = onnx.TensorProto.DataType.Value(name), onnx.load(saved)
    values = np.random.default_rng(0).integers(-7, 8, (count, 2))
    values = values.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    listed = onnx.helper.make_tensor("v", code, values.shape, values.ravel())
    proto.graph.initializer.append(onnx.numpy_helper.from_array(values, "v") if is_raw else listed)
    onnx.save(proto, saved)
    storage = OnnxFile(saved)
    first, second = (storage.constant(tensor).data for tensor in storage.model.graph.initializer)
    storage.release()
    assert np.array_equal(first, np.arange(5000))
    assert np.array_equal(second, values.astype(second.dtype))
    assert storage.model.ByteSize() < 1000 or not is_raw


@pytest.mark.parametrize("length", [0, 1, 5, 10_000])
def test_a_file_that_is_cut_short_is_refused(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(InputError, match=r"xport it again"):
        OnnxFile(saved)


def test_a_plain_conversion_does_not_import_the_onnx_package(saved):
    script = (
        "import sys, converter; converter.convert(sys.argv[1]); sys.exit('onnx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, saved], check=True)
