"""Turns the open sizes that operands mention into ops that compute them at run time."""

from functools import reduce
from itertools import groupby

import numpy as np

from schemas import builder as b
from schemas import dims, ops
from schemas.dims import Dim, Poly
from schemas.graph import INT32, INT64, Array, DType, Graph, Values, constant

DERIVATIONS = {"floordiv": ops.FLOOR_DIV, "min": ops.MINIMUM, "max": ops.MAXIMUM}


def compute_sizes(graph: Graph) -> None:
    sizes = _Sizes()
    sizes.learn(graph.inputs)
    operands = {}
    for op in graph.operators():
        arrays = op.inputs
        if op.spec is ops.RESHAPE and arrays[1].sizes is not None:
            arrays = [arrays[0], _with_wildcard(arrays[1].sizes)]
        operands[op] = [sizes.computed(array) for array in arrays]
        sizes.learn(op.outputs)
    graph.set_inputs(operands)
    graph.set_outputs([sizes.computed(array) for array in graph.outputs], anchors=[])


def _with_wildcard(shape: Values) -> Array:
    """RESHAPE works out a single open size by itself."""
    is_open = np.array([isinstance(dim, Poly) for dim in shape])
    may_be_empty = any(dims.lowest(dim) < 1 for dim in shape[~is_open])
    can_infer = is_open.sum() <= 1 and not may_be_empty
    return constant(np.where(is_open, -1, shape) if can_infer else shape, INT32)


class _Sizes:
    """Reads each size from the first array that has it, or derives it from sizes that one has."""

    def __init__(self) -> None:
        self.holders: dict[Dim, tuple[Array, int]] = {}
        self.shapes: dict[Array, Array] = {}
        self.made: dict[tuple[Dim, ...], Array] = {}

    def learn(self, arrays: list[Array]) -> None:
        for array in arrays:
            for axis, dim in enumerate(array.shape):
                self.holders.setdefault(dim, (array, axis))

    def computed(self, array: Array) -> Array:
        if array.sizes is None:
            return array
        entries = tuple(array.sizes.flat)
        if array.dtype == INT64 and any(map(self._may_pass_int32, entries)):
            return b.reshape(b.concat([self._sum(dim, INT64) for dim in entries], 0), array.shape)
        return b.cast(b.reshape(self.vector(*entries), array.shape), array.dtype)

    def _may_pass_int32(self, dim: Dim) -> bool:
        """A product that is the size of no array."""
        terms = dim.terms.items() if isinstance(dim, Poly) and dim not in self.holders else ()
        return any(len(atoms) > 1 or (atoms and abs(factor) > 1) for atoms, factor in terms)

    def vector(self, *entries: Dim) -> Array:
        if entries not in self.made:
            self.made[entries] = self._new_vector(entries)
        return self.made[entries]

    def _new_vector(self, entries: tuple[Dim, ...]) -> Array:
        first = entries[0]
        if dims.is_static(entries):
            return constant(entries, INT32)
        if isinstance(first, Poly) and first in self.holders:
            holder, axis = self.holders[first]
            if holder.shape[axis : axis + len(entries)] == entries:
                shape = self.shapes.setdefault(holder, ops.SHAPE(holder))
                return b.narrow(shape, 0, axis, len(entries))
        if isinstance(first, Poly) and len(entries) == 1:
            return self._derived(first)
        # Each open size is a part of its own, and each run of fixed ones is one constant.
        runs = groupby(enumerate(entries), lambda e: e[0] if isinstance(e[1], Poly) else None)
        return b.concat([self.vector(*(dim for _, dim in run)) for _, run in runs], 0)

    def _derived(self, dim: Poly) -> Array:
        atom = dims.as_atom(dim)
        if isinstance(atom, dims.Derived):
            return reduce(DERIVATIONS[atom.kind], map(self.vector, atom.operands))
        if atom is not None:
            raise AssertionError(f"no array has the size {atom}")
        return self._sum(dim, INT32)

    def _sum(self, dim: Dim, dtype: DType) -> Array:
        if not isinstance(dim, Poly) or dim in self.holders:
            return b.cast(self.vector(dim), dtype)
        terms = []
        for monomial, factor in dim.terms.items():
            factors: list[Dim] = list(map(dims.of_atom, monomial))
            if factor != 1 or not monomial:
                factors.append(factor)
            terms.append(reduce(ops.MUL, (b.cast(self.vector(each), dtype) for each in factors)))
        return reduce(ops.ADD, terms)
