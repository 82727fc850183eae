"""Random ops: their distributions, and what verification makes of them."""

import numpy as np
import pytest

import converter
from tests.onnx_models import model, op_counts, run_litert

COUNT = 40_000
pytestmark = pytest.mark.filterwarnings("ignore:Not verified")


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=2.0, scale=3.0>(x)", 2, 3),
        (f"RandomNormal<shape=[{COUNT}], seed=1.0>()", 0, 1),
        ("RandomUniformLike<low=-1.0, high=5.0>(x)", 2, 3**0.5),
        (f"RandomUniform<shape=[{COUNT}]>()", 0.5, 12**-0.5),
        ("Bernoulli(x)", 0.2, 0.4),
    ],
)
def test_distributions(node, mean, deviation):
    content = converter.convert(model(f"(float[n] x) => (float[m] y) {{ y = {node} }}")).model
    y = run_litert(content, {"x": np.full(COUNT, 0.2, np.float32)})["y"]
    assert y.shape == (COUNT,)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=deviation / 20)


def test_classes_follow_their_logits():
    text = f"(float[1,3] x) => (int32[1,m] y) {{ y = Multinomial<sample_size={COUNT}>(x) }}"
    chances = np.float32([[0.1, 0.6, 0.3]])
    y = run_litert(converter.convert(model(text)).model, {"x": np.log(chances)})["y"]
    np.testing.assert_allclose(np.bincount(y[0]) / COUNT, chances[0], atol=0.03)


def test_draws_stay_apart_and_only_what_they_reach_is_unverified():
    result = converter.convert(
        model("""(float[8] x) => (float[8] noise, float[8] plain) {
            a = RandomNormalLike(x)  b = RandomNormalLike(x)
            noise = Sub(a, b)  plain = Exp(x) }""")
    )
    assert op_counts(result.model)["RANDOM_STANDARD_NORMAL"] == 2
    assert run_litert(result.model, {"x": np.zeros(8, np.float32)})["noise"].any()
    (warning,) = result.report.warnings
    assert "'noise' depends on random numbers" in warning
    verification = result.report.verification
    assert not verification.verified
    assert [each.max_relative_error is None for each in verification.outputs] == [True, False]
