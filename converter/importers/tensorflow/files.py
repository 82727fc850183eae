"""Opens a GraphDef or a SavedModel."""

from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from converter.importers.tensorflow import protos
from converter.importers.tensorflow.bodies import Library, nodes_of
from converter.importers.tensorflow.protos import Message
from converter.importers.tensorflow.variables import INIT_SIGNATURE, Variables
from converter.options.groups import Selection
from schemas.diagnostics import InputError

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")


class File:
    def __init__(self, path: Path, selection: Selection) -> None:
        self.selection = selection
        self.path = next(filter(Path.is_file, (path / name for name in SAVED_MODEL_NAMES)), path)
        if is_saved_model := self.path.name in SAVED_MODEL_NAMES:
            meta = self._tagged(_parse(self.path, "SavedModel").meta_graphs, selection.tags)
            graph = meta.graph_def
        else:
            meta, graph = protos.new("MetaGraphDef"), _parse(self.path, "GraphDef")
        if not graph.node:
            raise InputError(
                f"{self.path} holds no nodes. Give a frozen graph, or a SavedModel's folder. "
                "The name of an ONNX model must end in .onnx."
            )
        self.version: int = graph.versions.producer
        self.nodes, self.library = nodes_of(graph.node), Library(graph)
        self.signatures: dict[str, Message] = {
            name: meta.signature_def[name]
            for name in sorted(meta.signature_def, key=lambda key: (key != "serving_default", key))
            if name not in (INIT_SIGNATURE, "__saved_model_train_op")
        }
        self.checkpoint = self.path.parent / "variables" if is_saved_model else None
        self.variables = Variables(self.checkpoint, meta, self.nodes, self.library)
        self.types_seen: set[int] = set()

    @property
    def total_bytes(self) -> int:
        beside = self.checkpoint.glob("variables.*") if self.checkpoint else ()
        return sum(path.stat().st_size for path in (self.path, *beside))

    def _tagged(self, metas: Sequence[Message], tags: Sequence[str]) -> Message:
        if not metas:
            raise InputError(
                f"{self.path} holds no graph. Export it again, or rename it if it is a GraphDef."
            )
        for meta in metas:
            if set(meta.meta_info_def.tags) == set(tags):
                return meta
        offered = " or ".join(str(list(meta.meta_info_def.tags)) for meta in metas)
        raise InputError(f"tags: {self.path} has no graph tagged {list(tags)}. Give {offered}.")


def _parse(path: Path, kind: str) -> Message:
    try:
        if path.suffix.lower() != ".pbtxt":
            return protos.parse(kind, path.read_bytes())
        text = path.read_text("utf-8-sig")
        return text_format.Parse(text, protos.new(kind), allow_unknown_field=True)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except DecodeError as error:
        raise InputError(
            f"{path} is not a binary {kind}, or is cut short. Copy or export it again. "
            "The name of a text file must end in .pbtxt."
        ) from error
    except (text_format.ParseError, UnicodeError) as error:
        raise InputError(
            f"{path} is not a {kind} in UTF-8 text, or is cut short ({str(error)[:200]}). "
            "Copy or export it again. The name of a binary file must end in .pb."
        ) from error
