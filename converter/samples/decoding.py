"""Reads picture files with Pillow, and recovers the values that it would cut or rescale."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from converter.system.stand_ins import refuse_stand_in
from schemas.diagnostics import Diagnostics, InputError

if TYPE_CHECKING:
    from PIL.Image import Image

COMMON_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
NO_PICTURES = {"EPS", "FITS", "IPTC", "MPEG"}  # documents, measurements, captions and films
BITS_PER_SAMPLE, PLANAR_CONFIGURATION, SAMPLE_FORMAT = 258, 284, 339  # TIFF tags
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def picture_suffixes() -> set[str]:
    """Pillow also registers formats that it can only write, or only recognize."""
    from PIL import Image, ImageFile

    registered = Image.registered_extensions()
    stubs = {stub.format for stub in ImageFile.StubImageFile.__subclasses__()}
    formats = {*Image.OPEN, "MPO"} - stubs - NO_PICTURES  # JPEG's reader opens MPO
    return COMMON_SUFFIXES | {suffix for suffix, name in registered.items() if name in formats}


def is_deep(path: Path, log: Diagnostics) -> bool:
    """Whether `decode` gives values of more than 8 bits. Only the header is read."""
    with _opened(path, log.subject) as file:
        if _is_deep_grey(file) or _is_deep_colour(file):
            return True
        if _bits(file, path) > 8:
            if file.format == "TIFF":  # Pillow misreads separate planes
                raise ValueError("Pillow cannot read this layout of 16-bit colour")
            log.warn(
                f"Pillow cuts these {file.format} pictures of more than 8 bits down to values from "
                "0 to 255. To keep their values, give 16-bit grey or RGB PNG files, or arrays"
            )
        return False


def decode(path: Path, subject: str) -> Image | np.ndarray:
    """The upright picture. A deep one is an array of height x width x channels."""
    from PIL.ImageOps import exif_transpose

    with _opened(path, subject) as file:
        if _is_deep_grey(file):
            return np.atleast_3d(_deep_grey(file, path))
        if not _is_deep_colour(file):
            return exif_transpose(file)
        high = np.asarray(exif_transpose(file), np.uint16)
    # Pillow keeps the high byte of each value. Told the other byte order, it keeps the low one.
    with _opened(path, subject) as file:
        file.tile = list(map(_in_other_byte_order, file.tile))
        values: np.ndarray = high * 256 + np.asarray(exif_transpose(file))
        return values


@contextmanager
def _opened(path: Path, subject: str) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(path) as file:
            yield file
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        refuse_stand_in(path)
        raise InputError(
            f"{subject}: cannot read the picture {path}: {error}. Replace or remove it, "
            "or give its values in an .npy file"
        ) from error


def _is_deep_grey(file: Any) -> bool:
    return bool(file.mode.startswith(("I", "F")))


def _is_deep_colour(file: Any) -> bool:
    if file.format not in ("PNG", "TIFF") or _tag(file, PLANAR_CONFIGURATION) == 2:
        return False
    return bool(re.fullmatch("RGB[AX]?;16[BLN]", _arguments(file.tile[0])[0]))


def _deep_grey(file: Any, path: Path) -> np.ndarray:
    from PIL.ImageOps import exif_transpose

    largest, bits = _largest_in_ppm(file), _bits(file, path)
    values: np.ndarray = np.asarray(exif_transpose(file))
    if largest:  # Pillow stretches these two formats to 16 bits
        values = np.rint(values * (largest / 65535)).astype(np.uint16)
    elif file.format == "JPEG2000":
        values = values >> max(16 - bits, 0)
    elif file.format == "TIFF" and file.mode == "I" and _tag(file, SAMPLE_FORMAT) == 1:
        values = values.view(np.uint32)
    return values


def _bits(file: Any, path: Path) -> int:
    """Of one value in the file, which Pillow's mode does not tell."""
    if file.format == "TIFF":
        return _tag(file, BITS_PER_SAMPLE)
    if file.format in ("JPEG2000", "AVIF"):
        with path.open("rb") as raw:
            head = raw.read(1 << 16)
        if size := re.search(rb"\xff\x4f\xff\x51.{38}(.)", head, re.DOTALL):  # the SIZ segment
            return (size[1][0] & 0x7F) + 1
        coding = re.search(rb"av1C..(.)", head, re.DOTALL)
        return 10 if coding and coding[1][0] & 0x40 else 8
    if file.format in ("PNG", "SGI") and re.search("(;|SGI)16", str(file.tile[0])):
        return 16
    return _largest_in_ppm(file).bit_length() or 8


def _largest_in_ppm(file: Any) -> int:
    is_rescaled = file.format == "PPM" and file.mode != "1" and file.tile[0][0].startswith("ppm")
    return int(_arguments(file.tile[0])[-1]) if is_rescaled else 0


def _tag(file: Any, number: int) -> int:
    return int(np.max(getattr(file, "tag_v2", {}).get(number, 1)))


def _arguments(tile: Any) -> tuple[Any, ...]:
    """Those of the tile's decoder. The first names the layout of the bytes."""
    return tile[3] if isinstance(tile[3], tuple) else (tile[3],)


def _in_other_byte_order(tile: Any) -> Any:
    layout, *rest = _arguments(tile)
    fields = (*tile[:3], (layout[:-1] + OTHER_BYTE_ORDER[layout[-1]], *rest))
    return getattr(tile, "_make", tuple)(fields)  # a named tuple from Pillow 11 on
