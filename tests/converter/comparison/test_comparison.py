import numpy as np
import pytest

from converter.comparison.comparison import TOLERANCE, Comparison
from converter.comparison.outputs import describe
from schemas import ops
from schemas.diagnostics import Diagnostics
from schemas.graph import FLOAT32, Array
from schemas.quantization import MinMax, QuantizedType


def compared(actual, expected, tolerance=None, array=None):
    output = describe("serving_default", "y", array or Array(FLOAT32, np.shape(expected)))
    comparison = Comparison(output, "XNNPACK", tolerance)
    comparison.add(np.asarray(actual), np.asarray(expected))
    return comparison


def in_int8(values, array=None):
    grid = QuantizedType.covering(MinMax.of(values), np.int8)
    return compared(grid.dequantize(grid.quantize(values)), values, array=array)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_clamped_infinity_and_the_sources_nan_pass():
    assert (
        compared([3.4e38, 0.0, 1.0], [np.inf, np.nan, 1.0], TOLERANCE).figures.max_relative_error
        == 0
    )
    assert compared([1.0], [np.nan], TOLERANCE).is_blind


@pytest.mark.parametrize("actual", [[np.inf, np.nan], [-np.inf, 1], [5.0, 1], [np.inf, 1.01]])
def test_infinity_hides_no_mismatch(actual):
    assert compared(actual, [np.inf, 1.0], TOLERANCE).fault


def test_few_integers_may_flip():
    expected = np.arange(1000)
    few, log = compared(np.maximum(expected, 1), expected, TOLERANCE), Diagnostics()
    few.tell_gaps(log)
    assert not few.fault and "1 of 1000" in log.notes[0]
    assert "2 of 1000" in compared(np.maximum(expected, 2), expected, TOLERANCE).fault


def test_score_rows_beside_box_rows_are_named(random):
    rows = [random.uniform(0, 320, (1, 4, 2100)), random.uniform(0, 1, (1, 18, 2100)) ** 9]
    ((warning, _),) = in_int8(np.concatenate(rows, 1)).shortfalls()
    assert "indices 4..21 of axis 1" in warning


def test_a_seam_reveals_even_one_column(random):
    joined = ops.CONCATENATION(Array(FLOAT32, (63, 50)), Array(FLOAT32, (1, 50)), axis=0)
    values = random.normal(size=(50, 64)) * np.r_[[100] * 63, 0.1]
    assert not any(in_int8(values).shortfalls())
    ((warning, _),) = in_int8(values, ops.TRANSPOSE(joined, [1, 0])).shortfalls()
    assert "indices 63 of axis 1" in warning


def test_faint_channels_and_tiny_probabilities_are_no_part(random):
    features = random.normal(size=(1, 64, 9, 9)) * np.geomspace(1e-4, 1, 64)[:, None, None]
    assert not any(in_int8(features).shortfalls())
    odds = np.exp(random.normal(size=(50, 10)) - 12 * (np.arange(10) > 2))
    scores = in_int8(odds / odds.sum(1, keepdims=True), ops.SOFTMAX(Array(FLOAT32, (50, 10))))
    assert not any(scores.shortfalls()) and scores.figures.top1_agreement > 0.9
