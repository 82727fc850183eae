"""What must hold after any pass: the same results, true shapes and true use lists."""

from collections import defaultdict

import numpy as np

from graph_transforms.context import Context
from graph_transforms.passes import LEGALIZE, run_passes
from schemas import dims
from schemas.check import check_graph, check_graphs
from tests.graphs import OPEN_SIZE, model_of, op_names, placeholder, random_inputs, run_litert

ROUNDER = 1.5 * 2**23  # adding it leaves no bits for a fraction


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def build(function, shapes):
    """A model with an input for each shape or factory, and the function's results as outputs."""
    inputs = [placeholder(*shape) if isinstance(shape, tuple) else shape() for shape in shapes]
    outputs = function(*inputs)
    return model_of(inputs, outputs if isinstance(outputs, list) else [outputs])


def evaluate(graph, values):
    """The outputs by numpy. Every array on the way must have the shape that it declares."""
    found = dict(zip(graph.inputs, values, strict=True))
    resolve = np.vectorize(lambda dim: dims.resolve(dim, defaultdict(lambda: OPEN_SIZE)), "i")

    def read(array):
        if array.value is None:
            return found[array]
        return array.data if array.sizes is None else resolve(array.sizes)

    for op in graph.operators():
        results = op.spec.run([read(array) for array in op.inputs], op.options)
        for array, result in zip(op.outputs, results, strict=True):
            assert result.shape == tuple(resolve(np.array(array.shape, object))), op
            found[array] = result.astype(array.dtype)
    return [read(array) for array in graph.outputs]


def legalize(model):
    """Returns the warnings."""
    context = Context(after_pass=check_graphs)
    run_passes(LEGALIZE, model, context)
    return list(context.log.warnings)


def run_legalized(model, values, kernels="xnnpack"):
    model = model.copy()
    legalize(model)
    return run_litert(model, values, kernels)


def assert_close(got, expected):
    for have, want in zip(got, expected, strict=True):
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        np.testing.assert_allclose(have, want, 1e-4, 1e-5 * scale, strict=True)


def rewritten(transform, model, values=None):
    """Apply the pass, compare the files before and after in LiteRT, and name the ops left."""
    values = values or [3 * value for value in random_inputs(model)]
    expected = run_legalized(model, values)
    graph = next(model.graphs())
    transform(graph)
    check_graph(graph)
    evaluate(graph, values)
    for kernels in ("xnnpack", "builtin"):
        assert_close(run_legalized(model, values, kernels), expected)
    return " ".join(op_names(model))


def assert_rewrites(transform, function, shapes, expected):
    """`expected` names the ops that are left, or is None if they must stay as they are."""
    model = build(function, shapes)
    before = " ".join(op_names(model))
    assert before != expected
    assert rewritten(transform, model) == (before if expected is None else expected)
