"""What the nodes of a graph themselves tell about its inputs and outputs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from converter.importers.tensorflow.bodies import WRITES, Node, Tensor
from converter.importers.tensorflow.decoding import sizes_of
from converter.importers.tensorflow.files import File
from schemas import limits

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
# What nothing reads, and yet is no result.
LOOSE_ENDS = re.compile(
    r"NoOp|Assert|PrintV2|Placeholder.*|Save.*|MergeV2Checkpoints|.*Summary|(Ref)?Switch"
)
TYPE_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "Tparams", "T")
TYPE_LIST_ATTRIBUTES = ("Tout", "output_types", "_output_types", "component_types", "T")
LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21


def sinks(file: File) -> list[str]:
    """The tensors that depend on an input and that nothing reads, but for training and saving."""
    nodes = file.nodes
    readers: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        for tensor in node.inputs:
            readers[tensor.node].append(node.name)
    fed = [name for name, node in nodes.items() if node.op in PLACEHOLDERS]
    fed = fed or [name for name, node in nodes.items() if node.op == "PlaceholderWithDefault"]
    downstream = set(fed)
    for name in fed:
        fresh = [each for each in readers[name] if each not in downstream]
        downstream.update(fresh)
        fed += fresh
    read = {edge.node for node in nodes.values() for edge in node.edges}
    ends = [
        node
        for name, node in nodes.items()
        if name in downstream and name not in read and not _is_loose(node)
        if not WRITES.fullmatch(node.op)
    ]
    # A loop has an Exit for each of its counters.
    ends = [node for node in ends if not node.op.endswith("Exit")] or ends
    counts = {node.name: limits.parts(_output_count(node)) for node in ends}
    return [str(Tensor(name, port)) for name, count in counts.items() for port in range(count)]


def declared_type(node: Node, port: int) -> int:
    """0 if the node does not tell."""
    attributes = node.proto.attr
    lists = (attributes[key].list.type for key in TYPE_LIST_ATTRIBUTES if key in attributes)
    codes = [types[port] for types in lists if port < len(types)]
    codes += [attributes[key].type for key in TYPE_ATTRIBUTES if key in attributes]
    return next(filter(None, codes), 0)


def declared_shape(node: Node, port: int, version: int) -> Sequence[int | None] | None:
    attributes = node.proto.attr
    if node.op.startswith("Placeholder") and "shape" in attributes:
        sizes = sizes_of(attributes["shape"].shape)
        is_old = (
            node.op == "Placeholder" and 0 < version <= LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
        )
        if sizes or (sizes == () and not is_old):
            return sizes
    for key in ("_output_shapes", "output_shapes"):
        if key in attributes and port < len(shapes := attributes[key].list.shape):
            return sizes_of(shapes[port])
    return None


def _is_loose(node: Node) -> bool:
    """A condition also leaves a copy of its predicate for each side."""
    is_pivot = node.op == "Identity" and node.name.endswith(("/switch_t", "/switch_f", "/pred_id"))
    return bool(LOOSE_ENDS.fullmatch(node.op)) or is_pivot


def _output_count(node: Node) -> int:
    attributes = node.proto.attr
    if node.op == "TopKV2":
        return 2
    counts = [attributes[key].i for key in ("num_split", "num") if key in attributes]
    counts += [len(attributes[key].list.type) for key in TYPE_LIST_ATTRIBUTES if key in attributes]
    return max([1, *counts])
