"""Changes to a graph's interface. They come first, so that the other passes absorb their cost."""

from collections.abc import Callable, Collection

from graph_transforms.context import Context
from graph_transforms.interface.signatures import distinct_signatures
from schemas import builder as b
from schemas.dims import Shape
from schemas.graph import INT32, Array, DType, Graph, Model


def change_interface(model: Model, context: Context) -> None:
    """Integer types with a grid are left for Quantize."""
    for key, graph in distinct_signatures(model).items():
        changes = context.changes[key]
        use_channels_last(graph, changes.nhwc)
        inputs = [name for name, dtype in changes.input_types.items() if dtype == INT32]
        outputs = [name for name, dtype in changes.output_types.items() if dtype == INT32]
        use_int32(graph, inputs, outputs)


def use_channels_last(graph: Graph, names: Collection[str]) -> None:
    """The named NCHW inputs and outputs become NHWC."""
    for index, (name, old) in enumerate(graph.named_inputs.items()):
        if name in names:
            n, c, h, w = old.shape
            _swap_input(graph, index, old.dtype, (n, h, w, c), lambda new: b.move_axis(new, -1, 1))
    _adapt_outputs(graph, names, lambda old: b.move_axis(old, 1, -1))


def use_int32(graph: Graph, inputs: Collection[str], outputs: Collection[str]) -> None:
    """The named int64 inputs and outputs become int32."""
    for index, (name, old) in enumerate(graph.named_inputs.items()):
        if name in inputs:
            _swap_input(graph, index, INT32, old.shape, lambda new: b.cast(new, "int64"))
    _adapt_outputs(graph, outputs, lambda old: b.cast(old, INT32))


def _swap_input(
    graph: Graph, index: int, dtype: DType, shape: Shape, restore: Callable[[Array], Array]
) -> None:
    old = graph.inputs[index]
    graph.inputs[index] = Array(dtype, shape, old.name)
    graph.replace(old, restore(graph.inputs[index]))


def _adapt_outputs(graph: Graph, names: Collection[str], adapt: Callable[[Array], Array]) -> None:
    ports = graph.named_outputs.items()
    graph.set_outputs([adapt(array) if name in names else array for name, array in ports])
