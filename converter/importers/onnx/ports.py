"""What an ONNX model tells of the tensors at which an import starts and ends."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from converter.importers.common.boundary import Boundary, arrays_among, unsupported_type
from converter.importers.common.obstacles import Failed
from converter.importers.common.shapes import Sizes
from converter.importers.onnx.protos import TensorShapeProto, TypeProto
from converter.importers.onnx.scope import OnnxScope
from converter.importers.onnx.storage import OnnxFile, type_name
from schemas.diagnostics import Diagnostics
from schemas.graph import Array

PLACEHOLDERS = {"", "?", "*", "-1", "None"}  # what exporters write for a dimension with no name


class OnnxPorts:
    def __init__(self, storage: OnnxFile, boundary: Boundary) -> None:
        self.storage, self.boundary = storage, boundary
        graph = storage.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.declared = {value.name: value.type for value in [*graph.output, *graph.input]}
        self.own_inputs = [value.name for value in graph.input if value.name not in constants]
        own_outputs = [value.name for value in graph.output]
        computed = [name for node in graph.node for name in node.output if name]
        tensors = dict.fromkeys([*self.own_inputs, *computed, *sorted(constants), *own_outputs])
        self.input_names = list(boundary.inputs(self.own_inputs, tensors))
        self.output_names = list(boundary.outputs(own_outputs, tensors))
        boundary.require_pins_among([*self.input_names, *self.own_inputs])

    def inputs(self) -> dict[str, Array | Failed]:
        cuts = [name for name in self.input_names if name not in self.own_inputs]
        upstream = self._upstream(cuts) if cuts else {}
        return {name: self._input(name, upstream.get(name)) for name in self.input_names}

    def output(self, name: str, value: object) -> Array | Failed:
        return self.boundary.output(name, value, type_name(self._type(name).tensor_type.elem_type))

    def _upstream(self, cuts: Sequence[str]) -> dict[str, Array]:
        """What the part that is cut off would deliver, as far as that can be imported."""
        selection, log = self.boundary.selection, Diagnostics()
        inputs: dict[str, Array | Failed] = dict.fromkeys(self.own_inputs, Failed())
        for name in inputs:
            if name in selection.input_shapes or _sizes(self._type(name)) is not None:
                inputs[name] = self._input(name)
        values = OnnxScope.of_model(self.storage, inputs, selection, log).compute(cuts)
        if (failed := Failed(*log.errors)).fault:
            raise failed
        return arrays_among(dict(zip(cuts, values, strict=True)))

    def _input(self, name: str, upstream: Array | None = None) -> Array | Failed:
        declared = self._type(name)
        if declared.WhichOneof("value") not in ("tensor_type", None):
            return unsupported_type(f"input {name!r}", "only tensors are supported")
        element = type_name(declared.tensor_type.elem_type)
        if upstream:
            return self.boundary.input(name, element, upstream.shape, upstream.dtype)
        return self.boundary.input(name, element, _sizes(declared))

    def _type(self, name: str) -> TypeProto:
        return self.declared[name] if name in self.declared else self._inferred[name]

    @cached_property
    def _inferred(self) -> Mapping[str, TypeProto]:
        """Only cuts need ONNX's own inference, which copies the model."""
        from onnx import shape_inference

        try:
            graph = shape_inference.infer_shapes(self.storage.model.SerializeToString()).graph
        except shape_inference.InferenceError:
            graph = self.storage.model.graph
        return defaultdict(TypeProto, {value.name: value.type for value in graph.value_info})


def _sizes(declared: TypeProto) -> Sizes | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    return [_size(dim) for dim in declared.tensor_type.shape.dim]


def _size(dim: TensorShapeProto.Dimension) -> Hashable:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in PLACEHOLDERS else dim.dim_param
