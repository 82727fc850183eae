"""The arrays near the outputs. Tuning must not clip their rare peaks, which carry the answers."""

from graph_transforms.quantize.plan.weights import mixes_values
from schemas import ops
from schemas.graph import Array, Graph

SPARED_LAYERS = 2  # their inputs are features of one class or object, which most samples lack


def heads_of(graph: Graph, layers: int = SPARED_LAYERS) -> set[Array]:
    """What reaches an output through at most so many layers, on every path."""
    depths = dict.fromkeys(graph.outputs, 0)
    for op in reversed(graph.operators()):
        depth = max(depths.get(y, 0) for y in op.outputs) + mixes_values(op)
        if op.spec is ops.RSQRT:  # what a norm takes in is no score
            depth = max(depth, layers + 1)
        for x in op.inputs:
            depths[x] = max(depths.get(x, 0), depth)
    # A model that is all head would get no tuning at all.
    most = min(layers, max(depths.values()) // 4)
    return {array for array, depth in depths.items() if depth <= most}
