import numpy as np
import pytest

from converter.importers.sources import Source
from converter.options.groups import Selection
from tests.graph_transforms.checks import legalize
from tests.graphs import to_bytes
from tests.tflite_files import File, answers, normal

X, OPEN = "x", -1
# The op, its operands, the shapes of its results, and its options. X is [OPEN, 1, 4, 3].
CASES = [
    ("SQUEEZE", [X], [[OPEN, 4, 3]], "Squeeze", {"squeezeDims": [-3]}),
    ("EXPAND_DIMS", [X, -1], [[OPEN, 1, 4, 3, 1]], None, {}),
    ("PACK", [X, X], [[OPEN, 1, 4, 2, 3]], "Pack", {"valuesCount": 2, "axis": -2}),
    ("UNPACK", [X], [[OPEN, 1, 4]] * 3, "Unpack", {"num": 3, "axis": -1}),
    ("SPLIT", [[-2], X], [[OPEN, 1, 2, 3]] * 2, "Split", {"numSplits": 2}),
    ("SPLIT_V", [X, [-1, 1], 2], [[OPEN, 1, 3, 3], [OPEN, 1, 1, 3]], "SplitV", {"numSplits": 2}),
    ("ADD_N", [X, X, X], [[OPEN, 1, 4, 3]], None, {}),
    ("ZEROS_LIKE", [X], [[OPEN, 1, 4, 3]], None, {}),
    ("RESHAPE", [X], [[OPEN, 6]], "Reshape", {"newShape": [-1, 6]}),
    ("MEAN", [X, [-1, 3, 2]], [[OPEN, 1]], "Reducer", {}),
    ("GATHER", [X, [2, 0]], [[OPEN, 1, 4, 2]], "Gather", {"axis": -1}),
    ("CONCATENATION", [X, X], [[OPEN, 1, 4, 6]], "Concatenation", {"axis": -1}),
    ("TRANSPOSE", [X, [0, -1, 1, 2]], [[OPEN, 3, 1, 4]], None, {}),
    ("BATCH_MATMUL", [X, normal(5, 3)], [[OPEN, 1, 4, 5]], "BatchMatMul", {"adjY": True}),
    ("SPACE_TO_BATCH_ND", [X, [1, 2], [[0, 0], [1, 1]]], [[OPEN, 1, 3, 3]], None, {}),
    (
        "STRIDED_SLICE",
        [X, [0, 0, -2], [0, 0, 0], [1, 1, 1]],
        [[OPEN, 1, 4, 1]],
        "StridedSlice",
        {"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4},
    ),
]


def assert_rebuilt(path, values):
    model = Source.of(path, Selection()).load().model
    assert not any(op.is_verbatim for op in model.operators())
    legalize(model)
    pairs = zip(answers(to_bytes(model), values), answers(path.read_bytes(), values), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_ops_are_rebuilt(case, tmp_path):
    name, operands, shapes, table, options = case
    f = File()
    x = f.input([OPEN, 1, 4, 3])
    inputs = [
        x if each is X else f.constant(each, str(getattr(each, "dtype", "int32")))
        for each in operands
    ]
    outputs = list(map(f.tensor, shapes))
    f.op(name, inputs, outputs, table, **options)
    assert_rebuilt(f.finish(*outputs).save(tmp_path), [normal(2, 1, 4, 3)])


def test_select_by_rows_and_fill_by_shape(tmp_path):
    f = File()
    x, rows = f.input([OPEN, 3]), f.input([OPEN], "bool")
    shape = f.op("SHAPE", [x], [f.tensor([2], "int32")], "Shape", outType=2)
    sevens = f.op("FILL", [shape, f.constant(7, "float32")], [f.tensor([OPEN, 3])])
    f.finish(f.op("SELECT", [rows, x, sevens], [f.tensor([OPEN, 3])]))
    assert_rebuilt(f.save(tmp_path), [normal(3, 3), np.array([True, False, False])])
