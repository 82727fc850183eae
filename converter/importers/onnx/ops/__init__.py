"""The lowerings of ONNX's ops, one family to a module. Importing this registers them all."""

from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
