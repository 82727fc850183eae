"""ONNX's messages, without the `onnx` package, whose import outlasts most conversions.

Code that needs more of that package imports it on the spot.
"""

from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

GENERATED = "onnx.onnx_ml_pb2"  # no part of onnx's public interface


def messages() -> ModuleType:
    """The generated module by itself, or the whole package if that has moved."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec(GENERATED, package.submodule_search_locations)
    if spec and spec.loader:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        if hasattr(module, "ModelProto"):
            return module
    return import_module("onnx")


if TYPE_CHECKING:
    from onnx import *  # noqa: F403
else:
    globals().update({name: x for name, x in vars(messages()).items() if name.endswith("Proto")})
