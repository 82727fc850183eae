from pathlib import Path

import numpy as np
import onnxruntime

from converter.samples.sample import InputSpec
from tests.samples import opened

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_example_model_classifies_its_samples():
    model, data = EXAMPLES / "shapes.onnx", EXAMPLES / "shapes_samples.npz"
    session = onnxruntime.InferenceSession(model)
    ports = [InputSpec("image", tuple(session.get_inputs()[0].shape), np.dtype("float32"))]
    with opened(data, ports) as (samples, _):
        answers = [session.run(["probabilities"], sample)[0].argmax() for sample in samples]
    with np.load(data) as arrays:
        assert np.mean(answers == arrays["label"]) > 0.9
    assert model.stat().st_size + data.stat().st_size < 500_000
