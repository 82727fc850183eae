"""inspect, and what convert and validate write beside or after the model."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from converter import convert
from converter.cli import main
from converter.tflite import c_array
from tests.onnx_models import model, run_litert
from tests.quantized import normal

MARKUP = "</title><img src=x> */ é"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = "{ h = Conv(x, w, b) r = Relu(h) y = Conv(r, v) }"
    weights = {"w": normal(4, 3, 3, 3), "b": normal(4), "v": normal(100, 4, 1, 1)}
    proto = model(f"(float[N,3,8,8] x) => (float[N,100,6,6] y) {body}", **weights)
    proto.graph.node[0].name = MARKUP
    onnx.save(proto, "net.onnx")
    onnx.save(model("(float[2] x) => (float[2] y) { y = local.Mystery(x) }"), "odd.onnx")


def toucan(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize("path", ["net.onnx", "net.tflite"])
@pytest.mark.parametrize(("flags", "batch"), [([], 1), (["--input-shape=x=5,3,8,8"], 5)])
def test_inspect_counts(path, flags, batch):
    convert("net.onnx", "net.tflite", verify=False)
    found = json.loads(toucan("inspect", path, "--json", *flags).stdout)
    assert found["macs"] == batch * 36 * (4 * 27 + 100 * 4)
    assert found["parameters"] in (512, 612)  # the second layer may get a bias of zeros
    assert found["op_counts"]["CONV_2D"] == 2
    assert found["converts"] is (True if path == "net.onnx" else None)


def test_inspect_names_obstacles():
    done = toucan("inspect", "odd.onnx")
    assert done.exit_code == 3
    assert re.search(r"Obstacles .*Mystery", done.stdout)


def test_attachments_are_merged_and_deterministic():
    for name in ("labels.txt", "vocab.txt"):
        Path(name).write_text(name)
    first = convert("net.onnx", "a.tflite", attach=["labels.txt", "vocab.txt"]).model
    os.utime("labels.txt", (1e9, 1e9))
    assert convert("net.onnx", attach=["vocab.txt", "labels.txt"], verify=False).model == first
    assert run_litert(first, {"x": normal(1, 3, 8, 8)})["y"].shape == (1, 100, 6, 6)
    Path("labels.txt").write_text("new")
    assert toucan("convert", "a.tflite", "-ob.tflite", "--attach=labels.txt").exit_code == 0
    with zipfile.ZipFile("b.tflite") as archive:
        members = [(name, archive.read(name)) for name in archive.namelist()]
    assert members == [("labels.txt", b"new"), ("vocab.txt", b"vocab.txt")]


@pytest.mark.parametrize(
    "flags",
    [
        "--attach=missing.txt",
        "--attach=odd.onnx --attach=./odd.onnx",
        "--report=net.onnx",
        "--report=link.html",
        "--report=out.html -o out.html",
        "--report=missing/out.html",
        "--c-array=out.c -o out.h",
        "--c-array=out.h",
    ],
)
def test_bad_paths_change_nothing(flags):
    Path("link.html").symlink_to("net.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert toucan("convert", "net.onnx", *flags.split()).exit_code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("g++")), reason="needs gcc")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_c_array_holds_the_file(language):
    assert toucan("convert", "net.onnx", "--no-verify", "--c-array=1 é-net.c").exit_code == 0
    Path("main.cc").write_text("""
        #include <stdio.h>
        #include "1 é-net.h"
        struct Resolver {
          int count;
          int AddConv2D() { return !++count; }
          int AddTranspose() { return !++count; }
        };
        int main() {
          Resolver resolver = {0};
          fwrite(model_1_net_data, 1, model_1_net_size, stdout);
          return !model_1_net_add_ops(resolver) || resolver.count != model_1_net_op_count
              || (size_t)model_1_net_data % 16;
        }""")
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["gcc", *strict, "-x", language, "-c", "1 é-net.c", "-oa.o"], check=True)
    subprocess.run(["g++", *strict, "main.cc", "a.o", "-omain"], check=True)
    assert subprocess.check_output(["./main"]) == Path("net.tflite").read_bytes()


def test_resolver_methods():
    ops = ["PADV2", "BATCH_MATMUL", "CUMSUM", "TFLite_Detection_PostProcess", "GELU"]
    methods = ["AddPadV2", "AddBatchMatMul", "AddCumSum", "AddDetectionPostprocess", None]
    assert list(map(c_array.method_for, ops)) == methods
    assert c_array.method_for("SignalFftAutoScale") == "AddFftAutoScale"
    assert "has no a_b:" in c_array.header("m", 1, ["a */\n b"])


def test_a_refusal_has_a_page():
    assert toucan("convert", "odd.onnx", "--report=r.html").exit_code == 3
    assert re.search("Not converted.*Mystery", Path("r.html").read_text("utf-8"), re.S)


def test_a_failed_validation_has_a_page():
    convert("net.onnx", "net.tflite", verify=False)
    Path("cut.tflite").write_bytes(Path("net.tflite").read_bytes()[:100])
    done = toucan("validate", "net.tflite", "cut.tflite", "--report=r.html")
    assert done.exit_code == 1
    expected = r"Passed.*Size by layer.*448 bytes.*Failed.*Findings"
    assert re.search(expected, Path("r.html").read_text("utf-8"), re.S)


def test_inspect_a_saved_model():
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/tensorflow/two_signatures.zip", "m")
    found = json.loads(toucan("inspect", str(next(Path("m").rglob("*.pb"))), "--json").stdout)
    assert (found["format"], found["converts"], len(found["signatures"])) == ("tensorflow", True, 2)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_in_a_browser(tmp_path):
    np.savez("samples.npz", x=normal(16, 3, 8, 8))
    flags = ["--quantize=int8", "--calibration=samples.npz", "--report=r.html"]
    assert toucan("convert", "net.onnx", *flags).exit_code == 0
    driver = """<script>
        const all = selector => Array.from(document.querySelectorAll(selector));
        const sorted = () => {
          all(".layers button").at(-1).click();
          return all(".layers td:last-child").map(cell => +cell.dataset.value);
        };
        document.body.textContent = JSON.stringify({
          down: sorted(), up: sorted(), images: all("img").length,
          names: all(".layers code").map(cell => encodeURIComponent(cell.textContent)),
          charts: all("svg").map(chart => chart.getBBox().height),
          verdict: all(".verdict")[0].textContent,
        });</script>"""
    page = tmp_path / "r.html"
    page.write_text(page.read_text("utf-8").replace("</body>", f"{driver}</body>"), "utf-8")
    switches = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    switches += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *switches.split(), f"--user-data-dir={tmp_path / 'user'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<body>(\{.*\})", dom)[1])
    assert seen["up"] == sorted(seen["up"]) == seen["down"][::-1] != seen["down"]
    assert MARKUP in map(unquote, seen["names"])
    assert (seen["images"], seen["charts"], seen["verdict"]) == (0, [100, 100], "Verified")
