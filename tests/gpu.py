"""Runs graphs on LiteRT's GPU accelerator, where there is an adapter."""

from functools import cache

import pytest

from converter.comparison.gpu import SESSION, find_adapter
from converter.runtimes.process import WorkerProcess
from tests.graphs import to_bytes


@cache
def _worker():
    worker = WorkerProcess()  # it ends with its pipe
    return worker if find_adapter(worker) else None


def require_gpu():
    return _worker() or pytest.skip("LiteRT finds no GPU adapter")


def run_gpu(model, values, like, precision="fp32", allows_cpu=False):
    worker, graph = require_gpu(), model.main
    worker.load(*SESSION, to_bytes(model), precision == "fp32", allows_cpu)
    inputs = dict(zip(graph.input_names, values, strict=True))
    outputs = dict(zip(graph.output_names, like, strict=True))
    return list(worker.call("run", "serving_default", inputs, outputs).values())
