"""LiteRT and onnxruntime, run in a child process because a faulty file can abort them."""

from converter.runtimes.child import Child, Crashed, RuntimeFailure

__all__ = ["Child", "Crashed", "RuntimeFailure"]
