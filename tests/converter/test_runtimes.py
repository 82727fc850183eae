"""Files for older runtimes. TOUCAN_OLD_PYTHON names a Python with tflite-runtime 2.14."""

import os

import numpy as np
import pytest

from converter import UnsupportedError, convert, validate
from converter.tflite.reader import read_model
from schemas.ops.runtimes import CLAUSES
from schemas.ops.spec import TABLE
from schemas.ops.versions import CONDITIONS, parse_runtime
from tests.graphs import random_inputs, run_litert
from tests.onnx_models import model
from tools.kernels import runtimes
from tools.kernels.__main__ import survey
from tools.kernels.trials import Trial, trials

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
OLD_PYTHON = os.environ.get("TOUCAN_OLD_PYTHON", "")
needs_old = pytest.mark.skipif(not OLD_PYTHON, reason="needs TOUCAN_OLD_PYTHON; see .ci/run")

RANDOM = np.random.default_rng(0)
SAMPLES = {"calibration": {"x": RANDOM.normal(size=(32, 16)).astype("float32")}, "effort": "fast"}
FIVE = "2,3,2,3,2"


def of_rows(body, **constants):
    return model(f"(float[1,16] x) => (float[A,B] y) {{ {body} }}", 20, **constants)


def of_five_axes(body, **constants):
    return model(f"(float[{FIVE}] x) => (float[{FIVE}] y) {{ {body} }}", 20, **constants)


DENSE = of_rows("y = MatMul(x, w)", w=RANDOM.normal(size=(16, 8)))
WIDE_TANH = {"quantize": "int8", "precision": {"TANH": "int16x8"}, **SAMPLES}
DECONVOLUTION = model(
    "(float[1,2,3,3] x) => (float[1,2,7,7] y)"
    "{ t = ConvTranspose<strides=[2,2]>(x, w) y = Relu(t) }",
    w=RANDOM.normal(size=(2, 2, 3, 3)),
)
SLOPES = of_five_axes("y = PRelu(x, k)", k=RANDOM.random((2, 1, 2, 1, 2)))
# The model, its options, the runtime that it needs as it is, and one that it can be spelled for.
CASES = {
    "channel scales": (DENSE, {"quantize": "int8", **SAMPLES}, "2.10.0", "2.9"),
    "int16 gelu": (of_rows("y = Gelu(x)"), {"quantize": "int16x8", **SAMPLES}, "2.20.0", "2.14"),
    "int8 to int16": (of_rows("h = Sigmoid(x) y = Tanh(h)"), WIDE_TANH, "2.22.0", "2.14"),
    "fused activation": (DECONVOLUTION, {}, "2.13.0", "2.9"),
    "five axes": (SLOPES, {}, "2.22.0", "2.14"),
    "plain int16": (
        model("(int16[4] x, int16[4] z) => (bool[4] y) { y = Greater(x, z) }"),
        {},
        "2.21.0",
        "2.14",
    ),
}


def run_file(path):
    read = read_model(path)
    inputs = random_inputs(read)
    return read, inputs, run_litert(read, inputs)


@pytest.mark.parametrize("name", CASES)
def test_a_file_states_the_measured_runtime_and_has_a_spelling_for_an_older_one(name, tmp_path):
    source, options, needed, older = CASES[name]
    free, pinned = tmp_path / "free.tflite", tmp_path / "pinned.tflite"
    assert convert(source, free, **options).report.min_runtime_version == needed
    report = convert(source, pinned, max_runtime_version=older, **options).report
    assert parse_runtime(report.min_runtime_version) <= parse_runtime(older)
    (wanted,), (got,) = run_file(free)[2], run_file(pinned)[2]
    np.testing.assert_allclose(got, wanted, atol=0.03 * abs(wanted).max() if options else 1e-6)
    assert not validate(free, max_runtime_version=older).ok
    assert validate(pinned, max_runtime_version=older).ok


@needs_old
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][2] > "2.15"])
def test_only_the_spelled_file_runs_on_the_old_runtime(name, tmp_path):
    source, options, *_ = CASES[name]
    path, faults = tmp_path / "model.tflite", []
    with runtimes.tflite("2.14", OLD_PYTHON) as old:
        for newest in (None, "2.14"):
            convert(source, path, max_runtime_version=newest, verify=False, **options)
            read, inputs, expected = run_file(path)
            content = path.read_bytes()
            faults.append(
                old.fault(Trial("ABS", "", 0, "dynamic", 0, read, content, inputs, expected))
            )
    assert faults[0] and faults[1] is None


