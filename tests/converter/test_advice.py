"""A poor result ends with what to try next, and that helps."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from converter import convert
from converter.cli import main
from converter.cli.flags import command_line
from converter.options.groups import Options
from converter.reports.report import Layer
from converter.samples.sample import Samples
from converter.samples.split import SampleSplit
from converter.stages.advice import next_step
from graph_transforms.settings import Deployment, Quantization
from tests.onnx_models import model
from tests.quantized import normal

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
# The signal is a ripple on an offset that the next step takes away, so 8 bits lose it.
RIPPLE = model(
    """(float[1,16] x, float[1,1] t) => (float[1,16] y) {
        h = MatMul(x, w) o = Mul(t, k) s = Add(h, o) r = Sub(s, o) y = Tanh(r)
    }""",
    w=normal(16, 16) / 4,
    k=200.0,
)
INPUTS = {"x": normal(40, 16), "t": normal(40, 1, seed=1)}
DENSE = model("(float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=normal(16, 16))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(RIPPLE, "it's mine.onnx")
    onnx.save(DENSE, "dense.onnx")
    np.savez("set.npz", **INPUTS)
    np.save("x.npy", INPUTS["x"])
    np.save("faint.npy", INPUTS["x"] / 20)


def run(command):
    done = CliRunner().invoke(main, shlex.split(command)[1:])
    assert done.exit_code == 0, done.output
    return done.stdout if "--json" in command else done.output


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("flags", "added"),
    [
        ('"it\'s mine.onnx" --calibration set.npz --effort fast', "--effort best --min-sqnr 20"),
        ('"it\'s mine.onnx" --calibration set.npz --max-samples 20', "--max-samples 500"),
        ("dense.onnx --calibration faint.npy --samples x.npy", "faint.npy --calibration x.npy"),
        ("dense.onnx --default-range -1,1 --samples x.npy", "--calibration x.npy"),
    ],
)
def test_the_printed_command_mends_the_file(flags, added):
    said = run(f"toucan convert {flags} --quantize int8 -o out.tflite --report r.html")
    command = said.splitlines()[-1]
    assert "\nPoor " in said and added in command
    assert "toucan convert" in Path("r.html").read_text("utf-8")
    again = json.loads(run(f"{command} --json"))
    assert again["verification"]["verdict"] == "verified" and again["next_step"] is None
    assert again["destination"] == "out.tflite"


def test_the_library_gives_keywords():
    given = {"quantize": "int8", "calibration": INPUTS, "effort": "fast"}
    report = convert(RIPPLE, **given).report
    assert str(report).endswith(" effort='best', min_sqnr=20.0")
    step = json.loads(report.to_json())["next_step"]
    assert step["command"] is None and "only 36 samples" in step["message"]
    assert convert(RIPPLE, **given | step["keywords"]).report.verification.verdict == "verified"


def test_every_form_of_flag_is_spelled_as_it_is_read():
    flags = """'a b.onnx' -o o.tflite --output-tensor p --output-tensor 'q;$r' --no-verify --json
        --input-shape x=1,-1 --input-shape s= --range 'a=b=-1,1e-9' --pixel-mean -1,2,3 --pad-nms
        --input-type int8 --output-type y=uint8 --calibration a=a.npy --calibration b=b.npy
        --samples 'set/*.png' --precision 'body.*=float32' --c-array m.c --min-sqnr 12.5"""
    command = main.commands["convert"]
    first = command.make_context("convert", shlex.split(flags), click.Context(main))
    words = shlex.split(command_line(first, {}))
    assert words[:2] == ["toucan", "convert"]
    assert command.make_context("convert", words[2:]).params == first.params


@pytest.fixture(scope="module")
def poor():
    """A classifier at 10 dB, with enough samples."""
    report = convert(DENSE, quantize="int8", calibration=INPUTS["x"], effort="fast").report
    figures = replace(report.verification.outputs[0], sqnr_db=10.0, top1_agreement=0.8)
    done = replace(report.verification, verdict="poor", outputs=(figures,))
    return replace(report, verification=done, calibration_samples=200)


GOAL = {"min_agreement": 0.97}


def blaming(*shares):
    return tuple(
        Layer(f"n{i}", "Conv", i, "int8", 9, share, 0, nodes=(f"n{i}", "reader"))
        for i, share in enumerate(shares)
    )


@pytest.mark.parametrize(
    ("wanted", "target", "found", "keywords"),
    [
        ({}, "litert", {}, {"min_agreement": 0.97}),
        ({}, "ethos-u", {}, {"min_agreement": 0.97, "integer_only": True}),
        ({"min_agreement": 0.97}, "litert", {}, {"min_sqnr": 20}),
        ({}, "litert", {"calibration_samples": 9}, {"min_sqnr": 20}),
        ({}, "litert", {"layers": blaming(*[0.2] * 5)}, {"min_agreement": 0.97}),
        (
            {},
            "litert",
            {"layers": blaming(0.6, 0.35, 0.03, 0.02)},
            {"precision": {"n0": "float32", "reader": "float32", "n1": "float32"}, **GOAL},
        ),
        (
            {},
            "micro",
            {"layers": blaming(0.95, 0.05)},
            {"precision": {"n0": "int16x8", "reader": "int16x8"}, "integer_only": True, **GOAL},
        ),
        ({"mode": "dynamic-int4"}, "litert", {}, {"quantize": "dynamic-int8"}),
        ({"mode": "uint8"}, "micro", {}, {"quantize": "int8"}),
        ({"mode": "int16x8"}, "ethos-u", {}, None),
    ],
)
def test_the_situation_chooses(poor, wanted, target, found, keywords):
    quantization = Quantization(**{"mode": "int8", **wanted})
    options = Options(quantization=quantization, deployment=Deployment(target))
    samples = {"main": Samples([dict])}
    step = next_step(replace(poor, **found), options, SampleSplit(samples, samples))
    assert (step and step.keywords) == keywords
