"""Arrays that stay on disk until a part of them is needed."""

import shutil
import struct
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from converter.system.exhaustion import NO_ROOM
from converter.system.stand_ins import refuse_stand_in
from schemas import limits
from schemas.diagnostics import InputError

# A zip member's local header, which ends in the lengths of the two fields that precede its data.
LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class Stored:
    """An array whose shape is known without its values.

    `view` maps the file anew each time, so that neither pages nor file handles pile up.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    view: Callable[[], np.ndarray]


def in_memory(array: np.ndarray) -> Stored:
    return Stored(array.shape, array.dtype, array.view)


def spool(array: np.ndarray, scratch: Path) -> Stored:
    path = scratch / f"{uuid.uuid4().hex}.npy"
    with path.open("wb") as file:  # numpy.save would not tell that the disk is full
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        npy.write_array_header_1_0(file, header)
        file.write(array.tobytes())
    return open_npy(path)


def open_npy(path: Path) -> Stored:
    with _reading(path), path.open("rb") as file:
        shape, _, dtype = _header(file)
    return Stored(shape, dtype, partial(_map, path, 0))


def open_npz(path: Path, scratch: Path) -> dict[str, Stored]:
    arrays = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        _require_bounded(path, archive.infolist())
        for member in archive.infolist():
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
            if member.compress_type == zipfile.ZIP_STORED:
                view = partial(_map, path, _data_offset(path, member))
            else:
                view = partial(_map_unpacked, path, member, scratch / uuid.uuid4().hex)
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


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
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
        shape, fortran_order, dtype = _header(file)
        if 0 in shape:  # An empty range cannot be mapped.
            return np.empty(shape, dtype)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")


def _map_unpacked(path: Path, member: zipfile.ZipInfo, copy: Path) -> np.ndarray:
    """A compressed member cannot be read in any order, so its first use streams it to `copy`."""
    if not copy.exists():
        unfinished = copy.with_suffix(".part")
        with _reading(path), zipfile.ZipFile(path) as archive, unfinished.open("wb") as file:
            shutil.copyfileobj(archive.open(member), file)
        unfinished.replace(copy)
    return _map(copy, 0)
