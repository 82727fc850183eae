"""Samples as people have them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from converter import convert
from converter.cli import main
from schemas.diagnostics import InputError
from tests.converter.samples.test_arrays import port, ramp, read, stacked
from tests.samples import squaring

X, Y = ramp(10, 10), -ramp(10, 10)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set[1]/k=v").mkdir(parents=True)
    np.save("set[1]/a.npy", X[:4])
    np.save("set[1]/k=v/b.npy", X[4:])
    np.save("x.npy", X)
    np.save("y.npy", Y)


PATHS = {
    "list": lambda: ["set[1]/a.npy", Path("set[1]/k=v")],
    "array of names": lambda: np.array(["set[1]/a.npy", "set[1]/k=v/b.npy"]),
    "generator": lambda: Path("set[1]").rglob("*.npy"),
    "glob": lambda: "set[1]/**/*.npy",
    "glob of files and their folders": lambda: "se*/**",
    "folder that looks like a glob": lambda: "set[1]",
    "by input": lambda: {"x": "set[1]"},
}


@pytest.mark.parametrize("form", PATHS)
def test_paths_in_every_form(files, form):
    np.testing.assert_array_equal(stacked(read(PATHS[form](), port(1, 10))[0])[:, 0], X)


@pytest.mark.parametrize("option", ["calibration", "samples"])
@pytest.mark.parametrize("form", PATHS)
def test_no_sample_file_is_replaced(files, form, option):
    Path("set[1]/a.npy").rename("data")
    Path("set[1]/a.npy").symlink_to("../data")
    with pytest.raises(InputError, match="holds the samples"):
        convert(squaring("float[1,10] x"), "data", **{option: PATHS[form]()}, verify=False)
    np.testing.assert_array_equal(np.load("set[1]/a.npy"), X[:4])


@pytest.mark.parametrize(
    "source",
    [
        {"y": "y.npy", "x": "x.npy"},
        {"x:0": X, "y:0": "y.npy"},
        ["y.npy", "x.npy"],
        "*.npy",
        "a.npz",
    ],
)
def test_several_inputs(files, source):
    np.savez("a.npz", X, Y)
    found, _ = read(source, port(1, 10), port(1, 10, name="y:0"))
    np.testing.assert_array_equal(stacked(found)[:, 0], X)
    np.testing.assert_array_equal(stacked(found, "y:0")[:, 0], Y)


def test_an_inputs_name_stands_for_no_other():
    with pytest.raises(InputError, match="no array for the inputs"):
        read({"x": X}, port(1, 10), port(1, 10, name="x:0"))


@pytest.mark.parametrize("names", [("arr_0", "arr_1"), ("arr_1", "arr_0"), ("images", "labels")])
def test_the_one_array_that_fits_is_taken(names, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip(names, (X, ramp(10)), strict=True)))
    found, remarks = read(tmp_path / "a.npz", port(None, 10))
    np.testing.assert_array_equal(stacked(found)[:, 0], X)
    assert f"took the array '{names[0]}'" in remarks


@pytest.mark.parametrize("shape", [(1, 1, 5, 6), (None, 5, 6, 1), (2, 1, 5, 6), (1, 1, None, None)])
def test_grey_pictures_need_no_channel_axis(shape):
    found, _ = read(ramp(4, 5, 6), port(*shape))
    assert found[0]["x"].ndim == 4
    np.testing.assert_array_equal(stacked(found).reshape(4, 5, 6), ramp(4, 5, 6))


@pytest.mark.parametrize(
    "texts", [["set[1]/a.npy", "set[1]/k=v"], ["x=x.npy"], ["set[1]/**/*.npy"]]
)
def test_flags_repeat_and_take_names(files, texts):
    source = squaring("float[1,10] x")
    Path("m.onnx").write_bytes(source.SerializeToString())
    flags = [part for flag in ("--calibration", "--samples") for x in texts for part in (flag, x)]
    command = ["convert", "m.onnx", "-o", "m.tflite", "--quantize", "int8", "--no-verify", *flags]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0, result.output
    wanted = convert(source, quantize="int8", calibration=X, samples=X, verify=False)
    assert Path("m.tflite").read_bytes() == wanted.model


def test_arrays_need_no_pillow(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "labels.txt").write_text("cat")
    script = (
        "import sys; from converter.samples import files, sources;"
        "files.sample_files(sys.argv[1:], files.Diagnostics()); print('PIL' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"False"
