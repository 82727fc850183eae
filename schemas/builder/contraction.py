"""Einstein summation as matrix products. A constant factor ends in FULLY_CONNECTED."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from schemas import dims, ops
from schemas.builder.arithmetic import matmul, reduce_axes
from schemas.builder.arrange import broadcast_to, reshape, squeeze, transpose
from schemas.builder.indexing import gather
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import FLOAT32, Array, constant
from schemas.ops.traits import agree

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    array: Array
    labels: list[str]  # an axis under the ellipsis has its negative position there

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Array:
        return transpose(self.array, map(self.labels.index, labels))

    def spread(self, labels: Sequence[str]) -> Array:
        """With a size of 1 for each label that it lacks."""
        shape = [self.sizes([each])[0] if each in self.labels else 1 for each in labels]
        return reshape(self.ordered([each for each in labels if each in self.labels]), shape)


def einsum(equation: str, *operands: Array) -> Array:
    """With numpy's rules. Operands are multiplied from left to right."""
    terms, wanted = _parse(equation, operands)
    result = _without_diagonals(terms[0])
    for i, term in enumerate(terms[1:], 2):
        needed = {*wanted, *(label for later in terms[i:] for label in later.labels)}
        result = _product(result, _without_diagonals(term), needed)
    return _summed(result, wanted).ordered(wanted)


def _parse(equation: str, operands: Sequence[Array]) -> tuple[list[_Term], list[str]]:
    def labels(text: str, rank: int | None, most_hidden: int = 0) -> list[str]:
        if match := _SUBSCRIPTS.fullmatch(text):
            head, dots, tail = match.groups()
            hidden = most_hidden if rank is None else rank - len(head + tail)
            if hidden == 0 or (hidden > 0 and dots):
                return [*head, *map(str, range(-hidden, 0)), *tail]
        raise InvalidOperands(f"{text!r} in {equation!r} does not fit the operands")

    left, arrow, right = equation.replace(" ", "").partition("->")
    agree(left.count(",") + 1, len(operands), "the numbers of subscripts and of operands")
    terms = [_Term(x, labels(t, x.rank)) for t, x in zip(left.split(","), operands, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    wanted = labels(right, None, sum(not k.isalpha() for k in counts) * ("..." in right))
    if len(counts.keys() & wanted) != len(wanted):
        raise InvalidOperands(f"the result of {equation!r} has a new or repeated label")
    return terms, wanted


def _without_diagonals(term: _Term) -> _Term:
    for label, count in Counter(term.labels).items():
        if count > 1:
            axes = [i for i, each in enumerate(term.labels) if each == label]
            others = [i for i, each in enumerate(term.labels) if each != label]
            x = transpose(term.array, others + axes)
            sizes = dims.fixed(x.shape[-count:])
            agree(min(sizes), max(sizes), f"the sizes of {label!r}")
            cells = np.ravel_multi_index([np.arange(sizes[0])] * count, sizes)
            flat = reshape(x, (*x.shape[:-count], dims.product(sizes)))
            rest = [term.labels[i] for i in others]
            term = _Term(gather(flat, constant(cells), -1), [*rest, label])
    return term


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    axes = [i for i, label in enumerate(term.labels) if label not in kept]
    return _Term(reduce_axes(ops.SUM, term.array, axes), [k for k in term.labels if k in kept])


def _without_broadcast(term: _Term, other: _Term) -> _Term:
    """An axis of size 1 that meets a longer one is no part of the product."""
    ones = [k for k in term.labels if k in other.labels and term.sizes([k]) == [1]]
    gone = [k for k in ones if other.sizes([k]) != [1]]
    array = squeeze(term.array, *map(term.labels.index, gone))
    return _Term(array, [k for k in term.labels if k not in gone])


def _matched(term: _Term, other: _Term) -> _Term:
    """An open size may turn out to be 1, where the other's is not."""
    shape = [other.sizes([k])[0] if k in other.labels else 1 for k in term.labels]
    return _Term(broadcast_to(term.array, shape), term.labels)


def _product(x: _Term, y: _Term, needed: set[str]) -> _Term:
    if x.array.data is not None and y.array.data is None:
        x, y = y, x
    x, y = _without_broadcast(x, y), _without_broadcast(y, x)
    x, y = _summed(x, {*needed, *y.labels}), _summed(y, {*needed, *x.labels})
    batch = [k for k in x.labels if k in y.labels and k in needed]
    inner = [k for k in x.labels if k not in needed]
    rows, columns = ([k for k in a.labels if k not in c.labels] for a, c in ((x, y), (y, x)))
    if not inner or x.array.dtype != FLOAT32:  # the matrix kernels take no plain integers
        every = x.labels + columns
        return _summed(_Term(ops.MUL(x.spread(every), y.spread(every)), every), needed)
    x, y = _matched(x, y), _matched(y, x)
    depth, batches = dims.product(x.sizes(inner)), x.sizes(batch)
    is_dense = y.array.data is not None and not batch
    lead = batches if len(batch) <= ops.BATCH_MATMUL.max_rank - 2 else [dims.product(batches)]
    heights = x.sizes(rows) if is_dense and rows else [dims.product(x.sizes(rows))]
    left = reshape(x.ordered(batch + rows + inner), (*lead, *heights, depth))
    width = dims.product(y.sizes(columns))
    right = reshape(
        y.ordered(batch + inner + columns), (*lead, dims.product(y.sizes(inner)), width)
    )
    shape = batches + x.sizes(rows) + y.sizes(columns)
    return _Term(reshape(matmul(left, right), shape), batch + rows + columns)
