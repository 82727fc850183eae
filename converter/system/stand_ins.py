"""What a failed download leaves in the place of a file."""

import re
from contextlib import suppress
from pathlib import Path

from schemas.diagnostics import InputError

WEB_PAGE = rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)"
STAND_INS = {
    rb"version https://git-lfs": ("a Git LFS pointer", "with `git lfs pull`"),
    WEB_PAGE: ("a web page", "from the page's raw or download link"),
}
HEAD_BYTES = 256


def refuse_stand_in(path: Path) -> None:
    """A file that cannot be opened is left for its reader to explain."""
    head = b""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    for pattern, (what, how) in STAND_INS.items():
        if re.match(pattern, head, re.IGNORECASE):
            cause = f"{path} is {what}, not the file itself"
            raise InputError(f"{cause}. Fetch that {how}.") from ValueError(cause)
