"""A model as text, with a line for each operator, for dumps and tests."""

from collections.abc import Iterator

from schemas.graph import Array, Graph, Model

MOST_SHOWN = 8  # values of a constant


def model_text(model: Model) -> str:
    labels = {graph: f"@{number}" for number, graph in enumerate(model.graphs())}
    lines = [f"signature {key!r} = {labels[graph]}" for key, graph in model.signatures.items()]
    for graph in labels:
        lines += _graph_lines(graph, labels)
    return "\n".join(lines) + "\n"


def _graph_lines(graph: Graph, labels: dict[Graph, str]) -> Iterator[str]:
    computed = (array for array in graph.arrays() if array.value is None)
    ids = {array: f"%{number}" for number, array in enumerate(computed)}

    def operand(array: Array) -> str:
        if array.value is None:
            return ids[array]
        return str(array.value.tolist()) if array.value.size <= MOST_SHOWN else _type(array)

    yield f"graph {labels[graph]}:"
    for name, array in graph.named_inputs.items():
        yield f"  {ids[array]}: {_type(array)} = input {name!r}"
    for op in graph.operators():
        arguments = list(map(operand, op.inputs))
        for name, value in op.options.items():
            if isinstance(value, Graph):
                arguments.append(f"{name}={labels[value]}")
            elif name not in op.spec.fields or value != op.spec.fields[name]:
                arguments.append(f"{name}={value}")
        results = ", ".join(f"{ids[array]}: {_type(array)}" for array in op.outputs)
        origin = f"  # {op.place}" if op.origins else ""
        yield f"  {results} = {op.spec.name}({', '.join(arguments)}){origin}"
    for name, array in graph.named_outputs.items():
        yield f"  output {name!r} = {operand(array)}"


def _type(array: Array) -> str:
    text = f"{array.dtype}{list(array.shape)}"
    if grid := array.quantization:
        return f"{text} scale {grid.scale:.6g} zero {grid.zero_point}"
    return f"{text} in {tuple(array.minmax)}" if array.minmax else text
