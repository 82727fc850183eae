"""Keywords of the wrong type are named, and the forms that numpy gives are taken."""

import io

import numpy as np
import pytest

from converter import InputError, convert, validate
from tests.onnx_models import model

NET = model("(float[N,2] x) => (float[N,2] y) { y = Relu(x) }")


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("input_shapes", each) for each in ([1, 2], "x=1,2", {"x": "1,2"}, {"x": None})),
        ("input_shapes", {"x": [1.5, 2]}),
        *(("max_samples", each) for each in (None, "5", 5.0)),
        *(("ranges", each) for each in ((0, 1), {"x": ("0", "1")}, {"x": 1})),
        ("default_range", (1, 0)),
        ("precision", "float32"),
        ("attach", [b"cat"]),
        ("destination", io.BytesIO()),
        ("outputs", [0]),
        ("signature", ["a"]),
        ("tags", "train"),
        ("calibration", ["a.jpg", "b.jpg"]),
    ],
)
def test_convert_names_the_keyword(keyword, value):
    with pytest.raises(InputError, match=keyword):
        convert(NET, quantize="int8", verify=False, **{keyword: value})


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("model", io.BytesIO(b"two\nlines")),
        ("model", 3),
        ("max_size", "large"),
        ("min_agreement", "0.9"),
        ("baseline", b"bytes"),
    ],
)
def test_validate_names_the_keyword(keyword, value):
    with pytest.raises(InputError, match=f"{keyword} cannot be"):
        validate(**{"model": b"", "against": NET, keyword: value})


def test_numpy_values_and_none_are_taken():
    def content(form, **more):
        given = {"input_shapes": {"x": form([3, 2])}, "outputs": form(["y"])}
        given["default_range"] = form([-1, 6])
        return convert(NET, quantize="int8", verify=False, **given, **more).model

    assert content(np.array, attach=None, tags=None) == content(list)


@pytest.mark.parametrize(("size", "is_ok"), [("1kB", True), ("0.1 KiB", False), (100, False)])
def test_a_size_may_be_text(size, is_ok):
    assert validate(convert(NET, verify=False).model, max_size=size).ok == is_ok


def accuracy(outputs, expected):
    return 1.0


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (convert, {"metric": "top1"}, "metric cannot be"),
        (convert, {"metric": accuracy, "min_metric": np.nan}, "min_metric cannot be"),
        (convert, {"quantize": "int8", "min_metric": 0}, "Add `metric`"),
        (convert, {"metric": accuracy, "min_metric": 0}, "Add `quantize`"),
        (validate, {"against": NET, "metric": accuracy, "min_metric": "1"}, "min_metric cannot be"),
        (validate, {"against": NET, "min_metric": 0}, "Add `metric`"),
        (validate, {"metric": accuracy}, "need `against` or `expected`"),
    ],
)
def test_a_metric_needs_its_companions(function, given, message):
    with pytest.raises(InputError, match=message):
        function(NET if function is convert else b"", **given)
