"""Keeps a model from reading files that are not its own."""

import os
from pathlib import Path

from converter.system.stand_ins import refuse_stand_in
from schemas.diagnostics import InputError


def file_within(folder: Path, location: str | Path, place: str) -> Path:
    """The real path of a data file. `place` begins the messages."""
    folder = Path(os.path.realpath(folder))
    named = folder / location
    path = Path(os.path.realpath(named))
    # A Hugging Face cache is snapshots/REVISION/, whose files are links into blobs/.
    blobs = [each.with_name("blobs") for each in folder.parents if each.name == "snapshots"]
    is_cached = path.parent in blobs and Path(os.path.realpath(named.parent)).is_relative_to(folder)
    if not (path.is_relative_to(folder) or is_cached):
        raise InputError(f"{place}, outside the model's folder. Keep the data in {folder}.")
    if path.is_fifo() or path.is_dir():  # opening a pipe would wait for ever
        raise InputError(f"{place}, which is not a file. Put the data in {folder}.")
    refuse_stand_in(path)
    return path
