"""Finds the classes that come with samples: in the names of folders, or beside the inputs."""

from collections.abc import Sequence
from itertools import takewhile
from math import prod
from pathlib import Path

import numpy as np

from converter.samples.storage import Stored

KEYS = ("label", "labels", "target", "targets", "y")


def class_folders(files: Sequence[Path]) -> dict[Path, str]:
    """Each file's first folder below the one that holds them all. Empty unless each has one."""
    paths = [file.absolute().parts for file in files]
    depth = len([*takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))])
    if any(len(path) < depth + 2 for path in paths):
        return {}
    return {file: path[depth] for file, path in zip(files, paths, strict=True)}


def class_numbers(array: Stored | None, count: int) -> np.ndarray | None:
    """For `count` items, from whole numbers or one-hot rows. Masks and the like are not read."""
    if array is None or array.dtype.kind not in "biuf":
        return None
    size = prod(array.shape)
    if size == count:
        numbers = np.array(array.view()).ravel()
        return numbers if np.isfinite(numbers).all() and not (numbers % 1).any() else None
    if not size or not array.shape or size != count * array.shape[-1]:
        return None
    rows = array.view().reshape(count, -1)
    is_one_hot = all(np.count_nonzero(row) == 1 == row.max() for row in rows)
    return np.array(rows.argmax(1)) if is_one_hot else None
