"""ONNX's messages, without the `onnx` package, whose import outlasts most conversions.

Code that needs more of that package imports it on the spot.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING


def _load_alone(package: str, name: str) -> ModuleType:
    parent = find_spec(package)
    spec = parent and PathFinder.find_spec(f"{package}.{name}", parent.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named '{package}.{name}'")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "StringStringEntryProto",
    "TensorProto",
    "TensorShapeProto",
    "TypeProto",
]

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        StringStringEntryProto,
        TensorProto,
        TensorShapeProto,
        TypeProto,
    )
else:
    _messages = _load_alone("onnx", "onnx_ml_pb2")
    globals().update({name: getattr(_messages, name) for name in __all__})