@pytest.mark.parametrize(("rows", "needed"), [("N,3", "2.10.0"), ("N,M", "2.19.0")])
def test_an_int16_layer_gives_two_axes_where_one_size_is_open(rows, needed):
    w = RANDOM.normal(size=(16, 8))
    source = model(f"(float[{rows},16] x) => (float[{rows},8] y) {{ y = MatMul(x, w) }}", w=w)
    samples = {"x": RANDOM.normal(size=(8, 3, 16)).astype("float32")}
    options = {"quantize": "int16x8", "calibration": samples, "effort": "fast"}
    report = convert(source, **options).report
    assert report.min_runtime_version == needed and report.verification.outputs[0].sqnr_db > 35


def test_axes_merge_by_default_where_that_needs_no_copy():
    report = convert(of_five_axes("a = Abs(x) y = Pow(a, k)", k=1 / 3)).report
    assert report.min_runtime_version == "1.13.0"
    assert "BROADCAST_TO" not in convert(SLOPES).report.op_counts


def test_int4_filters_are_refused_where_they_were_misread():
    w = RANDOM.normal(size=(8, 8, 3, 3))
    conv = model("(float[1,8,5,5] x) => (float[1,8,3,3] y) { y = Conv(x, w) }", w=w)
    with pytest.raises(UnsupportedError, match=r"CONV_2D .* runs from 2\.19 on"):
        convert(conv, quantize="dynamic-int4", max_runtime_version="2.17")


@pytest.mark.parametrize(
    ("options", "is_widened"),
    [
        ({"max_runtime_version": "2.17"}, True),
        ({"max_runtime_version": "2.14"}, False),  # it has no int16 RSQRT
        ({"max_runtime_version": "2.17", "integer_only": True}, False),
    ],
)
def test_a_norm_gets_int16_only_where_the_runtime_has_it(options, is_widened):
    random = np.random.default_rng(0)
    w, v = random.normal(size=(2, 32, 32))
    w[:, 3] *= 10
    body = "h = MatMul(x, w) n = RMSNormalization(h, g) y = MatMul(n, v)"
    source = model(f"(float[1,8,32] x) => (float[1,8,32] y) {{ {body} }}", 23, w=w, v=v, g=w[0])
    x = random.normal(size=(32, 8, 32)) * np.exp(0.8 * random.normal(size=(32, 8, 1)))
    report = convert(source, quantize="int8", calibration={"x": x.astype("f")}, **options).report
    assert ("int16x8" in report.arithmetic) == is_widened


def test_the_measured_rows_name_real_ops_and_conditions():
    """A misspelt condition would never hold."""
    for name, clauses in CLAUSES.items():
        types = TABLE[name].types.replace("q", "").split()
        assert {each for conditions, _ in clauses for each in conditions} <= {*CONDITIONS, *types}


def test_every_written_row_has_a_trial():
    written = {name for name, spec in TABLE.items() if spec.versions}
    assert all(next(trials([name], is_quick=True)).op == name for name in written)


def test_the_survey_tells_false_claims_from_modest_ones(capsys):
    tried = list(trials(["NEG"], is_quick=True))

    def fault(trial):
        return trial.fault([y if trial.code != "i32" else y + 1 for y in trial.expected])

    runtime = runtimes.Runtime(lambda trial: trial.code != "i64", fault)
    assert survey(runtime, tried, claimed_only=False) == ["NEG i32 rank 4 example 0"]
    failure, modest, _ = capsys.readouterr().out.splitlines()
    assert failure.startswith("FAILS: NEG (i32;") and failure.endswith("wrong values")
    assert modest.startswith("runs unclaimed: NEG (i64;")
    survey(runtime, tried, claimed_only=True)
    claimed = capsys.readouterr().out
    assert claimed.startswith("FAILS: NEG (i32;") and "unclaimed" not in claimed


@needs_old
def test_the_survey_outlives_an_abort():
    five, four = (next(t for t in trials(["POW"], True) if t.rank == rank) for rank in (5, 4))
    with runtimes.tflite("2.14", OLD_PYTHON) as old:
        assert old.fault(five) == "builtin kernels: the process dies" and not old.claims(five)
        assert old.fault(four) is None and old.claims(four)
