"""Files that a command writes beside its main result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from schemas.diagnostics import InputError

if TYPE_CHECKING:
    from converter.system.atomic import AtomicFile


@contextmanager
def side_files(
    paths: Sequence[Path | None], others: Iterable[str | Path | None]
) -> Iterator[dict[Path, AtomicFile]]:
    """Fails at once if one cannot be written, or is a file that the command reads or writes."""
    taken = [Path(other) for other in others if other]
    with ExitStack() as stack:
        drafts = {}
        for path in filter(None, paths):
            # Slow to import, and most commands have no side file.
            from converter.system.atomic import atomic_file, is_same_file

            if any(is_same_file(path, other) for other in taken):
                raise InputError(f"{path} has another use in this command. Choose another name.")
            drafts[path] = stack.enter_context(atomic_file(path, None))
            taken.append(path)
        yield drafts


def write_c_array(file: Path, name: str, source: AtomicFile, header: AtomicFile) -> list[str]:
    """Returns the warnings."""
    from converter.tflite import c_array

    content, ops, name = file.read_bytes(), c_array.ops_in(file), c_array.identifier(name)
    source.commit_text(c_array.source(name, content))
    header.commit_text([c_array.header(name, len(content), ops)])
    missing = ", ".join(op for op in ops if not c_array.method_for(op))
    advice = "Convert with --target micro, or register your own."
    return [f"TFLite Micro has no kernel for {missing}. {advice}"] if missing else []
