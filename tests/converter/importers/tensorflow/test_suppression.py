"""Non-maximum suppression, with and without padding."""

import numpy as np
import pytest

import converter
from tests.onnx_models import run_litert

GRAPH = """
node { name: "b" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "s" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "most" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 4 } } } }
node { name: "half" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 0.5 } } } }
node { name: "zero" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 0 } } } }
node { name: "y" op: "NonMaxSuppressionV5" input: ["b", "s", "most", "half", "zero", "zero"] }
"""


@pytest.mark.parametrize("padding", [[], [0, 0]])
def test_the_worse_of_two_overlapping_boxes_goes(tmp_path, padding):
    (path := tmp_path / "model.pbtxt").write_text(GRAPH)
    names, shapes = ["y:0", "y:1", "y:2"], {"b": (3, 4), "s": (3,)}
    result = converter.convert(path, outputs=names, input_shapes=shapes, pad_nms=bool(padding))
    boxes = np.array([[0, 0, 1, 0.9], [0, 0, 1, 1], [2, 2, 3, 3]], np.float32)
    got = run_litert(result.model, {"b": boxes, "s": np.array([2, 3, 4], np.float32)})
    assert [got[name].tolist() for name in names] == [[2, 1, *padding], [4, 3, *padding], 2]
