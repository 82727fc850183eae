"""Constant data: stored once, aligned, and streamed to the file after the tables."""

import struct
from collections import defaultdict
from typing import BinaryIO

import numpy as np

from converter.tflite.flatbuffer import ALIGNMENT
from schemas.graph import Values

LARGEST_FLATBUFFER = 2**31 - 1
PIECE_BYTES = 2**24


class Buffers:
    """A flatbuffer's offsets only point forward, so its byte vectors can all follow the tables.

    That keeps the weights out of the builder, which would hold them all in memory several times.
    """

    def __init__(self) -> None:
        self.contents: list[Values] = []
        self._similar: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)

    def add(self, data: Values) -> int:
        """The index of the buffer that holds the data. Index 0 is the format's empty buffer."""
        glimpse = data.flat[:: max(data.size // 61, 1)].tobytes()
        candidates = self._similar[data.dtype, data.size, glimpse]
        for index in candidates:
            if _bytes(self.contents[index - 1]).data == _bytes(data).data:
                return index
        self.contents.append(data)
        candidates.append(len(self.contents))
        return len(self.contents)

    def fit_after(self, tables: bytearray) -> bool:
        """Whether all of them can be part of the flatbuffer."""
        return self._places(tables)[1] <= LARGEST_FLATBUFFER

    def write(self, file: BinaryIO, tables: bytearray, slots: list[int], outside: bool) -> int:
        """`slots` has, for each buffer, where in `tables` its offset goes. Returns the size.

        A buffer `outside` the flatbuffer has a 64-bit offset, which counts from the file's start.
        """
        starts = self._places(tables)[0]
        for slot, start in zip(slots, starts, strict=True):
            form, offset = ("<Q", start) if outside else ("<I", start - 4 - slot)
            struct.pack_into(form, tables, slot, offset)
        position = file.write(tables)
        for data, start in zip(self.contents, starts, strict=True):
            length = struct.pack("<I", 0 if outside else data.nbytes)
            file.write(bytes(start - 4 - position) + length)
            position = start + sum(file.write(_bytes(piece).data) for piece in _pieces(data))
        return position

    def _places(self, tables: bytearray) -> tuple[list[int], int]:
        """Where each buffer starts, and where the last one ends."""
        starts, end = [], len(tables)
        for data in self.contents:
            starts.append(end + 4 + -(end + 4) % ALIGNMENT)  # the length comes just before
            end = starts[-1] + data.nbytes
        return starts, end


def nibbles(codes: Values) -> Values:
    """An even number of 4-bit codes, two to a byte, with the first in the low half."""
    pairs = _bytes(codes).reshape(-1, 2)
    return np.asarray(pairs[:, 0] & 15 | pairs[:, 1] << 4)


def from_nibbles(content: Values, count: int) -> Values:
    """The first codes in the bytes, as read-only int8."""
    pairs = content.view(np.int8)
    codes = np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).ravel()[:count]
    codes.flags.writeable = False
    return codes


def _pieces(data: Values) -> list[Values]:
    """A view, such as transposed weights, is copied to be written, so it goes a part at a time."""
    if data.nbytes <= PIECE_BYTES or data.flags.c_contiguous:
        return [data]
    rows = np.squeeze(data)
    return np.array_split(rows, min(len(rows), data.nbytes // PIECE_BYTES + 1))


def _bytes(data: Values) -> Values:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
