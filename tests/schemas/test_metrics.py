"""Large outputs are compared in pieces, with the figures that they would have whole."""

import tracemalloc

import numpy as np
import pytest

from schemas import metrics
from schemas.metrics import Difference
from tests.quantized import normal


@pytest.mark.parametrize("shape", [(3, 50), (2, 37, 5), (1, 4, 9, 11)])
def test_pieces_give_the_figures_of_the_whole(shape, monkeypatch):
    def measured():
        difference = Difference(peaks=[], axes=range(len(shape)), top1=[], cosines=[])
        for seed in range(3):
            expected = normal(*shape, seed=seed)
            actual = expected + normal(*shape, seed=9) / 5
            expected.flat[7] = np.nan
            difference.add(actual, expected)
        return difference

    whole = measured()
    monkeypatch.setattr(metrics, "PIECE", 16)
    cut = measured()
    assert (cut.peaks, cut.top1, cut.undefined) == (whole.peaks, whole.top1, 3)
    np.testing.assert_allclose(cut.energies, whole.energies)
    np.testing.assert_allclose(sorted(cut.cosines), sorted(whole.cosines))
    for axis in range(len(shape)):
        np.testing.assert_allclose(cut.by_axis[axis], whole.by_axis[axis])


def test_comparing_takes_less_memory_than_the_output():
    expected = np.ones((1, 21, 512, 512), np.float32)
    actual, difference = expected * 1.1, Difference(peaks=[], axes=range(4))
    tracemalloc.start()
    difference.add(actual, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert difference.sqnr_db == pytest.approx(20, abs=1e-3) and peak < expected.nbytes / 2
