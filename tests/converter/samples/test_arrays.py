import itertools
import tempfile
import tracemalloc

import numpy as np
import pytest

from converter.samples.sample import InputSpec
from schemas.diagnostics import InputError
from tests.samples import opened


def port(*shape, name="x", dtype="float32"):
    return InputSpec(name, shape, np.dtype(dtype))


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def read(source, *ports, limit=500):
    with opened(source, ports, limit) as (samples, log):
        found = list(samples)
        for index in reversed(range(len(samples))):
            np.testing.assert_equal(samples[index], found[index])
    for sample in found:
        assert [(name, type(x), x.dtype) for name, x in sample.items()] == [
            (p.name, np.ndarray, p.dtype) for p in ports
        ]
        assert all(x.flags.c_contiguous for x in sample.values())
    return found, "\n".join(log.notes + log.warnings)


def stacked(found, name="x"):
    return np.stack([sample[name] for sample in found])


def saved(save, name):
    def write(data, folder):
        save(folder / name, data)
        return folder / name

    return write


def folder_of_files(data, folder):
    for index, row in enumerate(data):
        np.save(folder / f"{index}.npy", row)
    return str(folder)


def reused_buffer(data, _):
    buffer = np.empty_like(data[0])
    for row in data:
        buffer[:] = row
        yield buffer


SOURCES = {
    "npy": saved(np.save, "a.npy"),
    "fortran": saved(lambda path, x: np.save(path, np.asfortranarray(x)), "a.npy"),
    "big-endian float64": saved(lambda path, x: np.save(path, x.astype(">f8")), "a.npy"),
    "npz": saved(lambda path, x: np.savez(path, label=np.array([None]), x=x), "a.npz"),
    "compressed, other name": saved(np.savez_compressed, "a.npz"),
    "folder": folder_of_files,
    "array": lambda data, _: data.astype(np.uint8),
    "mapping": lambda data, _: {"x": data},
    "function": lambda data, _: lambda: ([row[None]] for row in data),
    "labelled batches": lambda data, _: [(data[:5], np.arange(5)), (data[5:], np.arange(1))],
    "nested lists": lambda data, _: data.tolist(),
    "reused buffer": reused_buffer,
}


@pytest.mark.parametrize("batch", [None, 1, 2])
@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_samples(kind, batch, tmp_path):
    data = ramp(6, 2, 5)
    found, _ = read(SOURCES[kind](data, tmp_path), port(batch, 2, 5))
    np.testing.assert_array_equal(stacked(found), data.reshape(-1, batch or 1, 2, 5))


@pytest.mark.parametrize(
    ("given", "wanted", "result"),
    [
        ((6, 1, 5), (1, 5), (6, 1, 5)),
        ((6, 1, 5), (3, 5), (2, 3, 5)),
        ((3, 2, 5), (2, 5), (3, 2, 5)),
        ((3, 2, 5), (None, 5), (6, 1, 5)),
        ((5,), (1, 5), (1, 1, 5)),
        ((4, 7), (None,), (4, 7)),
        ((4, 7), (7,), (4, 7)),
        ((4,), (), (4,)),
        ((4,), (1,), (4, 1)),
        ((2, 1, 0, 3), (1, None, 3), (2, 1, 0, 3)),
    ],
)
def test_stacking(given, wanted, result, tmp_path):
    np.savez(tmp_path / "a.npz", x=ramp(*given))
    found, _ = read(tmp_path / "a.npz", port(*wanted))
    np.testing.assert_array_equal(stacked(found), ramp(*result), strict=True)


def test_many_inputs_of_unlike_shapes_and_types(tmp_path):
    arrays = {"ids": ramp(3, 4), "state": ramp(3, 2, 1, 5), "rate": ramp(3)}
    np.savez(tmp_path / "a.npz", **arrays, weight=ramp(3))
    ports = [
        port(None, 4, name="ids", dtype="int64"),
        port(2, 1, 5, name="state"),
        port(name="rate"),
    ]
    found, remarks = read(tmp_path / "a.npz", *ports)
    np.testing.assert_array_equal(stacked(found, "ids"), ramp(3, 1, 4))
    np.testing.assert_array_equal(stacked(found, "state"), arrays["state"])
    np.testing.assert_array_equal(stacked(found, "rate"), arrays["rate"])
    assert "['weight']" in remarks


def test_open_dimensions_vary():
    found, _ = read([ramp(1, 3), ramp(2, 7)], port(None, None))
    assert [sample["x"].shape for sample in found] == [(1, 3), (1, 7), (1, 7)]


def test_unlike_leading_axes_are_no_batch():
    found, _ = read([(ramp(5, 2), ramp(7, 2))], port(None, 2), port(None, 2, name="y"))
    np.testing.assert_equal(found, [{"x": ramp(5, 2), "y": ramp(7, 2)}])


