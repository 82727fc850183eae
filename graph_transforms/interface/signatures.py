"""Relations between signatures: twins, shared weights, and all of them as one graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from graph_transforms.context import Context
from graph_transforms.simplify.duplicates import LARGE_WEIGHTS, merge_equal_weights
from schemas.graph import Array, Graph, Model, data_of

SMALLEST_MERGED = 256  # smaller constants take less room than the tables that name them


def merge_twin_signatures(model: Model, context: Context) -> None:
    """Signatures that compute the same share one graph, as Keras writes each of them twice."""
    seen: list[Graph] = []
    for key, graph in model.signatures.items():
        model.signatures[key] = next((other for other in seen if _equal(graph, other)), graph)
        if model.signatures[key] is graph:
            seen.append(graph)


def distinct_signatures(model: Model) -> dict[str, Graph]:
    """Twins go by the key of the first of them."""
    keys = {graph: key for key, graph in reversed(model.signatures.items())}
    return {keys[graph]: graph for graph in model.entries()}


def mark_shared_weights(model: Model, context: Context) -> None:
    """Rewrites leave these as they are, so that the file stores them once."""
    entries = model.entries()
    holders = defaultdict(list)
    for graph in entries if len(entries) > 1 else ():
        for array in graph.arrays():
            if array.data is not None and array.data.size > LARGE_WEIGHTS:
                glimpse = array.data.flat[:: array.data.size // 61].tobytes()
                holders[array.shape, glimpse].append((graph, array))
    for similar in holders.values():
        for graph, array in similar:
            others = (data_of(other) for holder, other in similar if holder is not graph)
            array.is_shared = any(np.array_equal(data_of(array), data) for data in others)


def joined_name(signature: str, port: str) -> str:
    return f"{signature!r}/{port}"


def join(graphs: Mapping[str, Graph], earlier: Graph | None = None) -> Graph:
    """The signatures side by side, after an earlier join. It takes their arrays over.

    Equal weights become one Array, which is the earlier join's if that has them.
    """
    parts = [earlier] if earlier and earlier.outputs else []
    inputs = parts[0].named_inputs if parts else {}
    outputs = parts[0].named_outputs if parts else {}
    for key, graph in graphs.items():
        inputs |= {joined_name(key, name): x for name, x in graph.named_inputs.items()}
        outputs |= {joined_name(key, name): y for name, y in graph.named_outputs.items()}
        parts.append(graph)
    joined = Graph(inputs, outputs, effects=[op for part in parts for op in part.effects])
    if len(parts) > 1:
        merge_equal_weights(joined, larger_than=SMALLEST_MERGED)
    return joined


def split(joined: Graph, keys: Sequence[str], model: Model) -> None:
    """Puts the parts in the signatures' places. `keys` are in the order of the join."""
    inputs, outputs, effects = joined.named_inputs, joined.named_outputs, iter(joined.effects)
    parts = {}
    for key in keys:
        graph = model.signatures[key]
        part = Graph(
            {name: inputs[joined_name(key, name)] for name in graph.input_names},
            {name: outputs[joined_name(key, name)] for name in graph.output_names},
            graph.name,
            [next(effects) for _ in graph.effects],
        )
        part.tensor_names = graph.tensor_names
        parts[graph] = part.copy() if len(keys) > 1 else part  # each has use lists of its own
    model.signatures = {key: parts[graph] for key, graph in model.signatures.items()}


def _equal(ours: Graph, theirs: Graph) -> bool:
    pending = [(ours, theirs)]
    for one, other in pending:
        arrays = one.arrays(), other.arrays()
        if _wiring(one, arrays[0]) != _wiring(other, arrays[1]):
            return False
        if not all(map(_same_contents, *arrays)):
            return False
        for op, twin in zip(one.operators(), other.operators(), strict=True):
            pending.extend(zip(op.subgraphs, twin.subgraphs, strict=True))
    return True


def _wiring(graph: Graph, arrays: list[Array]) -> list[object]:
    """Open sizes are numbered as they appear, because each graph has symbols of its own."""
    index = {array: position for position, array in enumerate(arrays)}
    numbers: dict[object, int] = {}

    def numbered(dim: object) -> object:
        return dim if isinstance(dim, int) else (numbers.setdefault(dim, len(numbers)), str(dim))

    sizes = [(*x.shape, *(() if x.sizes is None else x.sizes.flat)) for x in arrays]
    wiring: list[object] = [list(map(numbered, row)) for row in sizes]
    for op in graph.operators():
        options = {name: v for name, v in op.options.items() if not isinstance(v, Graph)}
        wiring.append((op.spec, [index[array] for array in op.inputs + op.outputs], options))
    return [graph.input_names, graph.output_names, [index[y] for y in graph.outputs], wiring]


def _same_contents(x: Array, y: Array) -> bool:
    if (x.dtype, x.quantization, x.minmax) != (y.dtype, y.quantization, y.minmax):
        return False
    if x.data is None or y.data is None:
        return x.data is y.data
    return np.array_equal(x.data, y.data)
