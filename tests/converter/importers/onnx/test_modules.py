"""Nodes know their module, so that reports can name it and `precision` can choose it."""

import pytest
from onnx import helper

from converter import convert
from converter.importers.onnx.modules import module_of
from tests.onnx_models import model
from tests.quantized import normal

SCOPES = "pkg.torch.onnx.name_scopes"


@pytest.mark.parametrize(
    ("name", "weight", "metadata", "module"),
    [
        ("n0", "w", {SCOPES: "['', 'blocks', 'blocks.1', 'blocks.1.act', 'silu']"}, "blocks.1.act"),
        ("n0", "w", {"namespace": ": Net/stem: Stem/stem.0: nn.ReLU/relu: aten.relu"}, "stem.0"),
        ("n0", "w", {SCOPES: "['', 'add']"}, ""),
        ("n0", "w", {SCOPES: "[[["}, ""),
        ("n0", "stem.conv.weight", {SCOPES: "['', 'stem', 'stem.bn', 'norm']"}, "stem.conv"),
        ("n0", "body.table.weight", {SCOPES: "['', 'head', 'linear']"}, "head"),
        ("Conv_3", "blocks.1.conv.weight", {}, "blocks.1.conv"),
        ("/blocks.1/conv/Conv", "onnx::Conv_9", {}, "blocks.1.conv"),
        ("/body/body.2/body.2.0/down/down.1/Conv", "w", {}, "body.2.0.down.1"),
        ("/Add", "w", {}, ""),
        ("model/dense/MatMul", "w", {}, ""),
    ],
)
def test_each_exporter_leaves_its_own_trace(name, weight, metadata, module):
    node = helper.make_node("Conv", ["x", weight], ["y"], name)
    helper.set_metadata_props(node, metadata)
    assert module_of(node) == module


def test_precision_and_the_report_go_by_the_module():
    proto = model(
        "(float[1,8] x) => (float[1,4] y) { h = MatMul(x, w) t = Tanh(h) y = MatMul(t, v) }",
        w=normal(8, 6) / 3,
        v=normal(6, 4),
    )
    for node, module in zip(proto.graph.node, ("body.0", "body.1", "head"), strict=True):
        helper.set_metadata_props(node, {SCOPES: repr(["", module, "op"])})
    options = {"calibration": normal(8, 1, 8), "precision": {"body.*": "float32"}}
    report = convert(proto, quantize="int8", verify=False, **options).report
    modes = {layer.module: layer.mode for layer in report.layers}
    assert modes == {"body.0": "float32", "body.1": "float32", "head": "int8"}
    assert "MatMul 'y' in head" in str(report)
