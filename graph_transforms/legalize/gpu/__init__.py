"""Spells ops as GPUs compute them rightly and, for `target="gpu"`, keep them off the CPU.

It runs on quantized graphs too, so that it sees the ops that quantizing adds. Only moves are built
around an integer op, and they keep its grids.
"""

from graph_transforms.context import Context
from graph_transforms.legalize.gpu import axes, layers, operands, values
from graph_transforms.legalize.gpu.mending import mend
from graph_transforms.legalize.gpu.outputs import separate_outputs
from schemas import dims
from schemas.graph import Graph, Model, Operator
from schemas.targets import GPU
from schemas.targets.gpu import DOUBTFUL_FAULTS, DOUBTFUL_LIMITS, FAULTS, LIMITS

RULES = {**axes.RULES, **layers.RULES, **operands.RULES, **values.RULES}


def fit_gpu(model: Model, context: Context) -> None:
    """An app may turn a GPU on for any file, so the faults are avoided for the CPU target too."""
    rows = FAULTS + DOUBTFUL_FAULTS
    if context.deployment.profile is GPU:
        rows += LIMITS + DOUBTFUL_LIMITS
    for graph in model.graphs():
        if not _sizes_depend_on_data(graph):  # no GPU takes such a graph
            mend(graph, rows, RULES, context.deployment.runtime)
            if graph in model.signatures.values():
                separate_outputs(graph, context.deployment.runtime)


def is_mended_later(op: Operator) -> bool:
    """Every row that the op breaks has a rule here."""
    rows = FAULTS + LIMITS
    return all(
        test in RULES or test(op) for names, _, test in rows if op.spec.name in names.split()
    )


def _sizes_depend_on_data(graph: Graph) -> bool:
    sizes = {dim for op in graph.live for y in op.outputs for dim in y.shape}
    return any(symbol.origin for dim in sizes for symbol in dims.symbols_in(dim))
