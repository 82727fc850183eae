"""Names a full disk, whichever of a conversion's temporary files meets it."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from schemas.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
REMEDY = "Make room, or set TMPDIR to another folder."


@contextmanager
def full_disk_explained() -> Iterator[None]:
    try:
        folder = tempfile.gettempdir()  # it tries to write there
    except OSError as error:
        raise InputError(f"{error.strerror}. {REMEDY}") from error
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(
            f"Temporary files in {folder} cannot be written: {error.strerror}. {REMEDY}"
        ) from error
