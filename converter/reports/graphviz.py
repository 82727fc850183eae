"""A model in Graphviz's DOT language: boxes are operators, and ellipses are arrays."""

from collections.abc import Iterator

from converter.reports.text import printable
from schemas import dims
from schemas.graph import Array, Graph, Model

# In a label, a backslash starts an escape such as \N, and an ampersand an entity.
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(model: Model) -> str:
    """Nodes are numbered, so names from the model appear only in labels."""
    lines = ["digraph model {", '  node [fontname="Helvetica", style=filled, fillcolor=white];']
    for number, graph in enumerate(model.graphs()):
        lines += [f"  subgraph cluster_{number} {{", f"    label={_label(graph.name)};"]
        lines += [f"    {statement};" for statement in _statements(graph, f"g{number}")]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _statements(graph: Graph, prefix: str) -> Iterator[str]:
    ids = {array: f"{prefix}_a{number}" for number, array in enumerate(graph.arrays())}
    names = graph.input_names + graph.output_names
    ports = dict(zip(graph.inputs + graph.outputs, names, strict=True))
    for array, node in ids.items():
        colour = "gold" if array in ports else "white" if array.value is None else "gray90"
        label = _label(ports.get(array, array.name), *_array_facts(array))
        yield f"{node} [label={label}, fillcolor={colour}]"
    for number, op in enumerate(graph.operators()):
        node = f"{prefix}_op{number}"
        calls = (f"calls {body.name}" for body in op.subgraphs)
        label = _label(op.spec.name, op.activation or "", *calls)
        yield f"{node} [label={label}, shape=box, fillcolor=lightblue]"
        yield from (f"{ids[array]} -> {node}" for array in op.inputs)
        yield from (f"{node} -> {ids[array]}" for array in op.outputs)


def _array_facts(array: Array) -> Iterator[str]:
    sizes = map(str, dims.open_as("?", array.shape))
    yield f"{array.dtype} [{', '.join(sizes)}]"
    if (grid := array.quantization) and len(grid.scales) > 1:
        yield f"{len(grid.scales)} scales on axis {grid.axis}"
    elif grid:
        yield f"scale {grid.scale:.6g}, zero point {grid.zero_point}"


def _label(*lines: str) -> str:
    return '"' + "\\n".join(printable(line).translate(ESCAPES) for line in lines if line) + '"'
