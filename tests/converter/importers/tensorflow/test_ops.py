"""The graphs of tools/make_tensorflow_ops.py, in LiteRT against TensorFlow's recorded answers."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from tests.onnx_models import op_counts, run_litert

RECORDED = np.load(Path(__file__).parents[3] / "fixtures/tensorflow/ops.npz")
NAMES = sorted({key.partition("/")[0] for key in RECORDED})
LEANEST = {
    "batch_norm": "MUL ADD",
    "conv_first": "TRANSPOSE CONV_2D TRANSPOSE",
    "depthwise": "DEPTHWISE_CONV_2D",
    "dilated1d": "RESHAPE CONV_2D RESHAPE",
    "dilated2d": "CONV_2D",
    "dilated_first": "TRANSPOSE CONV_2D TRANSPOSE",
    "dilated_open2d": "CONV_2D",
    "flatten": "RESHAPE",
    "gelu": "GELU GELU",
    "layer_norm": "MEAN SUB MUL MEAN ADD RSQRT MUL MUL ADD",
    "projection": "FULLY_CONNECTED RESHAPE",
    "random": "RANDOM_UNIFORM MUL ADD",
    "tensordot": "FULLY_CONNECTED",
}


def recorded(name, letter):
    keys = (key for key in RECORDED if key.startswith(f"{name}/{letter}"))
    return {key.partition("/")[2]: RECORDED[key] for key in keys}


def converted(name, folder):
    source = folder / "graph.pb"
    source.write_bytes(RECORDED[f"{name}/graph"].tobytes())
    return convert(source, outputs=list(recorded(name, "y")), verify=False).model


@pytest.mark.filterwarnings("ignore:The model's float64")
@pytest.mark.parametrize("name", NAMES)
def test_matches_tensorflow(name, tmp_path):
    content, expected = converted(name, tmp_path), recorded(name, "y")
    got = run_litert(content, recorded(name, "x"))
    assert got.keys() == expected.keys()
    for key, want in expected.items():
        if want.dtype.kind == "f" and not name.startswith("exact_"):
            np.testing.assert_allclose(got[key], want, 1e-5, 1e-5, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(got[key], want, err_msg=key, strict=True)
    if name in LEANEST:
        assert op_counts(content) == Counter(LEANEST[name].split())


def test_an_open_length_leaves_a_dilated_convolution_whole(tmp_path):
    counts = op_counts(converted("dilated_open1d", tmp_path))
    assert counts["CONV_2D"] == 1 and not counts.keys() & {"SPACE_TO_BATCH_ND", "PAD"}
