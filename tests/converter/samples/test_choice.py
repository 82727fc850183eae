"""Which samples are taken, and what is said of those that cannot stand for real data."""

import tracemalloc

import numpy as np
import pytest

from converter import convert, validate
from converter.importers.sources import Source
from converter.options.groups import Data, Selection
from converter.samples.choice import spread
from converter.samples.sample import Samples
from converter.samples.split import hold_out, split_samples
from converter.samples.storage import open_spool
from schemas.diagnostics import Diagnostics
from tests.converter.samples.test_arrays import SOURCES, port, ramp, read, stacked
from tests.samples import Dataset, input_range, opened, squaring

ROWS = np.arange(600, dtype=np.float32).repeat(2).reshape(600, 2)
NOISE = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)


class Loader:
    """Has a length, but like torch's IterableDataset no index."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return iter(self.items)

    def __getitem__(self, index):
        raise NotImplementedError


class OnDisk(Dataset):
    """As an array of h5py."""

    def __init__(self, items):
        super().__init__(items)
        self.shape, self.dtype = items.shape, items.dtype

    def __array__(self, *_, **__):
        raise AssertionError("read whole")


def large_files(data, folder):
    for index, part in enumerate(np.split(data, [101, 350])):
        np.save(folder / f"{index}.npy", part)
    return folder


INDEXED = {kind: SOURCES[kind] for kind in ("npy", "npz", "array", "mapping", "nested lists")} | {
    "array": lambda data, _: data,
    "tuple": lambda data, _: tuple(data),
    "batches": lambda data, _: np.split(data, 4),
    "dataset": lambda data, _: Dataset([(row, 0) for row in data]),
    "dataset of batches": lambda data, _: Dataset(np.split(data, 4)),
    "loader": lambda data, _: Loader(np.split(data, 40)),
    "on disk": lambda data, _: OnDisk(data),
    "on disk, by name": lambda data, _: {"x": OnDisk(data)},
    "large files": large_files,
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("kind", INDEXED)
def test_the_choice_covers_sorted_and_periodic_data(kind, batch, tmp_path):
    with opened(INDEXED[kind](ROWS, tmp_path), [port(batch, 2)], 60) as (samples, log):
        rows = stacked(samples)[..., 0].ravel().astype(int)
    assert len(set(rows)) == 60 * batch
    assert set(rows // 100) == set(range(6))
    assert set(rows % 5) == set(range(5))
    assert not log.warnings


@pytest.mark.parametrize("period", [2, 3, 4, 8, 10, 16])
@pytest.mark.parametrize("total", [1000, 4000, 8000, 60_000])
def test_every_phase_of_a_period_gets_its_share(total, period):
    counts = np.bincount(np.array(spread(total, 500)) % period, minlength=period)
    np.testing.assert_allclose(counts, 500 / period, rtol=0.3)


def test_holding_out_takes_no_whole_class():
    most, few = hold_out(Samples([lambda index=index: index % 10 for index in range(100)]))
    assert set(most) == set(range(10))
    assert len(set(few)) >= 8


def test_only_the_chosen_items_are_read():
    dataset = Dataset(ROWS)
    assert len(read(dataset, port(1, 2), limit=10)[0]) == 10
    assert dataset.reads <= 11


def test_a_huge_array_costs_nothing_by_row():
    huge = np.broadcast_to(ramp(2), (10**9, 2))
    tracemalloc.start()
    found, _ = read(huge, port(4, 2), limit=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 5
    assert peak < 1e6


@pytest.mark.parametrize("stream", [iter, Loader])
def test_a_cut_stream_warns(stream):
    with opened(stream(ROWS), [port(1, 2)], 3) as (samples, log):
        assert stacked(samples)[:, 0, 0].tolist() == [0, 1, 2]
    assert "took the first 3 samples" in log.warnings[0]


def test_sorted_rows_give_the_whole_range():
    rows = np.linspace(0, 100, 4000, dtype=np.float32).reshape(1000, 4)
    result = convert(squaring(), quantize="int8", io_type="int8", calibration=rows, max_samples=200)
    assert input_range(result) == pytest.approx((0, 100), abs=3)


@pytest.mark.parametrize("inputs", [np.array, iter])
@pytest.mark.parametrize("outputs", [np.array, iter])
def test_expected_outputs_stay_with_their_samples(inputs, outputs):
    file = convert(squaring(), verify=False).model
    given = {"samples": inputs(NOISE), "expected": outputs(NOISE**2)}
    assert validate(file, **given, max_samples=5, min_sqnr=100).ok


def split_of(inputs, **data):
    model, log = Source.of(squaring(inputs), Selection()).load().model, Diagnostics()
    with open_spool() as spool:
        return split_samples(Data(**data), model, spool, log, calibrates=True), log.warnings


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (NOISE * 0, "all zero"),
        (NOISE[:1] * 0, "all zero"),
        (NOISE * 0 + 1, "constant"),
        (NOISE[:, [0] * 4], "constant"),
        (NOISE[[0] * 12], "all equal"),
    ],
)
def test_samples_without_variety_warn(rows, cause):
    for data, subject, is_constant in [
        ({"calibration": rows}, "calibration", True),
        ({"calibration": rows, "samples": NOISE}, "calibration", False),
        ({"calibration": NOISE, "samples": rows}, "samples", True),
    ]:
        split, (warning,) = split_of("float[1,4] x", **data)
        assert warning.startswith(f"{subject}: the samples are {cause}")
        assert split.is_constant is is_constant


@pytest.mark.parametrize("x", [NOISE, NOISE[:1], NOISE[:, :1]])
def test_constants_beside_a_varying_input_are_normal(x):
    arrays = {"x": x, "mask": np.ones((len(x), 4)), "rate": np.full(len(x), 16000)}
    inputs = f"float[1,{x.shape[1]}] x, float[1,4] mask, int64 rate"
    split, warnings = split_of(inputs, calibration=arrays)
    assert (split.is_constant, warnings) == (False, ())
