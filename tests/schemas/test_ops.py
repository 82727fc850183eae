"""The op table against LiteRT's two sets of kernels."""

import numpy as np
import pytest

from schemas import ops
from schemas.interpreter import run_graph
from schemas.ops.spec import TABLE
from schemas.quantization import QuantizedType
from schemas.rules import check_quantization
from tests.graphs import RESOLVERS, run_litert
from tests.schemas.examples import EXAMPLES, Case, put_on

WRITTEN = [spec for spec in TABLE.values() if spec.versions and not spec.is_random]
# The int16 kernels interpolate in tables or work in fixed point, so they get a share of the range.
STEPS = {"int8": 2, "uint8": 2, "int16": 256}


def compare(spec, example, code, rank):
    model, values = Case(code, rank).build(spec, example)
    (graph,), (op,) = model.graphs(), model.operators()
    if spec is ops.QUANTIZE and code == "f32":
        put_on(op.output, QuantizedType.of("int8", 0.02, 3))
    expected = run_graph(graph, values)
    for kernels in RESOLVERS:
        results = run_litert(model, values, kernels)
        for array, result, wanted in zip(graph.outputs, results, expected, strict=True):
            assert result.dtype == array.dtype and result.shape == wanted.shape
            sizes = zip(array.shape, result.shape, strict=True)
            assert all(dim == size for dim, size in sizes if isinstance(dim, int))
            if array.quantization:
                assert abs(result.astype(int) - wanted).max() <= STEPS[array.dtype.name], kernels
            elif array.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, err_msg=kernels)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=kernels)
    return model


def test_every_row_has_an_example():
    drawn = [spec for spec in TABLE.values() if spec.is_random]  # tested by their distributions
    assert {*EXAMPLES, *drawn, ops.WHILE, ops.IF, ops.ENCODE, ops.DECODE} == set(TABLE.values())


@pytest.mark.parametrize("spec", WRITTEN, ids=str)
def test_kernels_agree_with_the_row_for_every_type(spec):
    for code in spec.types.split():
        for example in EXAMPLES[spec]:
            assert check_quantization(compare(spec, example, code, rank=4)) == []


@pytest.mark.parametrize("spec", WRITTEN, ids=str)
def test_kernels_agree_with_the_row_up_to_its_highest_rank(spec):
    for code in spec.types.split():
        for rank in range(min(5, spec.max_rank), spec.max_rank + 1):
            (op,) = compare(spec, EXAMPLES[spec][0], code, rank).operators()
            assert max(array.rank for array in op.inputs + op.outputs) == rank
