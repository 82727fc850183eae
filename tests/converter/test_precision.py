import json
import shlex

import numpy as np
import pytest

from converter import convert
from converter.cli.wording import as_flags
from graph_transforms.quantize.tune.scoring import Scorer
from schemas.diagnostics import InputError, VerificationError
from tests.onnx_models import model, op_counts, run_litert, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:.*poor SQNR")

WIDTH = 48
RNG = np.random.default_rng(0)
SAMPLES, UNSEEN = (RNG.normal(size=(n, 8, WIDTH)).astype(np.float32) for n in (40, 10))


def network():
    """Only the middle block is hard: it adds a large signal, and takes it away again."""
    rng = np.random.default_rng(1)
    a, b, c, d = rng.normal(size=(4, WIDTH, WIDTH)) / np.sqrt(WIDTH)
    text = f"""(float[8, {WIDTH}] x) => (float[8, {WIDTH}] y) {{
        p = MatMul(x, a)  q = Tanh(p)
        big = MatMul(q, b)  both = Add(big, q)  small = Sub(both, big)
        r = MatMul(small, c)  s = Tanh(r)  y = MatMul(s, d)
    }}"""
    proto = model(text, a=a / 2, b=b * 40, c=c, d=d)
    blocks = ["stem"] * 2 + ["middle"] * 3 + ["head"] * 3
    for block, node in zip(blocks, proto.graph.node, strict=True):
        node.name = f"/{block}/{node.output[0]}"
    return proto


def quantized(mode="int8", destination=None, **options):
    return convert(network(), destination, quantize=mode, calibration={"x": SAMPLES}, **options)


def sqnr(content):
    want = np.array([run_onnxruntime(network(), {"x": x})["y"] for x in UNSEEN])
    got = np.array([run_litert(content, {"x": x})["y"] for x in UNSEEN])
    return 10 * np.log10(np.square(want).sum() / np.square(got - want).sum())


def modes(result):
    return {layer.node: layer.mode for layer in result.report.layers}


@pytest.fixture(scope="module")
def plain():
    return quantized()


@pytest.fixture(scope="module")
def widened():
    return quantized(min_sqnr=22)


def test_the_layer_that_cancels_is_blamed(plain):
    worst, second, *rest = layers = plain.report.layers
    assert {worst.node, second.node} == {"/middle/small", "/middle/both"}
    assert (worst.mode, worst.shape) == ("int8", (8, WIDTH))
    assert second.sqnr_db < 10 and all(layer.error_share < 0.02 for layer in rest)
    assert {each.node: each.nodes for each in layers}["/middle/both"] == (
        "/middle/both",
        "/middle/small",
    )
    assert sum(layer.error_share for layer in layers) == pytest.approx(1)
    by_position = sorted(layers, key=lambda layer: layer.position)
    assert [layer.node for layer in by_position] == [node.name for node in network().graph.node]
    assert WIDTH**2 <= by_position[0].weight_bytes <= WIDTH**2 + 4 * WIDTH
    assert "Noisiest    Sub '/middle/small'" in str(plain.report)
    assert json.loads(plain.report.to_json())["layers"][0]["node"] == "/middle/small"


def test_fast_effort_ranks_no_layers():
    assert quantized(effort="fast", verify=False).report.layers == ()


def test_vectors_get_a_cosine():
    result = quantized(samples={"x": UNSEEN}, effort="fast")
    want = np.array([run_onnxruntime(network(), {"x": x})["y"] for x in UNSEEN])
    got = np.array([run_litert(result.model, {"x": x})["y"] for x in UNSEEN])
    cosines = (want * got).sum(-1) / np.linalg.norm(want, axis=-1) / np.linalg.norm(got, axis=-1)
    assert result.report.verification.outputs[0].cosine == pytest.approx(cosines.mean(), abs=1e-3)


def test_only_what_hurts_is_widened(plain, widened):
    assert sqnr(plain.model) < 10 and sqnr(widened.model) >= 22
    assert modes(widened)["/middle/small"] == "float32" and modes(widened)["/head/y"] == "int8"
    assert len(widened.model) < 1.2 * len(plain.model)
    assert op_counts(widened.model)["QUANTIZE"] <= 2 and len(widened.report.precision) <= 2


def test_the_reported_precision_repeats_the_file(widened):
    assert quantized(precision=widened.report.precision).model == widened.model
    flags = shlex.split(as_flags("precision", widened.report.precision))
    assert dict(each.rsplit("=", 1) for each in flags[1::2]) == widened.report.precision


def test_a_figure_that_is_met_changes_nothing(plain):
    result = quantized(min_sqnr=-10)
    assert result.model == plain.model and result.report.precision == {}


@pytest.mark.parametrize(
    ("mode", "effort", "least"),
    [("dynamic-int4", "best", 30), ("int16x8", "best", 50), ("uint8", "fast", 22)],
)
def test_other_modes_climb_too(mode, effort, least):
    result = quantized(mode, min_sqnr=least, effort=effort)
    assert result.report.precision and sqnr(result.model) >= least


def test_the_search_is_bounded(monkeypatch):
    calls, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *args: calls.append(1) or score(*args))
    quantized(min_sqnr=22, effort="fast", verify=False)
    assert 0 < len(calls) <= 30


def test_pins_stay():
    result = quantized(min_sqnr=20, precision={"/middle/*": "int16x8"} | {"/stem/p": "int8"})
    assert modes(result)["/middle/small"] == "int16x8" and modes(result)["/stem/p"] == "int8"
    result = quantized(min_sqnr=33, precision={"/head/y": "int8"})
    assert modes(result)["/head/y"] == "int8" and sqnr(result.model) >= 33


def test_a_figure_out_of_reach_writes_nothing(tmp_path):
    with pytest.raises(VerificationError, match=r"min_sqnr=30: the best is -?\d\.\d dB"):
        quantized(destination=tmp_path / "m.tflite", min_sqnr=30, precision={"Sub": "int8"})
    assert not list(tmp_path.iterdir())


def test_verification_has_the_last_word(tmp_path):
    with pytest.raises(VerificationError, match="in verification, short of min_sqnr=22"):
        quantized(destination=tmp_path / "m.tflite", min_sqnr=22, samples={"x": UNSEEN / 50})
    assert not list(tmp_path.iterdir())


def test_min_sqnr_needs_samples_and_a_number():
    with pytest.raises(InputError, match="needs samples"):
        convert(network(), quantize="dynamic-int8", min_sqnr=20)
    with pytest.raises(InputError, match="number of decibels"):
        quantized(min_sqnr=float("nan"))


def test_globs_mix_modes_by_name_and_by_type():
    precision = {"/middle/*": "float32", "Tanh": "int16x8", "/head/[r]": "dynamic-int8"}
    result = quantized(precision=precision)
    assert modes(result) == {
        **dict.fromkeys(["/stem/p", "/head/y"], "int8"),
        **dict.fromkeys(["/stem/q", "/head/s"], "int16x8"),
        **dict.fromkeys(["/middle/big", "/middle/both", "/middle/small"], "float32"),
        "/head/r": "dynamic-int8",
    }
    assert sqnr(result.model) > 25 and result.report.precision == precision


def test_the_last_glob_wins_and_an_idle_one_is_refused():
    result = quantized(precision={"*": "float32", "MatMul": "dynamic-int8", "*/y": "int8"})
    assert [modes(result)[name] for name in ("/head/r", "/head/s", "/head/y")] == [
        "dynamic-int8", "float32", "int8"
    ]  # fmt: skip
    with pytest.raises(InputError, match="/tail/"):
        quantized(precision={"/tail/*": "float32"})
