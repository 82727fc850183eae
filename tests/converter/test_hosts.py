"""Consoles, folders and Python installations as people have them."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from converter import convert, validate
from tests.onnx_models import model
from tests.quantized import normal

NET = model("(float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }", w=normal(256, 256))
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, and names of any bytes")


def test_a_chatty_python_and_a_narrow_console(tmp_path):
    onnx.save(NET, tmp_path / "\u732b.onnx")
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', end='', flush=True)")
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    done = subprocess.run(
        [sys.executable, "-c", "from converter.cli import main; main()", "convert", "\u732b.onnx"],
        env={**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "cp1252"},
        cwd=tmp_path,
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    assert rb"\u732b.tflite" in done.stdout and b"Verified" in done.stdout


@linux
def test_a_folder_whose_name_is_not_utf8(tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    assert convert(NET, folder / "m.tflite").report.verification.verdict == "verified"


@linux
def test_no_file_stays_open(tmp_path):
    def held():
        links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        return str(tmp_path) in Path("/proc/self/maps").read_text() + " ".join(links)

    onnx.save(NET, source := tmp_path / "m.onnx")
    gc.disable()
    try:
        result = convert(source, tmp_path / "m.tflite", quantize="dynamic-int8")
        assert not held()
        assert validate(tmp_path / "m.tflite", against=source).ok and not held()
    finally:
        gc.enable()
    assert result.model
