"""Tells the source's format, and picks its importer and its reference."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from converter.importers.interface import Imported, Selection
from converter.verification import OnnxReference, Reference
from schemas.errors import InputError

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class Source:
    content: Path | ModelProto
    selection: Selection

    @classmethod
    def of(cls, given: str | os.PathLike[str] | ModelProto, selection: Selection) -> Source:
        if not isinstance(given, str | os.PathLike):
            if type(given).__name__ != "ModelProto":
                raise InputError(
                    f"The source cannot be a {type(given).__name__}. "
                    "Give the path of a model, or an onnx.ModelProto."
                )
            return cls(given, selection)
        if not (path := Path(given)).exists():
            raise InputError(f"{path} does not exist. Check the path of the model.")
        return cls(path, selection)

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    def reference(self) -> Reference | None:
        return OnnxReference(self.content, self.selection)

    def load(self) -> Imported:
        from converter.importers.onnx import import_onnx

        return import_onnx(self.content, self.selection)
