"""Maps a .tflite file and unpacks its tables. Nothing that the file says is taken on trust."""

import io
import mmap
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converter.system.stand_ins import refuse_stand_in
from converter.tflite.flatbuffer import IDENTIFIER, SCHEMA_VERSION
from schemas.diagnostics import InputError, UnsupportedError
from schemas.graph import Values

END_RECORD, ZIP64_LOCATOR = b"PK\5\6", b"PK\6\7"


class Damaged(Exception):
    """Raised where the file's name is unknown."""


class _Mapping(mmap.mmap):
    """Flatbuffers reads strings as slices, which would end at the file's end with no error."""

    sliced = 0

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            self.sliced += key.stop - key.start
            if key.stop > len(self) or self.sliced > 64 * len(self):  # strings may be shared
                raise Damaged("a name runs past its end")
        return super().__getitem__(key)


class TfliteFile:
    """`root` is the schema's ModelT, whose vectors of numbers are views of the file."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                if file.read(8)[4:] != IDENTIFIER:
                    refuse_stand_in(path)
                    raise InputError(f"{path} is not a .tflite file. Copy or export it again.")
                self.mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        self.bytes = np.frombuffer(self.mapping, np.uint8)
        try:
            self.root = self._unpack()
        except (struct.error, ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise Damaged("a table points outside it") from error
        if self.root.version != SCHEMA_VERSION:
            raise Damaged(f"its schema version is {self.root.version}, not {SCHEMA_VERSION}")
        self.buffers = [
            self.block(buffer.data, buffer.offset, buffer.size)
            for buffer in listed(self.root.buffers)
        ]

    def block(self, inline: Values | None, offset: int, size: int) -> Values:
        """Bytes that are in a table or, in files past 2 GiB, after the tables."""
        if offset <= 1:
            return self.bytes[:0] if inline is None else inline
        if offset + size > self.bytes.size:
            raise Damaged("a buffer runs past its end")
        return self.bytes[offset : offset + size]

    def buffer(self, index: int) -> Values:
        return item(self.buffers, index, "buffer") if index else self.bytes[:0]

    def archive(self, other_blocks: list[Values]) -> bytes:
        """The zip file after the model. Blocks of data may hold anything, so it lies past them."""
        blocks = (block for block in self.buffers + other_blocks if block.size)
        ends = (block.ctypes.data + block.size - self.bytes.ctypes.data for block in blocks)
        start = self.mapping.find(b"PK\3\4", max(ends, default=0))
        if start < 0:
            return b""
        archive = self.bytes[start:].tobytes()
        end = archive.rfind(END_RECORD)
        if archive[:end][-20:].startswith(ZIP64_LOCATOR):
            raise UnsupportedError("The archive after the model is zip64. Pack it as a plain zip.")
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as members:
                if any(not 0 <= each.header_offset < end for each in members.infolist()):
                    raise zipfile.BadZipFile
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Damaged("the zip archive after the model cannot be read") from error
        return archive

    def _unpack(self) -> Any:
        model = schema.Model.GetRootAs(self.mapping)
        graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
        if sum(4 * (g.TensorsLength() + g.OperatorsLength()) for g in graphs) > self.bytes.size:
            raise Damaged("it lists more tensors and operators than it has room for")
        return schema.ModelT.InitFromObj(model)


def listed(vector: Any) -> list[Any]:
    """An absent vector is empty."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def item(items: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
