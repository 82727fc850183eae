"""Constant data: stored once, aligned, and streamed to the file after the tables."""

import struct
from collections import defaultdict
from typing import BinaryIO

import numpy as np

from schemas.errors import UnsupportedError
from schemas.graph import Values

ALIGNMENT = 16
LARGEST_FILE = 2**31 - 1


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

    def write(self, file: BinaryIO, tables: bytearray, slots: list[int]) -> int:
        """`slots` has, for each buffer, where in `tables` its offset goes. Returns the size."""
        starts, end = [], len(tables)
        for data in self.contents:
            starts.append(end + 4 + -(end + 4) % ALIGNMENT)  # the length comes just before
            end = starts[-1] + data.nbytes
        if end > LARGEST_FILE:
            raise UnsupportedError(
                f"The file would take {end / 2**30:.1f} GiB, and the limit is 2 GiB. "
                "Convert the model in parts, with `inputs` and `outputs`."
            )
        for slot, start in zip(slots, starts, strict=True):
            struct.pack_into("<I", tables, slot, start - 4 - slot)
        position = file.write(tables)
        for data, start in zip(self.contents, starts, strict=True):
            file.write(bytes(start - 4 - position) + struct.pack("<I", data.nbytes))
            position = start + file.write(_bytes(data).data)
        return position


def nibbles(codes: Values) -> Values:
    """An even number of 4-bit codes, two to a byte, with the first in the low half."""
    pairs = _bytes(codes).reshape(-1, 2)
    return np.asarray(pairs[:, 0] & 15 | pairs[:, 1] << 4)


def _bytes(data: Values) -> Values:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
