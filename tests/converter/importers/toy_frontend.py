"""A source format in JSON: {"inputs": {name: sizes}, "nodes": {name: [op, *inputs]}, "outputs"}."""

import json

from converter.importers.common.boundary import Boundary, arrays_among
from converter.importers.common.lowering import Lowerings
from converter.importers.common.obstacles import Failed, at_node, invalid, obstacles
from converter.importers.frontend import Frontend, Imported
from schemas import ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import Model, Origin

LOWERINGS = Lowerings()
LOWERINGS.register("double")(lambda x: ops.MUL(x, 2))
LOWERINGS.register("plus")(lambda x, y: ops.ADD(x, y))


def import_toy(path, selection, log):
    toy, boundary = json.loads(path.read_text()), Boundary(selection, log)
    sizes = dict.fromkeys(toy["nodes"]) | toy["inputs"]
    starts = boundary.inputs(toy["inputs"], sizes)
    boundary.require_pins_among(starts)
    inputs = {name: boundary.input(name, "float32", shape) for name, shape in starts.items()}
    values = {name: invalid("inputs", f"{name!r} is needed") for name in toy["inputs"]} | inputs
    for name, (op_type, *names) in toy["nodes"].items():
        if name not in values:
            values[name] = lowered(Origin(name, op_type), [values[each] for each in names])
    ends = boundary.outputs(toy["outputs"], values)
    outputs = {name: boundary.output(name, value) for name, value in ends.items()}
    model = Model({"serving_default": boundary.graph("toy", inputs, outputs)})
    return Imported(model, {"serving_default": arrays_among(values)}, path.stat().st_size)


def lowered(origin, operands):
    try:
        with at_node(origin):
            if not (lowering := LOWERINGS.find(origin.op_type)):
                raise UnsupportedNode("this op is not supported")
            return obstacles(operands) or lowering(operands, {})[0]
    except Failed as failed:
        return obstacles([*operands, failed])


TOY = Frontend("toy", import_toy, suffixes=(".toy",))
