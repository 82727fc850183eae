"""What every importer is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from schemas.graph import Array, Model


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
