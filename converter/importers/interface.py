"""What every importer is asked, and what it answers."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from schemas.errors import InputError
from schemas.graph import Array, Model


@dataclass(frozen=True)
class Selection:
    """The part of the source to convert."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    # -1 or None leaves a dimension open.
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    signature: str | None = None  # None takes them all
    tags: Sequence[str] = ("serve",)  # of a SavedModel's meta graph
    allow_custom_ops: bool = False
    pad_nms: bool = False


@dataclass
class Imported:
    model: Model
    tensors: dict[str, Array]  # by their names in the source
    source_bytes: int  # with external data
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    data_files: Sequence[Path] = ()  # that hold its external weights
    rounds: bool = False  # the source itself is quantized
    has_float16_weights: bool = False  # most of them are stored so
    keeps_grids: bool = False  # its grids are meant for integer ops, even without `quantize`
    release: Callable[[], None] = lambda: None  # frees the memory of weights that are mapped


def unknown_name(option: str, name: str, kind: str, candidates: Iterable[str]) -> InputError:
    names = list(candidates)
    near = difflib.get_close_matches(name, names) or names[:8]
    offer = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
    return InputError(f"{option}: the model has no {kind} named {name!r}.{offer}")
