"""LiteRT and onnxruntime, run in a child process because a faulty file can abort them."""

from converter.runtimes.process import Crashed, RuntimeFailure, WorkerProcess

__all__ = ["Crashed", "RuntimeFailure", "WorkerProcess"]
