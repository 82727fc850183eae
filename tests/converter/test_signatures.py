"""Every signature is treated alike."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from converter import ConversionWarning, InputError, convert
from converter.tflite.writer import write_model
from graph_transforms.modes import WEIGHT_MODES
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Model
from tests.quantized import normal, sqnr
from tests.tensorflow_models import unpacked

WEIGHTS = normal(256, 256) / 16
SMALL, LARGE = normal(24, 1, 256), 50 * normal(24, 1, 256, seed=1)
ANSWERS = {"small": lambda x: np.tanh(x @ WEIGHTS.T), "large": lambda x: 3 * (x @ WEIGHTS.T)}


@pytest.fixture
def source(tmp_path):
    """Two signatures on one matrix. Folding the factor into it would store it twice."""
    graphs = {}
    for key, last in (("small", ops.TANH), ("large", lambda y: ops.MUL(y, 3.0))):
        x = Array(FLOAT32, (1, 256))
        graphs[key] = Graph({key[0]: x}, {"y": last(ops.FULLY_CONNECTED(x, WEIGHTS))})
    with (path := tmp_path / "two.tflite").open("wb") as file:
        write_model(Model(graphs), file)
    return path


def quality(result, key, samples):
    runner = Interpreter(model_content=result.model).get_signature_runner(key)
    return sqnr([runner(**{key[0]: x})["y"] for x in samples], ANSWERS[key](samples))


def folder_of(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.save(folder / "small.npy", SMALL)
    np.save(folder / "large.npy", LARGE)
    return folder


FORMS = {
    "by signature": lambda _: {"small": SMALL, "large": LARGE},
    "by input": lambda _: {"s": SMALL, "l": LARGE},
    "tagged items": lambda _: [*(("small", x) for x in SMALL), *(("large", [x]) for x in LARGE)],
    "a folder": folder_of,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_signature_is_calibrated_on_its_own_samples(source, tmp_path, form):
    result = convert(source, quantize="int8", calibration=FORMS[form](tmp_path))
    assert not result.report.float_ops and not result.report.warnings
    assert quality(result, "small", SMALL) > 25 and quality(result, "large", LARGE) > 25
    assert result.report.file_bytes < 1.3 * WEIGHTS.size


@pytest.mark.parametrize("mode", WEIGHT_MODES)
@pytest.mark.parametrize("calibration", [None, {"small": SMALL}, {"s": SMALL, "l": LARGE}])
def test_shared_weights_are_stored_once(source, mode, calibration):
    result = convert(source, quantize=mode, calibration=calibration, verify=False)
    width = {"float16": 2, "dynamic-int8": 1, "dynamic-int4": 0.5}[mode]
    assert result.report.file_bytes < 1.4 * width * WEIGHTS.size
    assert quality(result, "small", SMALL) > 15 and quality(result, "large", LARGE) > 15


def test_a_signature_without_samples_stays_float_and_says_so(source):
    with pytest.warns(ConversionWarning, match="'large' keeps float activations"):
        result = convert(source, quantize="int8", calibration={"small": SMALL})
    assert quality(result, "small", SMALL) > 25 and quality(result, "large", LARGE) > 40


def test_a_misspelt_signature_is_named(source):
    with pytest.raises(InputError, match="Did you mean 'large'"):
        convert(source, quantize="int8", calibration={"small": SMALL, "larg": LARGE})


def test_an_input_type_reaches_every_signature(tmp_path):
    saved = unpacked("two_signatures", tmp_path)
    report = convert(saved, input_type={"x": "uint8"}, ranges={"x": (0, 1)}).report
    assert [each.inputs[0].dtype for each in report.signatures] == ["uint8", "uint8"]
