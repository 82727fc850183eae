"""With labels the report gives both accuracies, or says why it cannot. Figures have intervals."""

import json

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from PIL import Image

from converter import convert, validate
from converter.cli import main
from converter.comparison.comparison import Comparison
from converter.comparison.labels import figures_with_accuracy
from converter.comparison.outputs import Output
from converter.samples.sample import InputSpec, Labels
from schemas.diagnostics import Diagnostics
from schemas.metrics import Difference
from tests.onnx_models import model
from tests.quantized import normal
from tests.samples import Dataset, opened

pytestmark = pytest.mark.filterwarnings("ignore::converter.ConversionWarning")
W = normal(8, 5)
DENSE = model("(float[1,8] x) => (float[1,5] y) { y = MatMul(x, w) }", w=W)
X = normal(60, 8, seed=1)
Y = (X @ W).argmax(1)
Y[:12] = (Y[:12] + 1 + np.arange(12) % 4) % 5  # so the source has 80%
BRIGHTEST = model("""(float[2,3,5,5] x) => (float[2,3] y) {
    p = GlobalAveragePool(x) y = Flatten(p)
}""")


def saved(path, *arrays, **named):
    np.savez_compressed(path / "set.npz", *arrays, **named)
    return path / "set.npz"


def batches(x, y):
    return [[x[start : start + 7], y[start : start + 7]] for start in range(0, len(x), 7)]


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("limit", [5, 500])
@pytest.mark.parametrize(
    "form",
    [
        lambda x, y, _: list(zip(x, y.tolist(), strict=True)),
        lambda x, y, _: Dataset(list(zip(x, y, strict=True))),
        lambda x, y, _: iter(batches(x, y)),
        lambda x, y, _: batches(x, np.eye(40)[y]),
        lambda x, y, _: {"x": x, "labels": y[:, None].astype(np.float32), "ids": y[::-1]},
        lambda x, y, path: saved(path, x, y),
        lambda x, y, path: saved(path, images=x, y=y),
    ],
)
def test_each_label_stays_with_its_sample(form, limit, batch, tmp_path):
    y = np.arange(40)
    x = y[:, None] + np.zeros((40, 3), np.float32)
    with opened(form(x, y, tmp_path), [InputSpec("x", (batch, 3), x.dtype)], limit) as (found, _):
        assert found.labels.values == [row[0] for sample in found for row in sample["x"]]


@pytest.mark.parametrize(
    "source",
    [
        batches(X, Y + 0.5),
        batches(X, np.ones((60, 4, 4), int)),
        batches(X, np.ones((60, 5), int)),
        [(x, "cat") for x in X],
        [(x, {"boxes": 1}) for x in X],
        {"x": X, "lengths": Y},
        {"x": X, "label": Y, "target": Y},
        {"x": X, "labels": Y[:-1]},
    ],
)
def test_other_things_beside_the_inputs_are_no_labels(source):
    with opened(source, [InputSpec("x", (1, 8), X.dtype)]) as (found, log):
        assert len(found) == 60 and found.labels is None
        assert any("ignored" in note for note in log.notes)


def test_both_accuracies_are_those_of_a_run_by_hand():
    options = {"quantize": "int8", "effort": "fast", "calibration": X[:20] / 4}
    result = convert(DENSE, **options, samples=batches(X, Y))
    run = Interpreter(model_content=result.model).get_signature_runner()
    right = np.mean([run(x=x[None])["y"].argmax() == y for x, y in zip(X, Y, strict=True)])
    (figures,) = result.report.verification.outputs
    assert figures.accuracy == right != figures.source_accuracy == 0.8
    assert figures.source_accuracy_interval == pytest.approx((0.682, 0.882), abs=1e-3)
    assert "the source's 80.0% (68.2% to 88.2%)" in " ".join(str(result.report).split())
    assert result.report.verification.reused_count == 0
    for answers in ({"against": DENSE}, {"expected": X @ W}):
        (file,) = validate(result.model, samples=batches(X, Y), **answers).files
        assert file.verification.outputs[0].accuracy == right


