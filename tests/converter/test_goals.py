"""The written file is held to `min_agreement` and `integer_only`."""

import numpy as np
import pytest

from converter import InputError, UnsupportedError, VerificationError, convert
from converter.comparison.comparison import Comparison
from converter.comparison.goals import require_agreement
from converter.comparison.outputs import Output
from graph_transforms.settings import Quantization
from schemas.diagnostics import Diagnostics
from tests.onnx_models import model
from tests.quantized import normal

SCORES = model("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }")
SAMPLES = 9 * np.eye(4, dtype=np.float32)[np.arange(20) % 4]
INT8 = {"quantize": "int8", "effort": "fast", "calibration": SAMPLES}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_agreement": 0.9}, "`min_agreement` makes exceptions to a mode. Add `quantize`"),
        ({**INT8, "min_agreement": 0}, "min_agreement cannot be 0"),
        ({**INT8, "min_agreement": 97}, "min_agreement cannot be 97"),
        ({"integer_only": True}, "Add `quantize`"),
        ({"integer_only": True, "quantize": "dynamic-int8"}, "`quantize` is dynamic-int8"),
        ({**INT8, "integer_only": True, "precision": {"Relu": "float32"}}, "'Relu' is float32"),
    ],
)
def test_options_that_contradict_each_other_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        convert(SCORES, verify=False, **given)


def test_the_goals_are_named():
    wanted = Quantization("int8", min_sqnr=20, min_agreement=0.97)
    assert wanted.goals == "min_sqnr=20 and min_agreement=0.97"


def warnings_at(hits, total, least=0.97):
    comparison = Comparison(Output("serving_default", "y", True, False, {}), "XNNPACK", None)
    classes = (np.arange(total) >= hits).astype(int)
    comparison.add(np.eye(2)[classes], np.eye(2)[0 * classes])
    require_agreement([comparison], least, log := Diagnostics())
    return log.warnings


@pytest.mark.parametrize(
    ("total", "met", "doubtful", "missed"), [(10, 10, 8, 7), (400, 388, 385, 375)]
)
def test_only_a_shortfall_beyond_chance_fails(total, met, doubtful, missed):
    assert not warnings_at(met, total)
    assert "may be chance" in warnings_at(doubtful, total)[0]
    with pytest.raises(VerificationError, match=f"in {missed} of {total} cases"):
        warnings_at(missed, total)


def test_full_agreement_allows_no_miss():
    with pytest.raises(VerificationError, match="99 of 100"):
        warnings_at(99, 100, least=1)


def test_the_file_must_agree_on_the_samples_of_verification():
    saturating = 100 + SAMPLES
    with pytest.raises(VerificationError, match="5 of 20 cases, short of min_agreement"):
        convert(SCORES, **INT8, samples=saturating, min_agreement=0.9)


def test_a_float_op_is_refused_with_its_reason():
    source = model(
        "(float[1,4] x) => (float[1,4] y) { h = MatMul(x, w) y = Sin(h) }", w=normal(4, 4)
    )
    with pytest.raises(UnsupportedError, match="integer_only") as caught:
        convert(source, **INT8, integer_only=True, verify=False)
    (finding,) = caught.value.findings
    assert finding.where == "Sin 'y'"
    assert finding.message == "SIN is float, as it has no reliable integer kernel"


def test_the_conversions_at_the_ports_are_allowed():
    report = convert(SCORES, **INT8, integer_only=True, verify=False).report
    assert report.op_counts["QUANTIZE"] == report.op_counts["DEQUANTIZE"] == 1
