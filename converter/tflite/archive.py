"""The zip archive that may follow a model, with its labels and vocabularies."""

import struct

from schemas.diagnostics import UnsupportedError

ENTRY_BYTES = 46  # of a directory entry, before its name, extra field and comment
LARGEST_FILE = 2**32 - 2  # that a plain zip's offsets reach


def relocated(archive: bytes, start: int) -> bytearray:
    """The archive for a place in a file. Its offsets count from the file's start, not its own.

    `zipfile` would write zip64 past 2 GiB, and cannot copy a member without unpacking it.
    """
    if start + len(archive) > LARGEST_FILE:
        raise UnsupportedError(
            f"The model takes {start / 2**30:.1f} GiB, and attached files must end within 4 GiB. "
            "Ship them beside the model, or make it smaller with `quantize`."
        )
    result = bytearray(archive)
    end = archive.rindex(b"PK\5\6")
    size, directory = struct.unpack_from("<II", archive, end + 12)
    position = end - size
    shift = start + position - directory
    slots = [end + 16]
    while position < end:
        slots.append(position + 42)
        position += ENTRY_BYTES + sum(struct.unpack_from("<3H", archive, position + 28))
    for slot in slots:
        struct.pack_into("<I", result, slot, struct.unpack_from("<I", archive, slot)[0] + shift)
    return result
