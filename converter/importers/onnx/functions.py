"""The bodies by which ONNX's schemas define one op in terms of others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from converter.importers.onnx.protos import FunctionProto, NodeProto, OperatorSetIdProto, TypeProto
from converter.importers.onnx.values import Value, arrays_in
from schemas import dims
from schemas.diagnostics import UnsupportedNode
from schemas.graph import Array

Callee = tuple[str, str, str]  # domain, name and overload


def callees(nodes: Iterable[NodeProto]) -> Iterator[Callee]:
    """What each node runs, also in subgraphs."""
    pending = list(nodes)
    for node in pending:
        yield node.domain, node.op_type, node.overload
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def domain_of(owner: NodeProto | OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def defining_schema(node: NodeProto, opset: int) -> Any:
    """The op's schema, if that has a body."""
    from onnx import defs

    try:
        schema: Any = defs.get_schema(node.op_type, opset, domain_of(node))
    except defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def schema_body(
    schema: Any, node: NodeProto, inputs: Sequence[Value | None], opset: int
) -> FunctionProto:
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            raise UnsupportedNode(f"the attribute {attribute.name!r} is not supported")
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        body = schema.get_function_with_opset_version(version)
    else:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(array).SerializeToString() for array in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    function = FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedNode("ONNX defines no body for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    """All of one schema's bodies mean the same, so one written for a later opset serves too."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(array: Value | None) -> TypeProto:
    from onnx import helper

    if not isinstance(array, Array):
        if not (item := next(arrays_in([array]), None)):
            return TypeProto()
        element = _type_of(item)
        element.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(element)
    shape = dims.open_as(None, array.shape)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_type_proto(code, shape)
