"""Finds names that are not UTF-8, which protobuf hands over as bytes without complaint."""

from typing import Any

from converter.importers.onnx.protos import ModelProto
from schemas.diagnostics import InputError

# By message: the fields that hold a name, several names, and further messages.
FIELDS: dict[str, tuple[tuple[str, ...], ...]] = {
    "ModelProto": ((), (), ("functions", "opset_import")),
    "GraphProto": (("name",), (), ("node", "input", "output", "initializer")),
    "FunctionProto": (("name", "domain"), ("input", "output"), ("node", "opset_import")),
    "NodeProto": (("name", "op_type", "domain"), ("input", "output"), ()),
    "OperatorSetIdProto": (("domain",), (), ()),
    "TensorProto": (("name",), (), ()),
    "ValueInfoProto": (("name",), (), ()),
}


def require_text_names(model: ModelProto) -> None:
    messages: list[Any] = [model, model.graph]
    for message in messages:
        singles, lists, children = FIELDS[kind := message.DESCRIPTOR.name]
        names = [getattr(message, field) for field in singles]
        names += [name for field in lists for name in getattr(message, field)]
        for name in names:
            if isinstance(name, bytes):
                raise InputError(f"The name {name!r} is not UTF-8. Copy or export the model again.")
        messages += [child for field in children for child in getattr(message, field)]
        if kind == "NodeProto":
            messages += [each.g for each in message.attribute if each.HasField("g")]
