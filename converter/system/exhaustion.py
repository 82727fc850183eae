"""Names what has run out, at whichever step that happens: the disk, the memory or the stack."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from schemas.diagnostics import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
REMEDY = "Make room, or set TMPDIR to another folder."


@contextmanager
def exhaustion_explained() -> Iterator[None]:
    try:
        folder = tempfile.gettempdir()  # it tries to write there
    except OSError as error:
        raise InputError(f"{error.strerror}. {REMEDY}") from error
    try:
        yield
    except MemoryError as error:
        raise InputError(
            "The model needs more memory than there is. Free some, or give smaller `input_shapes`."
        ) from error
    except RecursionError as error:
        raise InputError("The model is nested too deeply to be read. Export it again.") from error
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(
            f"Temporary files in {folder} cannot be written: {error.strerror}. {REMEDY}"
        ) from error
