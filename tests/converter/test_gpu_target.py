"""What `convert` and `validate` say of a file that is to run on a GPU."""

from pathlib import Path

import pytest

from converter import UnsupportedError, convert, validate
from converter.comparison import gpu
from schemas import ops
from tests.gpu import require_gpu
from tests.graphs import model_of, placeholder, to_bytes
from tests.onnx_models import model
from tests.quantized import normal

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
EXAMPLES = Path(__file__).parents[2] / "examples"
LARGE = model(
    """(float[1,8] x) => (float[1,8] y) {
        big = Mul(x, k)  s = Sin(x)  sum = Add(big, s)  y = Div(sum, k) }""",
    k=3e4,
)
LOUD = {"x": normal(2, 1, 8) + 9}


def flattening():
    x = placeholder(1, 3, 3, 8)
    return to_bytes(model_of([x], [ops.FULLY_CONNECTED(x, normal(5, 72), normal(5))]))


@pytest.fixture
def no_adapter(monkeypatch):
    monkeypatch.setattr(gpu, "find_adapter", lambda worker: None)


@pytest.mark.usefixtures("no_adapter")
def test_values_past_float16_are_named_without_a_gpu():
    report = convert(LARGE, target="gpu", samples=LOUD).report
    (warning,) = report.warnings
    assert "Mul 'big'" in warning and "past the range of float16" in warning
    assert any("rules only" in note for note in report.notes)


@pytest.mark.usefixtures("no_adapter")
def test_a_form_that_the_gpu_gets_wrong_fails_the_gate():
    (file,) = validate(flattening(), target="gpu").files
    assert [finding.rule for finding in file.findings] == ["target-fault"]


@pytest.mark.parametrize(
    "text",
    [
        "(float[4] x) => (int64[1,?] y) { y = NonZero(x) }",
        "(float[1,a,b] x) => (float[?,?] y) { y = Flatten<axis=2>(x) }",
    ],
)
def test_shapes_that_are_computed_cannot_fall_back(text):
    with pytest.raises(UnsupportedError, match=r"(?s)cannot leave these to the CPU.*static shapes"):
        convert(model(text), target="gpu", fallback="cpu")


def test_a_constant_output_is_no_obstacle():
    proto = model(
        "(float[1,4] x) => (float[1,4] y, float[2] c) { y = Tanh(x)  c = Neg(k) }", k=[1.0, 2.0]
    )
    assert convert(proto, target="gpu").report.op_counts == {"TANH": 1}


def test_sizes_that_are_merely_open_can():
    proto = model("(float[1,a,b] x) => (float[1,a,b] y) { y = Tanh(x) }")
    report = convert(proto, target="gpu", fallback="cpu").report
    assert report.verification.verified and any("rules only" in note for note in report.notes)


def test_an_open_batch_is_run_as_one():
    require_gpu()
    proto = model("(float[n,4] x) => (float[n,4] y) { y = Tanh(x) }")
    (file,) = validate(convert(proto).model, target="gpu").files
    assert not file.findings and any(note.startswith("Ran on the GPU") for note in file.notes)


def test_an_old_runtime_keeps_the_spelling_that_it_has():
    proto = model("(float[2,4] x, float[2,4] e) => (float[2,4] y) { y = Pow(x, e) }")
    assert convert(proto, max_runtime_version="1.14").report.op_counts == {"POW": 1}


@pytest.mark.parametrize("mode", [None, "int8"])
def test_the_example_is_right_in_both_precisions(mode):
    require_gpu()
    samples = {"calibration" if mode else "samples": EXAMPLES / "shapes_samples.npz"}
    report = convert(EXAMPLES / "shapes.onnx", target="gpu", quantize=mode, **samples).report
    (note,) = (note for note in report.notes if note.startswith("Ran on the GPU, on "))
    assert "dB in fp32" in note and "dB in fp16" in note and not report.warnings


def test_a_run_shows_what_is_lost_in_fp16():
    require_gpu()
    assert any(
        "in fp16" in each for each in convert(LARGE, target="gpu", samples=LOUD).report.warnings
    )


def test_a_run_shows_a_wrong_result():
    require_gpu()
    (file,) = validate(flattening(), target="gpu").files
    assert "target-mismatch" in {finding.rule for finding in file.findings}


def test_what_falls_back_runs_beside_the_gpu():
    require_gpu()
    proto = model("(float[1,4,3,3] x) => (float[1,4,3,3] y) { t = Tanh(x)  y = LRN<size=3>(t) }")
    report = convert(proto, target="gpu", fallback="cpu").report
    assert any("LRN" in finding.where for finding in report.cpu_fallback)
    assert any(note.startswith("Ran on the GPU") for note in report.notes)
