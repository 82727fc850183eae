"""Packs labels and the like into the zip archive that follows the model."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from converter.options.values import File
from schemas.diagnostics import InputError

UNIX, READABLE_FILE = 3, 0o100644 << 16


def read_attachments(paths: Sequence[File]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path in map(Path, paths):
        if path.name in files or not path.name.isprintable():
            raise InputError(f"attach: the name {path.name!r} is taken or unprintable. Rename it.")
        try:
            files[path.name] = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"attach: {path} cannot be read: {error.strerror}. Give the path of a file."
            ) from error
    return files


def with_attachments(archive: bytes, files: dict[str, bytes]) -> bytes:
    """A file replaces the member of its name. None is compressed, as apps map them in place."""
    if not files:
        return archive
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as members:
        for name, content in sorted((_unpacked(archive) | files).items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = UNIX, READABLE_FILE
            members.writestr(entry, content)
    return packed.getvalue()


def _unpacked(archive: bytes) -> dict[str, bytes]:
    if not archive:
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            return {x.filename: members.read(x) for x in members.infolist() if not x.is_dir()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"attach: the source's own archive cannot be unpacked: {error}. "
            "Copy or export the source again."
        ) from error
