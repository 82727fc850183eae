"""Opens each kind of source: a file, a folder, arrays in memory, an iterable or a function."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from converter.options.groups import Data, Pictures
from converter.samples.batches import Block, batches, split_block, units_per_sample
from converter.samples.items import arrays_of
from converter.samples.pictures import SUFFIXES as PICTURE_SUFFIXES
from converter.samples.pictures import PictureInput
from converter.samples.sample import InputSpec, Reader, Samples
from converter.samples.storage import Spool, open_npy, open_npz
from schemas.diagnostics import Diagnostics, InputError

T = TypeVar("T")

ARRAY_SUFFIXES = {".npy", ".npz"}
KINDS = "an .npy or .npz file, a folder of these or of pictures, an iterable or a function"


def open_samples(
    source: object, ports: Sequence[InputSpec], data: Data, spool: Spool, log: Diagnostics
) -> Samples:
    """At most `max_samples` that fit `ports`. The log's subject names the option in messages."""
    if data.max_samples < 1:
        raise InputError(f"max_samples must be at least 1, not {data.max_samples}")
    opener = _Opener(ports, data.pictures, data.max_samples, spool, log)
    # A model without inputs has one possible sample, the empty one.
    readers: Sequence[Reader] = opener.open(source) if ports else [dict]
    if not readers:
        raise InputError(
            f"{log.subject} holds too little for one sample of {ports[0]}. "
            "Give at least one whole batch; an iterator may have been used up already"
        )
    return Samples(readers)


@dataclass(frozen=True)
class _Opener:
    ports: Sequence[InputSpec]
    pictures: Pictures
    limit: int
    spool: Spool
    log: Diagnostics

    def open(self, source: object) -> list[Reader]:
        if isinstance(source, str | os.PathLike):
            return self._from_path(Path(source))
        if isinstance(source, Mapping) or hasattr(source, "__array__"):
            return self._first([self._block(source, self.log.subject)])
        return self._first(self._spooled(called(source)))

    def _from_path(self, path: Path) -> list[Reader]:
        what = self.log.subject
        if not path.exists():
            raise InputError(f"{what}: {path} does not exist. Give {KINDS}")
        files = self._listing(path) if path.is_dir() else [path]
        pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
        arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
        if pictures and arrays:
            raise InputError(
                f"{what}: {path} holds both pictures and arrays, such as {pictures[0].name} and "
                f"{arrays[0].name}. Keep one kind in the folder"
            )
        if pictures:
            target = PictureInput(self.ports, self.pictures, self.log)
            chosen = self._spread(pictures, self.limit * target.batch_size, "pictures")
            return target.readers(chosen)
        if not arrays:
            suffixes = ", ".join(sorted(PICTURE_SUFFIXES | ARRAY_SUFFIXES))
            raise InputError(
                f"{what}: found no pictures or arrays in {path}. Give files that end in {suffixes}"
            )
        chosen = self._spread(arrays, self.limit * units_per_sample(self.ports), "files")
        blocks = map(self._file_block, chosen)
        if path.is_dir():
            return self._spread(list(self._batches(blocks)), self.limit, "samples")
        return self._first(blocks)

    def _listing(self, folder: Path) -> list[Path]:
        files, strays = [], []
        for file in sorted(_files_below(folder)):
            name = file.relative_to(folder)
            is_hidden = any(part.startswith(".") for part in name.parts)
            if is_hidden or file.suffix.lower() not in PICTURE_SUFFIXES | ARRAY_SUFFIXES:
                strays.append(name)
            else:
                files.append(file)
        if strays:
            self.log.note(f"skipped {len(strays)} hidden or other files, such as {strays[0]}")
        return files

    def _spread(self, found: list[T], count: int, noun: str) -> list[T]:
        """Folders are often sorted by class, so their beginning would be a poor choice."""
        if len(found) <= count:
            return found
        self.log.note(f"cut at max_samples: took {count} of {len(found)} {noun}, evenly spread")
        return [found[index * len(found) // count] for index in range(count)]

    def _first(self, blocks: Iterable[Block]) -> list[Reader]:
        readers = list(islice(self._batches(blocks), self.limit + 1))
        if len(readers) > self.limit:
            self.log.note(f"cut at max_samples: took the first {self.limit} samples")
        return readers[: self.limit]

    def _batches(self, blocks: Iterable[Block]) -> Iterator[Reader]:
        if not self.pictures.is_default:
            self.log.warn(
                "pixel_mean, pixel_std, resize and channel_order prepare picture files only, "
                "so these arrays are used as they are"
            )
        return batches(blocks, self.ports, self.log)

    def _file_block(self, path: Path) -> Block:
        item = open_npz(path, self.spool) if path.suffix.lower() == ".npz" else open_npy(path)
        return self._block(item, f"{self.log.subject} {path}")

    def _block(self, item: object, where: str) -> Block:
        arrays = arrays_of(item, self.ports, where, self.log)
        return split_block(arrays, self.ports, where, self.log)

    def _spooled(self, source: Any) -> Iterator[Block]:
        try:
            items = iter(source)
        except TypeError as error:
            raise InputError(
                f"{self.log.subject}: cannot take samples from {type(source).__name__}. "
                f"Give {KINDS} that returns an iterable"
            ) from error
        for index, item in enumerate(items):
            where = f"{self.log.subject} item {index}"
            arrays = arrays_of(item, self.ports, where, self.log)
            on_disk = [self.spool.store(array.view()) for array in arrays]
            yield split_block(on_disk, self.ports, where, self.log)


def called(source: object) -> object:
    return source() if callable(source) and not isinstance(source, Iterable) else source


def _files_below(folder: Path) -> Iterator[Path]:
    """Also through links to folders, of which each is read once."""
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = {Path(parent, name).resolve(): name for name in sorted(folders, reverse=True)}
        folders[:] = sorted(name for path, name in real.items() if path not in seen)
        seen.update(real)
        yield from filter(Path.is_file, (Path(parent, name) for name in files))
