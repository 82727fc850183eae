import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

from converter.cli import main
from tests.onnx_models import model
from tests.quantized import normal


@pytest.fixture
def toucan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[N,3,H,W] x) => (float[N,4,H,W] y) { h = Conv(x, w) y = Relu(h) }"
    onnx.save(model(text, w=normal(4, 3, 1, 1)), "net.onnx")
    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)


def test_pictures_to_an_int8_file_with_the_default_name(toucan):
    Path("photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), "u1")):
        Image.fromarray(pixels).save(f"photos/{index}.png")
    flags = "--quantize int8 --calibration photos --pixel-mean 128,128,128 --pixel-std 64"
    done = toucan(
        "convert", "net.onnx", "--input-shape=x=1,3,8,8", "--io-type=int8", *flags.split()
    )
    assert done.exit_code == 0
    assert "x: int8 [1, 3, 8, 8], scale 0.015625, zero point 0" in done.stdout
    assert Path("net_int8.tflite").read_bytes()[4:8] == b"TFL3"


@pytest.mark.parametrize("shape", ["1,3,4,-1", "1x3x4x-1", "[1, 3, 4, None]"])
def test_shapes_as_people_type_them(toucan, shape):
    flags = ["--no-verify", "--json", "--output-tensor=h", "--io-layout=x=nhwc"]
    report = json.loads(toucan("convert", "net.onnx", f"--input-shape=x={shape}", *flags).stdout)
    (signature,) = report["signatures"]
    assert signature["inputs"][0]["shape"] == [1, 4, -1, 3]
    assert signature["outputs"][0]["name"] == "h"


def test_warnings_go_to_standard_error(toucan):
    done = toucan("convert", "net.onnx", "--no-verify", "--range=x=-1,1")
    assert "not verified" in done.stdout
    assert "Warning" not in done.stdout
    assert done.stderr.startswith("Warning: The file is float")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["gone.onnx"], 2, "does not exist"),
        (["net.onnx", "--input-shape=1,3"], 2, "NAME=1,3,224,224"),
        (["odd.onnx"], 3, r"Foo 'a\x1b[2Jb'"),
    ],
)
def test_exit_statuses(toucan, words, status, message):
    odd = model("(float[2] x) => (float[2] y) { y = local.Foo(x) }")
    odd.graph.node[0].name = "a\x1b[2Jb"
    onnx.save(odd, "odd.onnx")
    done = toucan("convert", *words, "--no-verify")
    assert (done.exit_code, done.stdout) == (status, "")
    assert message in done.stderr


def test_help_imports_nothing_heavy():
    script = "import sys, converter.cli; sys.exit(bool({'numpy', 'onnx'} & {*sys.modules}))"
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", script], cwd=root, check=False).returncode == 0


def test_the_worker_starts_before_numpy_is_imported():
    script = """if True:
        import sys, converter, converter.runtimes.process as process
        process.WorkerProcess = lambda: sys.exit('numpy' in sys.modules)
        converter.convert('gone.onnx')
    """
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", script], cwd=root, check=False).returncode == 0
