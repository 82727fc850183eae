"""The composites that follow numpy's rules, in LiteRT against numpy."""

import numpy as np
import pytest

from schemas import builder as b
from schemas import dims
from schemas.diagnostics import InvalidOperands
from schemas.graph import constant
from tests.graph_transforms.checks import assert_close, noise, run_legalized
from tests.graphs import model_of, placeholder

SIZES = dict(zip("abcde", (2, 3, 3, 4, 1), strict=True))


@pytest.mark.parametrize("seed", range(60))
def test_einsum(seed):
    rng = np.random.default_rng(seed)
    terms = ["".join(rng.choice(list(SIZES), rng.integers(1, 4))) for _ in range(1 + seed % 3)]
    batches = [[(), (2,), (1,)][rng.integers(3)] for _ in terms]
    values = [noise(*n, *map(SIZES.get, term)) for n, term in zip(batches, terms, strict=True)]
    kept = "".join(rng.permutation(sorted(set("".join(terms))))[: rng.integers(4)])
    equation = ",".join(f"...{term}" for term in terms) + f"->{kept}..." * (seed % 4 > 0)
    x = placeholder(*values[0].shape)
    result = b.einsum(equation, x, *map(constant, values[1:]))
    got = run_legalized(model_of([x], [result]), values[:1])
    assert_close(got, [np.asarray(np.einsum(equation, *values))])


@pytest.mark.parametrize("equation", ["ab->c", "ab->aa", "abc->a", "a,b->a", "a1->a"])
def test_a_faulty_equation_is_refused(equation):
    with pytest.raises(InvalidOperands):
        b.einsum(equation, placeholder(2, 2))


@pytest.mark.parametrize("seed", range(60))
def test_subscripts(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(["new", "...", *rng.choice(["index", "slice", "slice"], 3)])[:4]
    begin, end = rng.integers(-4, 4, 4).tolist(), rng.integers(-6, 7, 4).tolist()
    steps = rng.choice([1, 1, 2, -1, -2], 4).tolist()
    masks = rng.integers(16, size=2).tolist()
    subscript = []
    for i, kind in enumerate(kinds):
        ends = (
            None if mask >> i & 1 else v[i] for mask, v in zip(masks, (begin, end), strict=True)
        )
        items = {"new": None, "...": ..., "index": begin[i], "slice": slice(*ends, steps[i])}
        subscript.append(items[kind])
    masks += [int((kinds == kind) @ 2 ** np.arange(4)) for kind in ("...", "new", "index")]
    x = placeholder(*(dims.symbol() if rng.random() < 0.3 else 4 for _ in range(4)))
    starts, values = placeholder(4, dtype="int32"), noise(4, 4, 4, 4)
    result = b.strided_slice(x, starts if seed % 2 else begin, end, steps, *masks)
    expected = values[tuple(subscript)]
    if not expected.size:  # LiteRT's Python interface cannot return what turns out to be empty
        result, expected = b.shape_of(result), np.array(expected.shape)
    got = run_legalized(model_of([x, starts], [result]), [values, np.int32(begin)])
    assert_close(got, [expected])
