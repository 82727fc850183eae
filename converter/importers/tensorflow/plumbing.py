"""Ops that compute nothing: constants, variables, identities and calls."""

from collections.abc import Sequence

from converter.importers.common.obstacles import invalid, obstacles
from converter.importers.tensorflow.bodies import CONTROL, Node, Tensor
from converter.importers.tensorflow.decoding import computed_type
from converter.importers.tensorflow.scope import Results, Scope, Steps, handles
from converter.importers.tensorflow.variables import CALLS
from schemas.graph import constant

# A variable's handle stands for its value, which cannot change, as every write is refused.
IDENTITIES = """Identity RefIdentity ReadVariableOp PlaceholderWithDefault StopGradient Snapshot
    PreventGradient GuaranteeConst DeepCopy CheckNumerics CheckNumericsV2 EnsureShape Print
    DebugIdentity DebugIdentityV2 DebugGradientIdentity""".split()  # noqa: SIM905


@handles("Const", "HostConst", "VarHandleOp", "VariableV2", "Variable")
def stored(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    yield from ()
    code = node.proto.attr["dtype"].type
    dtype = computed_type(code)
    scope.file.types_seen.add(code)
    data = node.value if node.op.endswith("Const") else scope.file.variables.read(node)
    return {Tensor(node.name): constant(data, dtype)}


@handles("Placeholder", "PlaceholderV2")
def unfed(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    yield from ()
    message = f"the outputs also depend on {node.name!r}"
    raise invalid("inputs", message, "Add it, or cut after it.")


@handles(*IDENTITIES)
def identity(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    return {Tensor(node.name): (yield scope, node.input(0))}


@handles("IdentityN")
def identities(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    if tensor.port == CONTROL:
        return {tensor: obstacles((yield from scope.need(x.control for x in node.inputs)))}
    return {tensor: (yield scope, node.input(tensor.port))}


@handles(*CALLS)
def call(scope: Scope, node: Node, tensor: Tensor) -> Steps[Results]:
    function = node.attribute("f") if node.op in CALLS else node.op
    return (yield from inline(scope, node, tensor, function, node.inputs))


def inline(
    scope: Scope, node: Node, tensor: Tensor, function: str, operands: Sequence[Tensor]
) -> Steps[Results]:
    inner = scope.call(node, function, operands)
    results = inner.body.results
    effects = yield from inner.need(inner.body.effects)
    if tensor.port == CONTROL:
        effects += yield from inner.need(each.control for each in results)
        effects += yield from scope.need(each.control for each in operands)
        return {tensor: obstacles(effects)}
    if tensor.port >= len(results):
        return {}
    value = yield inner, results[tensor.port]
    return {tensor: obstacles([*effects, value]) or value}
