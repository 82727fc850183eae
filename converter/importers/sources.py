"""Opens the source: tells its format, picks its importer and its reference, checks its weights."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from converter.importers.frontend import Imported
from converter.importers.onnx.reference import OnnxReference
from converter.importers.tflite.reference import TfliteReference
from converter.options.groups import Selection
from converter.options.values import require
from converter.runtimes.reference import Reference
from converter.system.stand_ins import refuse_stand_in
from schemas.diagnostics import Diagnostics, InputError, unknown_name

if TYPE_CHECKING:
    from onnx import ModelProto


class Format(NamedTuple):
    importer: str  # a package in converter.importers, which is imported only if it is needed
    reference: Callable[[Any, Selection], Reference | None] = lambda *_: None


ONNX, TENSORFLOW = Format("onnx", OnnxReference), Format("tensorflow")
TFLITE = Format("tflite", TfliteReference.unless_cut)
FORMATS = {".onnx": ONNX, ".pb": TENSORFLOW, ".pbtxt": TENSORFLOW, ".tflite": TFLITE}

_KERAS = "Export a SavedModel and convert that: keras.models.load_model({path!r}).export('saved')"
_TORCH = "Export ONNX and convert that: torch.onnx.export(model, (example_input,), 'model.onnx')"
EXPORT_FIRST = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    **dict.fromkeys((".pt", ".pth", ".pt2", ".safetensors"), _TORCH),
}


RELEASE_AFTER_BYTES = 16 << 20


@dataclass(frozen=True)
class Source:
    content: Path | ModelProto
    format: Format
    selection: Selection

    @classmethod
    def of(cls, given: str | os.PathLike[str] | ModelProto, selection: Selection) -> Source:
        if isinstance(given, str | os.PathLike):
            return cls(Path(given), _format_of(Path(given)), selection)
        if type(given).__name__ != "ModelProto":
            raise InputError(
                f"The source cannot be of the type {type(given).__name__}. "
                "Give the path of a model, or an onnx.ModelProto."
            )
        return cls(given, ONNX, selection)

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    def reference(self) -> Reference | None:
        return self.format.reference(self.content, self.selection)

    def load(self, log: Diagnostics | None = None) -> Imported:
        name, signature = self.format.importer, self.selection.signature
        require(isinstance(signature, str | None), "signature", signature, "one name")
        if self.format is not TENSORFLOW and [*self.selection.tags] != [*Selection.tags]:
            raise InputError("Only a SavedModel has tags. Leave `tags` out.")
        importer = getattr(import_module(f"converter.importers.{name}"), f"import_{name}")
        imported: Imported = importer(self.content, self.selection)
        if signature is not None and signature not in imported.model.signatures:
            raise unknown_name("signature", signature, "signature", imported.model.signatures)
        log = log or Diagnostics()
        for note in imported.notes:
            log.note(note)
        for warning in imported.warnings:
            log.warn(warning)
        return imported


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir() and path.stem != "saved_model":
        return [path]
    folder = path if path.is_dir() else path.parent
    return [path, folder / "saved_model.pb"]


def _format_of(path: Path) -> Format:
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path of the model.")
        for file in filter(Path.is_file, _files_of(path)):
            refuse_stand_in(file)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    if path.is_dir():
        return TENSORFLOW
    if suffix in EXPORT_FIRST:
        advice = EXPORT_FIRST[suffix].format(path=str(path))
        raise InputError(f"{path} needs its framework to become a graph. {advice}")
    if suffix not in FORMATS:
        raise InputError(
            f"The name of {path} does not tell its format. "
            f"Give a SavedModel folder, or a file that ends in {', '.join(FORMATS)}."
        )
    return FORMATS[suffix]


def refuse_nan_weights(imported: Imported) -> None:
    """Infinities are masks, and a lone NaN is a marker for "no value", so both stay."""
    readers = {array: op for op in imported.model.operators() for array in op.inputs}
    held = 0
    for array, op in readers.items():
        if array.data is None or array.dtype.kind != "f" or array.data.size < 2:
            continue
        # Selections and comparisons, which have boolean operands or results, can leave NaN out.
        if any(other.dtype.kind == "b" for other in (*op.inputs, *op.outputs)):
            continue
        if np.isnan(array.data.min()):  # unlike a mask of the whole, this takes no memory
            name = f" {array.name!r}" if array.name else ""
            raise InputError(
                f"{op.place}: the weights{name} hold NaN. "
                "Export the model from a checkpoint whose training has not diverged."
            )
        held += array.data.nbytes
        if held > RELEASE_AFTER_BYTES:
            imported.release()
            held = 0
