"""The types and shapes of the inputs and outputs, be they the model's own or cuts through it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from converter.importers.common.obstacles import CUT
from converter.importers.common.shapes import Sizes, in_float32, pinned
from converter.importers.onnx.protos import TensorProto, TensorShapeProto, TypeProto
from converter.importers.onnx.scope import Scope
from converter.importers.onnx.storage import FLOATS, OnnxFile, stored_type
from converter.importers.onnx.values import Value
from converter.options.groups import Selection
from schemas import builder as b
from schemas import dims
from schemas.diagnostics import Finding, UnsupportedNode, unknown_name
from schemas.graph import FLOAT32, Array

PLACEHOLDERS = {"", "?", "*", "-1", "None"}  # what exporters write for a dimension with no name


class Boundary:
    def __init__(self, storage: OnnxFile, selection: Selection) -> None:
        self.storage, self.shapes = storage, selection.input_shapes
        self.findings: list[Finding] = []
        self.warnings: list[str] = []
        self.symbols: dict[Hashable, dims.Poly] = {}
        graph = storage.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.declared = {value.name: value.type for value in [*graph.output, *graph.input]}
        self.own_inputs = [value.name for value in graph.input if value.name not in constants]
        self.input_names = list(selection.inputs or self.own_inputs)
        self.output_names = list(selection.outputs or (value.name for value in graph.output))
        computed = [name for node in graph.node for name in node.output if name]
        tensors = dict.fromkeys([*self.own_inputs, *computed, *sorted(constants)])
        for option, names, kind, known in (
            ("inputs", selection.inputs, "tensor", tensors),
            ("outputs", selection.outputs, "tensor", tensors),
            ("input_shapes", self.shapes, "input", [*self.input_names, *self.own_inputs]),
        ):
            for name in names or ():
                if name not in known:
                    raise unknown_name(option, name, kind, dict.fromkeys(known))

    def inputs(self) -> dict[str, Array | None]:
        """As the file takes them, with None for each that it cannot."""
        cuts = [name for name in self.input_names if name not in self.own_inputs]
        upstream = self._upstream(cuts) if cuts else {}
        return {
            name: self._input(name, upstream.get(name), self.findings) for name in self.input_names
        }

    def output(self, name: str, array: Value) -> Array:
        """In the float type that the source gives it."""
        if not isinstance(array, Array):
            message = "only tensors are supported"
            self.findings.append(Finding("unsupported-type", f"output {name!r}", message, CUT))
            return Array(FLOAT32, ())
        code = self._type(name).tensor_type.elem_type
        if array.packed_bits and array.dtype.kind in "iu":
            message = f"{array.packed_bits}-bit outputs are not supported"
            self.findings.append(Finding("unsupported-type", f"output {name!r}", message, CUT))
        if array.dtype != FLOAT32 or code not in FLOATS:
            return array
        if code == TensorProto.BFLOAT16:
            message = "bfloat16 outputs are not supported"
            self.findings.append(Finding("unsupported-type", f"output {name!r}", message, CUT))
            return array
        self.storage.types_seen.add(code)
        result = b.cast(array, stored_type(code))
        result.name = result.name or name
        return result

    def _upstream(self, cuts: Sequence[str]) -> dict[str, Array | None]:
        """What the part that is cut off would deliver, as far as that can be imported."""
        usable = {
            n for n in self.own_inputs if n in self.shapes or _sizes(self._type(n)) is not None
        }
        inputs = {n: self._input(n, None, []) if n in usable else None for n in self.own_inputs}
        scope = Scope.of_model(self.storage, widened(inputs), [])
        values = zip(cuts, scope.compute(cuts), strict=True)
        return {name: x for name, x in values if isinstance(x, Array)}

    def _input(self, name: str, upstream: Array | None, findings: list[Finding]) -> Array | None:
        declared = self._type(name)
        code = declared.tensor_type.elem_type
        try:
            if declared.WhichOneof("value") not in ("tensor_type", None):
                raise UnsupportedNode("only tensors are supported")
            if code == TensorProto.BFLOAT16:
                raise UnsupportedNode("bfloat16 inputs are not supported")
            dtype = stored_type(code) if code else upstream.dtype if upstream else FLOAT32
        except UnsupportedNode as error:
            findings.append(Finding("unsupported-type", f"input {name!r}", str(error), CUT))
            return None
        if not code and not upstream:
            self.warnings.append(
                f"The model gives no type for {name!r}, so it is taken as float32."
            )
        self.storage.types_seen.add(code)
        sizes = pinned(name, upstream.shape if upstream else _sizes(declared), self.shapes)
        return Array(dtype, tuple(map(self._dim, sizes)), name)

    def _dim(self, size: Hashable) -> dims.Dim:
        if isinstance(size, int):
            return size
        if size is None:
            return dims.symbol()
        if isinstance(size, dims.Poly) and size in self.symbols.values():
            return size
        return self.symbols.setdefault(size, dims.symbol(str(size)))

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


def widened(inputs: Mapping[str, Array | None]) -> dict[str, Array | None]:
    """The inputs as the nodes read them."""
    return {name: x and in_float32(x) for name, x in inputs.items()}


def _sizes(declared: TypeProto) -> Sizes | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    return [_size(dim) for dim in declared.tensor_type.shape.dim]


def _size(dim: TensorShapeProto.Dimension) -> Hashable:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in PLACEHOLDERS else dim.dim_param
