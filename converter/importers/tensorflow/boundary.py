"""The inputs and outputs of one signature, be they the model's own or cuts through it."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from converter.importers.common.obstacles import CUT
from converter.importers.common.shapes import in_float32, pinned
from converter.importers.tensorflow.bodies import Body, Node, Tensor, parse_tensor
from converter.importers.tensorflow.decoding import sizes_of, stored_type, type_name
from converter.importers.tensorflow.ends import PLACEHOLDERS, declared_shape, declared_type, sinks
from converter.importers.tensorflow.files import File
from converter.importers.tensorflow.protos import Message
from converter.importers.tensorflow.scope import Scope, invalid
from converter.importers.tensorflow.values import Failed, TensorList, Value, obstacles
from converter.options.groups import Selection
from schemas import builder as b
from schemas import dims
from schemas.diagnostics import Finding, InputError, UnsupportedNode, unknown_name
from schemas.graph import FLOAT32, Array, Graph, Origin, record_origin

Place = tuple[Scope, Tensor]


class Boundary:
    """`signature` is empty for a frozen graph."""

    def __init__(self, file: File, signature: Message, selection: Selection) -> None:
        self.file, self.selection = file, selection
        self.own_inputs, self.own_outputs = (
            dict(sorted(ports.items())) for ports in (signature.inputs, signature.outputs)
        )
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.output_names = list(selection.outputs or self.own_outputs) or self._found_outputs()
        self.scope = self._new_scope()
        self.outputs = {name: self._output_at(self.scope, name) for name in self.output_names}
        self.input_names = list(selection.inputs or self.own_inputs or self._placeholders())
        self.inputs = {name: self._input_at(self.scope, name) for name in self.input_names}
        if len(set(self.inputs.values())) < len(self.inputs):
            raise InputError(f"Two of the inputs {self.input_names} are the same tensor. Drop one.")

    def graph(self, name: str) -> Graph:
        """Raises Failed with all that is in the way."""
        inputs = {port: self._input(port, *place) for port, place in self.inputs.items()}
        for port, (scope, tensor) in self.inputs.items():
            _feed(scope, tensor, inputs[port])
        outputs = {port: self._output(port, *place) for port, place in self.outputs.items()}
        # An input that the outputs turn out not to need may be dropped, unless it was asked for.
        asked = inputs.values() if self.selection.inputs else ()
        if blocked := obstacles([*asked, *outputs.values()]):
            raise blocked
        graph = Graph(_arrays(inputs), _arrays(outputs), name)
        self._note_choices(graph)
        return graph

    def tensors(self, graph: Graph) -> dict[str, Array]:
        """By every name that the source has for them."""
        named: dict[str, Value] = {}
        for scope in reversed(list(self.scope.inlined())):
            for tensor, value in scope.values.items():
                if tensor.port >= 0:
                    named[f"{scope.prefix}{tensor.node}:{tensor.port}"] = value
                    named[f"{scope.prefix}{tensor}"] = value
        for port, (scope, tensor) in (self.inputs | self.outputs).items():
            named[port] = scope.values.get(tensor)
        present = set(graph.arrays())
        return {name: array for name, array in _arrays(named).items() if array in present}

    def _new_scope(self) -> Scope:
        names = [self._spelled(name, self.own_outputs) for name in self.output_names]
        if any(parse_tensor(name).node not in self.file.nodes for name in names):
            # It may be in a function that the model's own outputs call.
            names += [info.name for info in self.own_outputs.values()] or sinks(self.file)
        body, library = Body(self.file.nodes, list(map(parse_tensor, names))), self.file.library
        if library.protos:
            library.expansion.require_bounded(f for node in body.reached for f in node.functions())
        return Scope(self.file, body)

    def _found_outputs(self) -> list[str]:
        if names := sinks(self.file):
            return names
        raise InputError(f"No node of {self.file.path} looks like an output. Give `outputs`.")

    def _placeholders(self) -> list[str]:
        """Those that the outputs reach, in the order of the file."""
        reached = {node.name for node in self.scope.body.reached if node.op in PLACEHOLDERS}
        return [name for name in self.file.nodes if name in reached]

    def _spelled(self, name: str, ports: Mapping[str, Message]) -> str:
        if name in ports and not ports[name].name:
            message = "sparse and ragged tensors are not supported"
            remedy = "Export the model with dense tensors in its signature."
            raise Failed(Finding("unsupported-type", f"port {name!r}", message, remedy))
        return ports[name].name if name in ports else name

    def _input_at(self, top: Scope, name: str) -> Place:
        return self._locate(top, "inputs", name, self.own_inputs)

    def _output_at(self, top: Scope, name: str) -> Place:
        return self._locate(top, "outputs", name, self.own_outputs)

    def _locate(self, top: Scope, option: str, name: str, ports: Mapping[str, Message]) -> Place:
        tensor = parse_tensor(self._spelled(name, ports))
        for scope in top.inlined():
            local = tensor.node.removeprefix(scope.prefix)
            if tensor.node.startswith(scope.prefix) and local in scope.body.nodes:
                if tensor.port >= 0:
                    return scope, Tensor(local, tensor.port)
                break
        nodes = (scope.prefix + node for scope in top.inlined() for node in scope.body.nodes)
        raise unknown_name(option, name, "tensor", dict.fromkeys([*ports, *nodes]))

    @cached_property
    def _uncut(self) -> Scope:
        """The whole model, to tell what the part that is cut off would deliver."""
        top = self._new_scope()
        names = {parse_tensor(info.name).node: name for name, info in self.own_inputs.items()}
        for node in self.file.nodes.values():
            if node.op in PLACEHOLDERS:
                name, tensor = names.get(node.name, node.name), Tensor(node.name)
                _feed(top, tensor, self._input(name, top, tensor))
        return top

    def _input(self, name: str, scope: Scope, tensor: Tensor) -> Array | Failed:
        node = scope.body.nodes[tensor.node]
        code, sizes = self._described(name, node, tensor)
        try:
            if type_name(code) == "bfloat16":
                raise UnsupportedNode("bfloat16 inputs are not supported")
            dtype = stored_type(code) if code else None
        except UnsupportedNode as error:
            return Failed(Finding("unsupported-type", f"input {name!r}", str(error), CUT))
        if name not in self.own_inputs and not node.op.startswith("Placeholder"):
            uncut, _ = self._input_at(self._uncut, name)
            if isinstance(upstream := uncut.compute([tensor])[0], Array):
                sizes = upstream.shape
                dtype = (
                    dtype if dtype and dtype.kind == upstream.dtype.kind == "f" else upstream.dtype
                )
            elif node.op == "Reshape":  # audio front ends end in one
                target = uncut.compute([node.input(1)])[0]
                if isinstance(target, Array) and target.data is not None:
                    sizes = [size if size >= 0 else None for size in target.data.ravel().tolist()]
        if dtype is None:
            self.warnings.append(
                f"The model gives no type for {name!r}, so it is taken as float32."
            )
        if sizes is None and name not in self.selection.input_shapes:
            return invalid(f"input {name!r}", "its shape is unknown", "Give it in `input_shapes`.")
        self.file.types_seen.add(code)
        shape = pinned(name, sizes, self.selection.input_shapes)
        opened = (size if isinstance(size, int) else dims.symbol() for size in shape)
        return Array(dtype or FLOAT32, tuple(opened), name)

    def _described(
        self, name: str, node: Node, tensor: Tensor
    ) -> tuple[int, Sequence[Hashable] | None]:
        sizes = declared_shape(node, tensor.port, self.file.version)
        if not (info := self.own_inputs.get(name)):
            return declared_type(node, tensor.port), sizes
        listed = sizes_of(info.tensor_shape) if info.HasField("tensor_shape") else None
        return info.dtype or declared_type(node, tensor.port), sizes if listed is None else listed

    def _output(self, name: str, scope: Scope, tensor: Tensor) -> Value:
        """In the float type that the source gives it."""
        (value,), node = scope.compute([tensor]), scope.body.nodes[tensor.node]
        info = self.own_outputs.get(name)
        code = info.dtype if info else declared_type(node, tensor.port)
        if isinstance(value, TensorList) or type_name(code) == "bfloat16":
            message = "outputs that are lists of tensors, or bfloat16, are not supported"
            return Failed(Finding("unsupported-type", f"output {name!r}", message, CUT))
        is_float = isinstance(value, Array) and value.dtype == FLOAT32
        if isinstance(value, Array) and is_float and type_name(code) in ("half", "double"):
            self.file.types_seen.add(code)
            value = b.cast(value, stored_type(code))
            value.name = value.name or name
            record_origin([value], Origin(node.name, node.op))
        return value

    def _note_choices(self, graph: Graph) -> None:
        for option, named, taken in (
            ("inputs", self.selection.inputs or self.own_inputs, graph.input_names),
            ("outputs", self.selection.outputs or self.own_outputs, graph.output_names),
        ):
            if taken and not named:
                self.notes.append(
                    f"The model does not name its {option}, so these were taken: "
                    f"{', '.join(map(repr, taken))}. Choose others with `{option}`."
                )
        if dropped := [name for name in self.input_names if name not in graph.input_names]:
            names = ", ".join(map(repr, dropped))
            self.notes.append(
                f"The outputs do not need these inputs, so they are left out: {names}."
            )


def _feed(scope: Scope, tensor: Tensor, value: Array | Failed) -> None:
    scope.feed(tensor, in_float32(value) if isinstance(value, Array) else value)


def _arrays(values: Mapping[str, Value]) -> dict[str, Array]:
    return {name: value for name, value in values.items() if isinstance(value, Array)}
