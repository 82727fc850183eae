import numpy as np
import pytest

from converter.runtimes.calibrator import open_calibrator
from converter.samples.sample import Samples
from graph_transforms.interface.signatures import join
from graph_transforms.quantize.tune.extremes import measure_extremes, ranges_of
from schemas import dims, ops
from schemas.diagnostics import InputError
from schemas.graph import FLOAT32, INT32, Array, Graph, Model, constant


def calibrate(model, samples, progress):
    readers = [sample.copy for sample in samples]
    with open_calibrator({"main": Samples(readers)}, progress) as calibrator:
        return ranges_of(measure_extremes(join(model.signatures), calibrator, by_channel=True))


def test_measures_every_activation_over_samples_of_varying_size(capfd):
    x = Array(FLOAT32, (dims.symbol(),))
    doubled = ops.MUL(x, 2.0)
    y = ops.RELU(doubled)
    graph = Graph({"x": x}, {"y": y, "top": ops.ARG_MAX(y, 0)})
    samples = [{"x": np.float32([-1, 0.5])}, {"x": np.float32([3, 1, 2])}]
    ranges = calibrate(Model({"main": graph}), samples, progress=False)
    assert ranges == {x: (-1, 3), doubled: (-2, 6), y: (0, 6)}
    assert graph.output_names == ["y", "top"] and not doubled.is_root
    assert capfd.readouterr() == ("", "")


def test_nan_and_infinity_are_kept(capfd):
    x = Array(FLOAT32, (2,))
    ratio, inverse = ops.DIV(x, x), ops.DIV(1.0, x)
    model = Model({"main": Graph({"x": x}, {"ratio": ratio, "inverse": inverse})})
    ranges = calibrate(model, [{"x": np.float32(v)} for v in ([0, 1], [1, 2])], progress=True)
    assert np.isnan(ranges[ratio].max) and ranges[inverse] == (0.5, np.inf)
    assert "Calibrating" in capfd.readouterr().err


def test_widened_weights_are_measured_too():
    x = Array(FLOAT32, (1, 2))
    weights = ops.DEQUANTIZE(constant([[1, 2], [3, -4]], np.float16))
    y = ops.FULLY_CONNECTED(x, weights, np.zeros(2, np.float32))
    model = Model({"main": Graph({"x": x}, {"y": y})})
    ranges = calibrate(model, [{"x": np.float32([[1, 1]])}], progress=False)
    assert ranges == {x: (1, 1), weights: (-4, 3), y: (-1, 3)}


def test_a_sample_that_cannot_run_is_named():
    ids = Array(INT32, (1,))
    model = Model({"main": Graph({"ids": ids}, {"y": ops.GATHER(np.float32([1, 2]), ids)})})
    with pytest.raises(InputError, match="calibration sample 2"):
        calibrate(model, [{"ids": np.int32([i])} for i in (1, 5)], progress=False)
