"""Signatures that compute the same thing share one graph, as Keras writes each of them twice."""

import numpy as np

from schemas.graph import Array, Graph, Model


def merge_twin_signatures(model: Model) -> None:
    distinct: list[Graph] = []
    for key, graph in model.signatures.items():
        model.signatures[key] = next((other for other in distinct if _equal(graph, other)), graph)
        if model.signatures[key] is graph:
            distinct.append(graph)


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
    sizes = [(*x.shape, *(() if x.sizes is None else x.sizes.flat)) for x in arrays]
    return [
        (graph.input_names, graph.output_names, [index[array] for array in graph.outputs]),
        [
            [
                d if isinstance(d, int) else (numbers.setdefault(d, len(numbers)), str(d))
                for d in row
            ]
            for row in sizes
        ],
        *(
            (
                op.spec,
                [index[array] for array in op.inputs + op.outputs],
                {name: v for name, v in op.options.items() if not isinstance(v, Graph)},
            )
            for op in graph.operators()
        ),
    ]


def _same_contents(x: Array, y: Array) -> bool:
    if (x.dtype, x.quantization, x.minmax) != (y.dtype, y.quantization, y.minmax):
        return False
    if x.data is None or y.data is None:
        return x.data is y.data
    return np.array_equal(x.data, y.data)
