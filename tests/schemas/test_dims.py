import operator
from contextlib import suppress

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from schemas import dims

OPEN = {"h": dims.symbol("h"), "w": dims.symbol("w"), "n": dims.symbol("n", origin="data")}
FUNCTIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    dims.ceil_div,
    dims.minimum,
    dims.maximum,
]

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
expressions = st.recursive(
    st.sampled_from(list(OPEN)) | st.integers(-4, 8),
    lambda inner: st.tuples(st.sampled_from(FUNCTIONS), inner, inner),
    max_leaves=8,
)
bindings = st.fixed_dictionaries(
    {"h": st.integers(1, 20), "w": st.integers(1, 20), "n": st.integers(0, 5)}
)


def evaluate(expression, names):
    if not isinstance(expression, tuple):
        return names.get(expression, expression)
    function, *operands = expression
    try:
        return function(*(evaluate(operand, names) for operand in operands))
    except ZeroDivisionError:
        assert names is not OPEN
        reject()


@seeded
@given(expressions, bindings)
def test_an_expression_resolves_to_what_ints_give(expression, sizes):
    expected = evaluate(expression, sizes)
    by_symbol = {dims.as_atom(OPEN[name]): size for name, size in sizes.items()}
    assert dims.resolve(evaluate(expression, OPEN), by_symbol) == expected


@seeded
@given(expressions, bindings)
def test_lowest_is_a_lower_bound(expression, sizes):
    assert evaluate(expression, sizes) >= dims.lowest(evaluate(expression, OPEN))


@seeded
@given(expressions, expressions, bindings)
def test_a_decided_comparison_is_true_of_the_ints(left, right, sizes):
    for compare in (operator.lt, operator.le, operator.gt, operator.ge):
        expected = evaluate((compare, left, right), sizes)
        with suppress(dims.Undecidable):
            assert evaluate((compare, left, right), OPEN) == expected


def test_a_comparison_that_depends_on_the_size_is_undecidable():
    assert OPEN["h"] > 0
    with pytest.raises(dims.Undecidable):
        operator.gt(OPEN["n"], 0)


def test_two_paths_to_one_size_compare_equal():
    h, w = OPEN["h"], OPEN["w"]
    assert dims.ceil_div(dims.ceil_div(h, 2), 2) == dims.ceil_div(h, 4)
    assert (h * w * 6 + w * 2) // (w * 2) == 3 * h + 1
