"""Where the file goes: it is written and checked aside, and only then takes its place."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from converter.exporter import write_model
from converter.reporting.report import Report
from schemas.errors import InputError
from schemas.graph import Model
from schemas.targets import LITERT, Target


@dataclass(frozen=True)
class Result:
    report: Report
    _read: Callable[[], bytes] = field(repr=False)

    @cached_property
    def model(self) -> bytes:
        """The file's bytes."""
        return self._read()


@dataclass(frozen=True)
class Draft:
    path: Path
    destination: Path | None

    def spare(self, source_files: Iterable[Path]) -> None:
        if self.destination and self.destination.exists():
            _refuse_part(self.destination, any(map(self.destination.samefile, source_files)))

    def write(self, model: Model, target: Target = LITERT) -> None:
        with _explained(self.destination or self.path), self.path.open("wb") as file:
            write_model(model, file, target)

    def write_text(self, text: str) -> None:
        with _explained(self.destination or self.path):
            self.path.write_text(text, "utf-8")

    def publish_text(self, parts: Iterable[str]) -> None:
        assert self.destination
        with _explained(self.destination):
            with self.path.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(parts)
            self.path.replace(self.destination)

    def publish(self, report: Report) -> Result:
        if self.destination is None:
            content = self.path.read_bytes()
            return Result(report, lambda: content)
        with _explained(self.destination):
            identity = _identity(self.path)
            self.path.replace(self.destination)
        destination = self.destination
        return Result(report, lambda: _read_unchanged(destination, identity))


@contextmanager
def draft_for(destination: Path | None, source: Path | None) -> Iterator[Draft]:
    """Fails before any work is done if the destination cannot be written."""
    if destination is None:
        with tempfile.TemporaryDirectory(prefix="toucan-") as folder:
            yield Draft(Path(folder, "model.tflite"), None)
        return
    with _explained(destination):
        if source and source.exists() and destination.exists() and destination.samefile(source):
            raise InputError(f"{destination} is the source. Choose another destination.")
        if source and destination.exists():
            _refuse_part(destination, _belongs_to_saved_model(destination, source))
        if destination.exists() and not destination.is_file():
            raise InputError(f"{destination} is not a file. Give the path of a file.")
        if destination.exists() and not os.access(destination, os.W_OK):
            raise InputError(f"{destination} is read-only. Choose another destination.")
        target = Path(os.path.realpath(destination))  # a link keeps pointing at the new file
        path = target.with_name(f".toucan-{secrets.token_hex(6)}.tmp")
        path.touch(exist_ok=False)
        path.unlink()  # until it is written, a kill leaves nothing behind
    try:
        yield Draft(path, target)
    finally:
        with suppress(OSError):
            path.unlink()


def _refuse_part(destination: Path, is_part: bool) -> None:
    if is_part:
        raise InputError(f"{destination} is part of the source. Choose another destination.")


def _belongs_to_saved_model(file: Path, source: Path) -> bool:
    folder = source.parent if source.stem == "saved_model" else source
    return file.suffix != ".tflite" and file.resolve().is_relative_to(folder.resolve())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. "
            "Choose a folder that exists, is writable and has room."
        ) from error


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read_unchanged(path: Path, identity: tuple[int, int, int]) -> bytes:
    if not path.exists() or _identity(path) != identity:
        raise InputError(f"{path} has changed since it was written. Read `.model` before that.")
    return path.read_bytes()
