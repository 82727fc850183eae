import numpy as np
import pytest

from converter import convert, validate
from converter.runtimes.process import WorkerProcess
from converter.tflite.reader import read_model
from tests.tflite_files import File, counter, dense, quantized, recurrent


def noisy(**seeds) -> File:
    f = File()
    noise = f.op("RANDOM_UNIFORM", [f.constant([64])], [f.tensor([64])], "Random", **seeds)
    return f.finish(f.op("ADD", [f.input([64], name="x"), noise], [f.tensor([64])], "Add"))


def custom() -> File:
    f = File()
    return f.finish(f.op("mine", [f.input([2])], [f.tensor([2])]))


@pytest.mark.parametrize(
    ("make", "has_state"),
    [
        *[(make, False) for make in (dense, quantized, noisy)],
        *[(make, True) for make in (counter, recurrent, custom, lambda: noisy(seed=3))],
    ],
)
def test_only_ops_that_may_keep_something_are_state(make, has_state, tmp_path):
    model = read_model(make().save(tmp_path))
    assert model.has_state is model.copy().has_state is has_state


@pytest.mark.parametrize(("make", "has_state"), [(dense, False), (counter, True)])
def test_validate_starts_afresh_only_where_there_is_state(make, has_state, tmp_path, monkeypatch):
    loads, call = [], WorkerProcess.call

    def watched(self, method, *arguments, **keywords):
        if method == "load":
            loads.append(arguments[-2])
        return call(self, method, *arguments, **keywords)

    monkeypatch.setattr(WorkerProcess, "call", watched)
    assert validate(make().save(tmp_path)).ok
    assert set(loads) == {has_state}


def test_validate_sees_the_second_step_of_a_model_with_state(tmp_path):
    path, samples = counter().save(tmp_path), np.full((2, 3), 10, np.float32)
    first = np.float32([[1, 2, 3]] * 2)
    assert validate(path, expected=first + samples, samples=samples).ok
    assert not validate(path, expected=first, samples=samples).ok


def test_a_random_source_is_no_mismatch(tmp_path):
    with pytest.warns(UserWarning, match="random"):
        assert not convert(noisy().save(tmp_path)).report.verification.verified


def test_a_seeded_source_is_verified(tmp_path):
    assert convert(noisy(seed=3).save(tmp_path)).report.verification.verified
