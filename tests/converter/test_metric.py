"""The user's metric reaches tuning, the check that ends a conversion, and validation."""

import json

import numpy as np
import pytest

from converter import InputError, VerificationError, convert, validate
from tests.onnx_models import model, run_litert, run_onnxruntime
from tests.quantized import normal

NET = model(
    """(float[1,3,6,6] x) => (float[1,8,2,2] y) {
        a = Conv(x, w) b = Relu(a) y = Conv(b, v)
    }""",
    w=normal(8, 3, 3, 3) / 5,
    v=normal(8, 8, 3, 3) / 8,
)
SAMPLES = normal(40, 1, 3, 6, 6)
INT8 = {"quantize": "int8", "calibration": SAMPLES, "effort": "fast"}


def closeness(outputs, expected):
    assert outputs["y"].shape[1:] == expected["y"].shape[1:] == (1, 8, 2, 2)
    return -np.abs(outputs["y"] - expected["y"]).mean()


def measured(result):
    ours = [run_litert(result.model, {"x": x})["y"] for x in SAMPLES]
    theirs = [run_onnxruntime(NET, {"x": x})["y"] for x in SAMPLES]
    return closeness({"y": np.array(ours)}, {"y": np.array(theirs)})


def test_a_conversion_reports_the_metric():
    result = convert(NET, **INT8, samples=SAMPLES, metric=closeness)
    assert result.report.verification.metric == pytest.approx(measured(result), rel=1e-3)
    assert json.loads(result.report.to_json())["verification"]["metric"] < 0


def test_layers_are_widened_until_the_metric_is_met():
    least = measured(convert(NET, **INT8, verify=False)) / 1.5
    result = convert(NET, **INT8, metric=closeness, min_metric=least)
    assert result.report.precision and measured(result) >= least


def test_the_metric_sees_the_sources_layout():
    report = convert(NET, **INT8, io_layout="nhwc", metric=closeness, min_metric=-1).report
    assert -0.1 < report.verification.metric < 0


def test_a_goal_that_is_missed_fails():
    with pytest.raises(VerificationError, match="No mix of precisions reaches min_metric=1"):
        convert(NET, **INT8, metric=closeness, min_metric=1)
    with pytest.raises(VerificationError, match="in verification, short of min_metric"):
        convert(NET, **INT8, samples=9 * SAMPLES, metric=closeness, min_metric=-0.1)


def test_validation_holds_a_file_to_the_metric():
    result = convert(NET, **INT8, verify=False)
    options = {"against": NET, "samples": SAMPLES, "metric": closeness}
    assert validate(result.model, **options, min_metric=measured(result) * 1.01).ok
    (finding,) = validate(result.model, **options, min_metric=measured(result) * 0.99).findings
    assert finding.rule == "min-metric"


def test_a_metric_returns_one_number():
    with pytest.raises(InputError, match="Return one number"):
        convert(NET, metric=lambda outputs, expected: outputs["y"])
