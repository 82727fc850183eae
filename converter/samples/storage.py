"""Arrays that stay on disk until a part of them is needed."""

import math
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from converter.samples.sample import Reader, Sample
from converter.system.exhaustion import NO_ROOM
from converter.system.stand_ins import refuse_stand_in
from schemas import limits
from schemas.diagnostics import InputError

# A zip member's local header, which ends in the lengths of the two fields that precede its data.
LOCAL_HEADER = struct.Struct("<26xHH")
Header = tuple[tuple[int, ...], bool, np.dtype]  # as in .npy: shape, Fortran order, type


@dataclass(frozen=True)
class Stored:
    """An array whose shape is known without its values.

    `view` maps the file anew each time, so that neither pages nor file handles pile up.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    view: Callable[[], np.ndarray]
    rows: Callable[[slice], object] | None = None  # reads a part, where `view` would read all

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.view()


class Spool:
    """A temporary file without a name, in which arrays wait until they are needed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def store(self, array: np.ndarray) -> Stored:
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        header = array.shape, False, array.dtype
        return Stored(array.shape, array.dtype, partial(_view, self._file, start, header))

    def store_sample(self, sample: Sample) -> Reader:
        stored = {name: self.store(np.asarray(values)) for name, values in sample.items()}
        return lambda: {name: np.array(each.view()) for name, each in stored.items()}

    def unpack(self, path: Path, member: zipfile.ZipInfo) -> Callable[[], np.ndarray]:
        """A compressed member cannot be read in any order, so it is streamed here."""
        start = self._file.seek(0, os.SEEK_END)
        with _reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as packed:
            shape, _, dtype = header = _header(packed)
            shutil.copyfileobj(packed, self._file)
            self._file.flush()
            if self._file.tell() - start < math.prod(shape) * dtype.itemsize:
                raise EOFError(f"{member.filename} is cut short")
        return partial(_view, self._file, start, header)


@contextmanager
def open_spool() -> Iterator[Spool]:
    with tempfile.TemporaryFile("a+b") as file:
        yield Spool(file)


class Replay:
    """Lets several readers take their turns with an iterator.

    It copies each item as it comes, since a generator may fill one buffer again and again.
    """

    def __init__(self, items: Iterator[object], spool: Spool) -> None:
        self._items, self._spool = items, spool
        self._seen: list[object] = []

    def __iter__(self) -> Iterator[object]:
        yield from self._seen
        for item in self._items:
            self._seen.append(snapshot(item, self._spool))
            yield self._seen[-1]


def replayable(source: object, spool: Spool) -> object:
    return Replay(source, spool) if isinstance(source, Iterator) else source


def snapshot(item: object, spool: Spool) -> object:
    if isinstance(item, Mapping):
        return {key: snapshot(value, spool) for key, value in item.items()}
    if isinstance(item, tuple | list):
        parts = [snapshot(part, spool) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    if hasattr(item, "__array__") and not isinstance(item, np.generic):
        with suppress(TypeError, ValueError, RuntimeError):  # its reader explains what is wrong
            return spool.store(np.asarray(item))
    return item


def open_npy(path: Path) -> Stored:
    with _reading(path), path.open("rb") as file:
        shape, _, dtype = _header(file)
    return Stored(shape, dtype, partial(_map, path, 0))


def open_npz(path: Path, spool: Spool) -> dict[str, Stored]:
    arrays = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        _require_bounded(path, archive.infolist())
        for member in archive.infolist():
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
            if member.compress_type == zipfile.ZIP_STORED:
                view = partial(_map, path, _data_offset(path, member))
            else:
                view = partial(_on_first_use, cache(partial(spool.unpack, path, member)))
            arrays[member.filename.removesuffix(".npy")] = Stored(shape, dtype, view)
    return arrays


def _require_bounded(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """zipfile never unpacks more than the size that a member declares."""
    remedy = "Give fewer samples, or write them as a few arrays with numpy.savez"
    size = sum(each.file_size for each in members if each.compress_type != zipfile.ZIP_STORED)
    limits.within(len(members), limits.MOST_ARCHIVE_MEMBERS, f"arrays in {path}", remedy)
    limits.within(size, limits.MOST_UNPACKED_BYTES, f"bytes to unpack from {path}", remedy)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise
        refuse_stand_in(path)
        raise InputError(
            f"cannot read {path}: {error}. Write it again with numpy.save or numpy.savez"
        ) from error


def _header(file: IO[bytes]) -> Header:
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths: tuple[int, ...] = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
        return file.tell() + sum(lengths)


def _map(path: Path, offset: int) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        file.seek(offset)
        header = _header(file)
        return _view(file, file.tell(), header)


def _on_first_use(unpack: Callable[[], Callable[[], np.ndarray]]) -> np.ndarray:
    return unpack()()


def _view(file: IO[bytes], start: int, header: Header) -> np.ndarray:
    shape, fortran_order, dtype = header
    if 0 in shape:  # an empty range cannot be mapped
        return np.empty(shape, dtype)
    return np.memmap(file, dtype, "r", start, shape, "F" if fortran_order else "C")
