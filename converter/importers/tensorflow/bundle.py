"""Reads a checkpoint: a sorted table of entries, which point into files of raw values."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from converter.importers.common.folders import file_within
from converter.importers.tensorflow import protos
from converter.importers.tensorflow.decoding import from_bytes, stored_type
from converter.importers.tensorflow.protos import Message
from schemas import limits
from schemas.diagnostics import InputError
from schemas.graph import Values

FOOTER_BYTES, MAGIC = 48, (0xDB4775248B80FB57).to_bytes(8, "little")
CHUNK_BYTES = 2**22
AGAIN = "Copy the whole SavedModel folder, or export it again."

Extents = Sequence[tuple[int, int]]  # start and length on each axis; -1 is the whole axis


class Bundle:
    def __init__(self, prefix: Path) -> None:
        self.prefix, self.index = prefix, prefix.with_suffix(".index")
        self.files: dict[Path, Values] = {}
        table = self._map(self.index).tobytes()
        if len(table) < FOOTER_BYTES or not table.endswith(MAGIC):
            raise InputError(f"{self.index} is not a checkpoint's index, or is cut short. {AGAIN}")
        footer = BytesIO(table[-FOOTER_BYTES:])
        _varints(footer, 2)  # the place of a block that checkpoints leave empty
        self.entries = {
            key: entry
            for _, handle in self._block(table, footer)
            for key, entry in self._block(table, BytesIO(handle))
        }
        self.header = self._parse("BundleHeader", self.entries.get(b"", b""))
        if self.header.endianness:
            raise InputError(f"{self.index} is big-endian. Export it on a little-endian machine.")

    def read(self, key: bytes, extents: Extents = ()) -> Values:
        """The whole tensor, or the part of it that one variable of a partitioned set holds."""
        entry = self._entry(key, key)
        shape = [dim.size for dim in entry.shape.dim]
        if not entry.slices:
            return self._values(entry, key)[_block_at(extents)]
        pieces = [
            [(e.start, e.length if e.HasField("length") else -1) for e in piece.extent]
            for piece in entry.slices
        ]
        if list(extents) in pieces:
            return self._values(self._entry(_piece_key(key, extents), key), key)
        limits.require_shape(shape)
        whole = np.zeros(shape, stored_type(entry.dtype))
        for piece in pieces:
            whole[_block_at(piece)] = self.read(key, piece)
        return whole[_block_at(extents)]

    def _entry(self, key: bytes, name: bytes) -> Message:
        if key not in self.entries:
            raise InputError(f"{self.index} lacks {_shown(name)}, so it is another's. {AGAIN}")
        return self._parse("BundleEntry", self.entries[key])

    def _parse(self, kind: str, content: bytes) -> Message:
        try:
            return protos.parse(kind, content)
        except DecodeError as error:
            raise InputError(f"{self.index} is damaged: an entry is unreadable. {AGAIN}") from error

    def _values(self, entry: Message, name: bytes) -> Values:
        stored_type(entry.dtype)  # strings have another kind of checksum
        path = self.prefix.with_suffix(f".data-{entry.shard_id:05}-of-{self.header.num_shards:05}")
        content = self._map(path)[entry.offset : entry.offset + entry.size]
        if content.size < entry.size:
            raise InputError(f"{path} is cut short before the end of {_shown(name)}. {AGAIN}")
        if checksum(content) != entry.crc32c:
            raise InputError(f"{path} is damaged: {_shown(name)} fails its checksum. {AGAIN}")
        try:
            values = from_bytes(content, entry.dtype).reshape([dim.size for dim in entry.shape.dim])
        except ValueError as error:
            raise InputError(
                f"{self.index} is damaged: {_shown(name)} does not fit its shape. {AGAIN}"
            ) from error
        return np.require(values, requirements="A")

    def _map(self, path: Path) -> Values:
        if path not in self.files:
            file_within(path.parent.parent, path.absolute(), f"The variables are in {path}")
            try:
                is_empty = not path.stat().st_size  # such a file cannot be mapped
                self.files[path] = np.zeros(0, np.uint8) if is_empty else np.memmap(path, mode="r")
            except OSError as error:
                raise InputError(
                    f"The model's variables are in {path}, which cannot be read: "
                    f"{error.strerror}. {AGAIN}"
                ) from error
        return self.files[path]

    def _block(self, table: bytes, handle: BytesIO) -> Iterator[tuple[bytes, bytes]]:
        start, size = _varints(handle, 2)
        end = start + size  # a byte that names the compression follows, and then the checksum
        stored = int.from_bytes(table[end + 1 : end + 5], "little")
        if end >= len(table) or checksum(table[start : end + 1]) != stored:
            raise InputError(f"{self.index} is damaged: a block fails its checksum. {AGAIN}")
        if table[end]:
            raise InputError(
                f"{self.index} is compressed with Snappy, which is not supported. "
                "Load the model in TensorFlow and save it again."
            )
        restarts = int.from_bytes(table[end - 4 : end], "little")
        block, key = BytesIO(table[start:end]), b""
        while block.tell() < size - 4 * (restarts + 1):
            shared, fresh, length = _varints(block, 3)
            if max(fresh, length) > size:
                raise InputError(f"{self.index} is damaged: an entry outruns its block. {AGAIN}")
            key = key[:shared] + block.read(fresh)
            yield key, block.read(length)


def checksum(content: bytes | Values) -> int:
    """CRC-32C, masked as the format stores it."""
    crc = 0
    for start in range(0, len(content), CHUNK_BYTES):
        crc = google_crc32c.extend(crc, bytes(content[start : start + CHUNK_BYTES]))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varints(stream: BytesIO, count: int) -> list[int]:
    numbers = []
    for _ in range(count):
        number, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            byte = int.from_bytes(stream.read(1))
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        numbers.append(number)
    return numbers


def _block_at(extents: Extents) -> tuple[slice, ...]:
    return tuple(slice(start, None if n < 0 else start + n) for start, n in extents)


def _piece_key(key: bytes, extents: Extents) -> bytes:
    """The name and the extents, in a code that sorts as they do."""

    def signed(number: int) -> bytes:
        count = max(number, ~number).bit_length() // 7 + 1
        return (number % (1 << 8 * count) ^ ((1 << count) - 1) << 7 * count).to_bytes(count)

    numbers = b"".join(signed(number) for extent in extents for number in extent)
    return b"\0" + key + bytes([0, 1, 1, len(extents)]) + numbers


def _shown(key: bytes) -> str:
    return f"the variable {key.decode(errors='replace')!r}"