def test_the_other_layout_is_moved_and_reported():
    first, last = ramp(2, 3, 5, 5), ramp(2, 3, 5, 5).transpose(0, 2, 3, 1)
    for given, wanted in [(first, last), (last, first)]:
        found, remarks = read(given, port(1, *wanted.shape[1:]))
        np.testing.assert_array_equal(stacked(found)[:, 0], wanted)
        assert "channel axis" in remarks


def test_leftover_rows_and_labels_are_reported():
    found, remarks = read([(ramp(5, 3), 0)], port(2, 3))
    assert len(found) == 2
    assert "last 1 rows" in remarks
    assert "ignored the items" in remarks


def test_an_endless_generator_is_cut_and_its_spool_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found, remarks = read((np.full((1, 2), i) for i in itertools.count()), port(1, 2), limit=3)
    assert stacked(found)[:, 0, 0].tolist() == [0, 1, 2]
    assert "max_samples" in remarks
    assert not list(tmp_path.iterdir())


def test_exactly_the_limit_is_no_cut():
    assert read(ramp(3, 2), port(1, 2), limit=3)[1] == ""


@pytest.mark.parametrize("rows", [1, 4])
def test_a_folder_is_cut_evenly(rows, tmp_path):
    folder_of_files([np.full((rows, 2), i) for i in range(9)], tmp_path)
    found, remarks = read(tmp_path, port(1, 2), limit=3)
    assert stacked(found)[:, 0, 0].tolist() == [1, 3, 8]
    assert "3 of 9" in remarks


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_never_loaded_whole(save, tmp_path):
    data = np.zeros((200, 1, 10_000), np.float32)
    save(tmp_path / "a.npz", x=data)
    tracemalloc.start()
    with opened(tmp_path / "a.npz", [port(1, 10_000)]) as (samples, _):
        assert sum(1 for _ in samples) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4


@pytest.mark.parametrize(
    ("source", "ports", "message"),
    [
        ([ramp(1, 2), [[1, np.nan]]], [port(1, 2)], "calibration item 1: .* NaN"),
        (np.array([[0, 0], [0, np.inf]]), [port(1, 2)], "entry 1: .* infinity"),
        ([[1e300]], [port(1)], "cannot hold"),
        ([[0.5]], [port(1, dtype="int32")], "cannot hold the float64 value 0.5"),
        ([[-1]], [port(1, dtype="uint8")], "cannot hold"),
        ([[1j]], [port(1)], "complex128"),
        ([("cat.jpg", 1)], [port(1)], "arrays of numbers"),
        (["cat.jpg"], [port(1)], "cat.jpg does not exist"),
        ("no such/*.npy", [port(1)], "matches no file"),
        (["a.npy", ramp(1)], [port(1)], "mixes paths"),
        (ramp(0, 10), [port(None, 10)], "holds no sample"),
        (ramp(0), [port(None)], "holds no sample"),
        (ramp(8, 8, 3), [port(1, 1, None, None)], "holds no sample"),
        ({"a": ramp(4, 2), "b": ramp(3, 2)}, [port(1, 2)], r"each of \['a', 'b'\] would fit"),
        ({"a": ramp(4, 3), "b": ramp(4)}, [port(1, 2)], "none of the shapes"),
        ([[[1], [1, 2]]], [port(1, 2)], "is no array"),
        (ramp(4, 3), [port(None, 2)], r"shape \[4, 3\] .* 'x' \[\?, 2\]"),
        (ramp(3, 4, 5), [port(3, 5)], "holds no sample"),
        (ramp(0, 2), [port(1, 2)], "holds no sample"),
        (ramp(3, 2), [port(4, 2)], "one whole batch"),
        ([], [port(1, 2)], "too little"),
        ([ramp(1, 2), ramp(1, 3)], [port(2, None)], "cannot join"),
        ({"a": 1, "b": 2}, [port()], r"\['x'\], only \['a', 'b'\]"),
        (ramp(1), [port(), port(name="y")], "no array for input 'y'"),
        ({"x": ramp(2), "y": ramp(3)}, [port(), port(name="y")], "different numbers"),
        (lambda: None, [port()], "from NoneType"),
        ("no such.npz", [port()], "does not exist"),
    ],
)
def test_bad_samples_are_named(source, ports, message):
    with pytest.raises(InputError, match=message):
        read(source, *ports)


@pytest.mark.parametrize("kind", ["npy", "npz"])
@pytest.mark.parametrize("length", [0, 20, 300])
def test_a_cut_off_file_is_named(kind, length, tmp_path):
    path = SOURCES[kind](ramp(50, 2), tmp_path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"cannot read .*a.{kind}"):
        read(path, port(1, 2))


def test_objects_are_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}]))
    with pytest.raises(InputError, match="never unpickled"):
        read(tmp_path / "a.npy", port(1))


def test_pixel_options_leave_arrays_alone():
    with opened(ramp(1, 2), [port(1, 2)], std=255) as (samples, log):
        np.testing.assert_array_equal(samples[0]["x"], ramp(1, 2))
        assert "picture files only" in log.warnings[0]