def test_samples_that_calibrated_are_held_out_or_counted():
    options = {"quantize": "int8", "effort": "fast"}
    done = convert(DENSE, **options, calibration=batches(X[12:], Y[12:])).report.verification
    assert (done.sample_count, done.outputs[0].source_accuracy) == (4, 1.0)
    report = convert(DENSE, **options, calibration=X[:25].copy(), samples=batches(X, Y)).report
    assert report.verification.reused_count == 25 and "flatters" in str(report)


def test_class_folders_reach_the_json_and_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(BRIGHTEST, "m.onnx")
    for channel, name in enumerate(["a red", "b green", "c blue"]):
        (tmp_path / "set" / name / "more").mkdir(parents=True)
        for index in range(4):
            colour = np.roll([200 + index, 9, 9], channel + (index == 3))
            place = f"set/{name}/{'more/' * (index % 2)}{index}.png"
            Image.new("RGB", (5, 5), tuple(colour)).save(place)
    command = "convert m.onnx --samples set --pixel-std 255 --json --report r.html"
    (figures,) = json.loads(CliRunner().invoke(main, command).stdout)["verification"]["outputs"]
    assert figures["accuracy"] == figures["source_accuracy"] == 0.75
    assert figures["accuracy_interval"] == pytest.approx([0.468, 0.911], abs=1e-3)
    assert "accuracy 75.0% (46.8% to 91.1%)" in (tmp_path / "r.html").read_text("utf-8")


def scored(answers, values, folders=(), width=12):
    comparison = Comparison(Output("main", "y", True, False, {}, is_row=True), "", None)
    scores, log = np.eye(width)[answers], Diagnostics()
    comparison.add(scores, scores)
    labels = {"main": Labels([int(value) for value in values], folders)}
    return figures_with_accuracy([comparison], labels, log)[0], " ".join(log.notes)


EACH = np.repeat(np.arange(12), 5)
DIGITS, LETTERS = sorted(map(str, range(12))), list("abcdefghijkl")


@pytest.mark.parametrize(
    ("case", "accuracy", "order"),
    [
        ((np.array(DIGITS, int)[EACH], EACH, DIGITS), 1, "numbers"),
        ((EACH, EACH, DIGITS), 1, "sorted"),
        ((EACH + 1, EACH, LETTERS, 13), 1, "background"),
        (([3, 3, 700], [0, 0, 1], ["3", "700"], 1000), 1, "numbers"),
        ((np.maximum(EACH, 1), EACH), 11 / 12, "given"),  # one class is never recognized
    ],
)
def test_the_source_decides_between_readings(case, accuracy, order):
    figures, notes = scored(*case)
    assert figures.source_accuracy == accuracy and order in figures.labels and not notes


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ((EACH, EACH, LETTERS, 1000), "12 folders, and output 'y' of signature 'main' has 1000"),
        ((EACH, EACH + 1), "run from 1 to 12"),
        ((EACH, EACH - 1), "run from -1 to 10"),
        ((np.where(EACH < 2, 1 - EACH, EACH), EACH, LETTERS), "another order"),
        ((EACH[::5] * 50, EACH[::5], (), 1000), "1 of 12 right, which guessing might too"),
        ((EACH, 0 * EACH), "all the labels are the same"),
        ((EACH, EACH[:30]), "no output has one row"),
    ],
)
def test_labels_that_do_not_suit_give_no_figure(case, cause):
    figures, notes = scored(*case)
    assert figures.accuracy is figures.source_accuracy is None and cause in notes


@pytest.mark.parametrize("count", [3, 10, 40])
def test_the_interval_of_the_sqnr_holds_the_true_figure_as_often_as_it_says(count):
    random, inside = np.random.default_rng(0), []
    for _ in range(200):
        difference = Difference()
        for loudness in random.uniform(0.5, 1.5, count):
            signal = random.standard_normal(16)
            difference.add(signal + loudness * random.standard_normal(16) / 10, signal)
        low, high = difference.sqnr_interval
        inside.append(low < 20 - 10 * np.log10(13 / 12) < high)
    assert 0.9 <= np.mean(inside) <= 0.99


def test_seeded_inputs_give_no_interval():
    (figures,) = convert(DENSE, quantize="dynamic-int8").report.verification.outputs
    assert figures.top1_agreement is not None and figures.top1_interval is None
