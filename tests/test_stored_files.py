"""What a release wrote still opens, and its reports keep their fields.

Each archive holds a small source and samples, with that release's file and report in every mode.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from converter import convert, validate
from graph_transforms.modes import MODES
from tests.onnx_models import run_litert


@pytest.fixture(autouse=True, params=["format_1.zip"])
def stored(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def fields(data, path=""):
    """Each field's path and type. Op counts have names for keys, and are no fields."""
    if isinstance(data, dict) and not path.endswith("op_counts"):
        return {each for key, value in data.items() for each in fields(value, f"{path}.{key}")}
    if isinstance(data, list):
        return {(path, list)}.union(*(fields(item, f"{path}[]") for item in data))
    return {(path, type(data))}


def assert_fields_kept(name, report):
    old, new = json.loads(Path(name).read_text()), json.loads(report.to_json())
    assert new["format_version"] == old["format_version"]
    sentences = {each for each in fields(old) if each[0].endswith(("notes[]", "warnings[]"))}
    assert fields(old) - sentences - fields(new) == set()


@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_stored_file_opens_whole(mode):
    name = mode or "float"
    path, sample = Path(f"{name}.tflite"), {"x": np.load("samples.npy")[0]}
    assert validate(path, against="source.onnx", samples="samples.npy", strict=True).ok
    again = convert(path, "again.tflite", verify=False).model
    np.testing.assert_array_equal(*(run_litert(f, sample)["y"] for f in (again, path.read_bytes())))
    with zipfile.ZipFile("again.tflite") as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
    calibration = "samples.npy" if mode else None
    report = convert("source.onnx", "new.tflite", quantize=mode, calibration=calibration).report
    assert_fields_kept(f"{name}.json", report)


def test_a_validation_report_keeps_its_fields():
    report = validate("int8.tflite", against="source.onnx", samples="samples.npy", max_size=1)
    assert_fields_kept("validation.json", report)
