import numpy as np
import pytest
from click.testing import CliRunner
from flatbuffers import flexbuffers

import converter
from converter.cli import main
from tests.tensorflow_models import const, graph_file, node, placeholder
from tests.tflite_files import answers, unpacked

OP = "TFLite_Detection_PostProcess"
OUTPUTS = [OP, f"{OP}:1", f"{OP}:2", f"{OP}:3"]
# Centres and sizes. The first two overlap.
ANCHORS = np.array([[3, 3, 4, 4], [3, 3.5, 4, 4], [8, 8, 2, 2], [8, 2, 2, 3]]) / 10
# For each anchor: four steps, then the logits of the background and of two classes.
HEAD = np.array(
    [
        [0.5, -1, 0.25, 0, 3, 1, -3],
        [0, 0.5, 0, -0.5, -3, -2, 2],
        [-1, 1, 1, 0.5, -3, 0.5, -1],
        [1, 0, -1, 1, 3.5, -3, -2.5],
    ]
)


def detector(folder, batch=1, anchors=ANCHORS, **changes):
    options = {
        "_output_types": "list { type: [DT_FLOAT, DT_FLOAT, DT_FLOAT, DT_FLOAT] }",
        "_output_quantized": "b: true",
        "max_detections": "i: 5",
        "max_classes_per_detection": "i: 1",
        "num_classes": "i: 2",
        "nms_score_threshold": "f: 0.3",
        "nms_iou_threshold": "f: 0.4",
        **{f"{axis}_scale": f"f: {s}" for axis, s in zip("yxhw", (10, 8, 5, 4), strict=True)},
    }
    return graph_file(
        folder,
        placeholder("steps", batch, 4, 4),
        placeholder("logits", batch, 4, 3),
        node("scores", "Sigmoid", "logits"),
        const("anchors", f"float_val: {anchors.ravel().tolist()}", *anchors.shape),
        node(OP, OP, "steps", "scores", "anchors", **options | changes),
    )


def assert_detects(content, feeds, places, count, tolerance):
    """`places` has the anchor and the class of each row."""
    boxes, classes, scores, counted = answers(content, feeds)
    y, x, h, w = (HEAD[:, :4] / [10, 8, 5, 4]).T
    y, x = ANCHORS[:, 0] + y * ANCHORS[:, 2], ANCHORS[:, 1] + x * ANCHORS[:, 3]
    h, w = ANCHORS[:, 2] * np.exp(h), ANCHORS[:, 3] * np.exp(w)
    corners = np.stack([y - h / 2, x - w / 2, y + h / 2, x + w / 2], 1)
    anchors, labels = np.array(places).T
    assert counted.tolist() == [count]
    assert classes[0, : len(places)].tolist() == labels.tolist()
    np.testing.assert_allclose(boxes[0, : len(places)], corners[anchors], atol=1e-6)
    sigmoids = 1 / (1 + np.exp(-HEAD[anchors, 5 + labels]))
    np.testing.assert_allclose(scores[0, : len(places)], sigmoids, atol=tolerance)


@pytest.mark.parametrize(
    ("changes", "places", "count"),
    [
        ({}, [(1, 1), (2, 0)], 2),
        ({"max_detections": "i: 1"}, [(1, 1)], 1),
        ({"nms_iou_threshold": "f: 0.9"}, [(1, 1), (0, 0), (2, 0)], 3),
        ({"use_regular_nms": "b: true"}, [(1, 1), (0, 0), (2, 0)], 3),
        ({"use_regular_nms": "b: true", "detections_per_class": "i: 1"}, [(1, 1), (0, 0)], 2),
        ({"max_classes_per_detection": "i: 2"}, [(1, 1), (1, 0), (2, 0), (2, 1)], 2),
    ],
)
def test_float_detections(tmp_path, changes, places, count):
    result = converter.convert(detector(tmp_path, **changes), allow_custom_ops=True)
    assert [port.name for port in result.report.signatures[0].outputs] == OUTPUTS
    assert result.report.verification.verified
    assert not result.report.warnings
    feeds = [HEAD[None, :, :4].astype("f"), HEAD[None, :, 4:].astype("f")]
    assert_detects(result.model, feeds, places, count, 1e-6)


def test_the_uint8_recipe(tmp_path):
    out = tmp_path / "detect.tflite"
    words = f"""toco --input_arrays=steps,logits --output_arrays={",".join(OUTPUTS)}
        --inference_type=QUANTIZED_UINT8 --mean_values=128,128 --std_values=64,32
        --change_concat_input_ranges=false --allow_custom_ops"""
    files = [f"--input_file={detector(tmp_path)}", f"--output_file={out}"]
    done = CliRunner().invoke(main, words.split() + files, catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    codes = [(128 + x[None]).astype("u1") for x in (HEAD[:, :4] * 64, HEAD[:, 4:] * 32)]
    assert_detects(out.read_bytes(), codes, [(1, 1), (2, 0)], 2, 1 / 256)
    (graph,) = unpacked(out.read_bytes()).subgraphs
    options = flexbuffers.Loads(bytes(graph.operators[-1].customOptions))
    assert (options["max_detections"], options["x_scale"]) == (5, 8.0)


def test_verification_notices_a_wrong_option_in_the_file(tmp_path, monkeypatch):
    dumps = flexbuffers.Dumps
    monkeypatch.setattr(flexbuffers, "Dumps", lambda options: dumps(options | {"h_scale": 1.0}))
    with pytest.raises(converter.VerificationError):
        converter.convert(detector(tmp_path), allow_custom_ops=True)


def test_custom_ops_must_be_allowed_and_known(tmp_path):
    with pytest.raises(converter.UnsupportedError, match="`allow_custom_ops`"):
        converter.convert(detector(tmp_path))
    other = graph_file(tmp_path, placeholder("x", 2), node("y", "Mystery", "x"))
    with pytest.raises(converter.UnsupportedError, match=r"Mystery.*not as a custom op either"):
        converter.convert(other, allow_custom_ops=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": 2}, r"boxes \[1, N, 4\]"),
        ({"batch": -1}, "input_shapes"),
        ({"anchors": ANCHORS[:3]}, r"anchors \[N, 4\]"),
        ({"num_classes": "i: 7"}, "7 or 8"),
        ({"y_scale": "f: 0"}, "y_scale must be positive"),
    ],
)
def test_what_the_kernel_cannot_take(tmp_path, changes, message):
    with pytest.raises(converter.ConversionError, match=message):
        converter.convert(detector(tmp_path, **changes), allow_custom_ops=True, verify=False)
