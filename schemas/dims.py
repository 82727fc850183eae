"""Dimensions: an int, or a polynomial in sizes that are known only at run time."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from schemas.limits import DEEPEST_FORMULA, LONGEST_FORMULA

Filler = TypeVar("Filler")
Monomial: TypeAlias = "tuple[Atom, ...]"

UNBOUNDED = 2**31 - 1  # no size reaches it, so exporters use it to mean "to the end"
serials = itertools.count()


class Undecidable(Exception):
    """A comparison whose answer depends on the size of an open dimension."""


class Symbol:
    """An open dimension of an input, or a size that depends on data, which `origin` first has."""

    length, depth = 1, 0

    def __init__(self, name: str = "?", origin: Any = None) -> None:
        self.name, self.origin, self.serial = name, origin, next(serials)
        self.key: tuple[Any, ...] = (0, self.serial)
        self.lowest: float = 1 if origin is None else 0

    @property
    def label(self) -> str | int:
        """Shared by sizes that the source names alike. They are usually equal, but need not be."""
        return self.serial if self.name == "?" else self.name

    def __repr__(self) -> str:
        return self.name


class Derived:
    """A floor division, minimum or maximum that no polynomial can express."""

    def __init__(self, kind: str, operands: Iterable[Dim], lowest: float) -> None:
        self.kind, self.operands, self.lowest = kind, tuple(operands), lowest
        self.key: tuple[Any, ...] = (1, kind, *map(_key, self.operands))
        self._hash = hash((kind, self.operands))
        polys = [each for each in self.operands if isinstance(each, Poly)]
        self.length: int = 1 + sum(poly.length for poly in polys)
        self.depth: int = 1 + max((a.depth for p in polys for m in p.terms for a in m), default=0)
        _require_short(self.length, self.depth)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derived) and self.key == other.key

    def __repr__(self) -> str:
        texts = list(map(str, self.operands))
        if self.kind != "floordiv" and len(set(texts)) == 1 and not {*"+-?"} & {*texts[0]}:
            return texts[0]  # of sizes that the source names alike
        return f"{self.kind}({', '.join(texts)})"


Atom: TypeAlias = Symbol | Derived
DERIVATIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
}


class Poly:
    """A sum of products of atoms. `==` compares the form; `<` may raise Undecidable."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.length = sum(atom.length for monomial in terms for atom in monomial)
        _require_short(self.length)
        self.terms = dict(sorted(terms.items(), key=lambda term: [a.key for a in term[0]]))
        self._hash = hash(tuple(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        _require_short(len(self.terms) * len(_terms(other)))
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _sum((tuple(sorted(m + n, key=lambda a: a.key)), c * d) for (m, c), (n, d) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __lt__(self, other: Dim) -> bool:
        if lowest(other - self) > 0:
            return True
        if lowest(self - other) >= 0:
            return False
        raise Undecidable(f"whether {self} is below {other} is known only at run time")

    def __gt__(self, other: Dim) -> bool:
        return -self < -other

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __repr__(self) -> str:
        products = ([c] * (c != 1 or not m) + list(m) for m, c in reversed(self.terms.items()))
        return "+".join("*".join(map(str, p)) for p in products).replace("+-", "-")


Dim: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str = "?", origin: Any = None) -> Poly:
    return of_atom(Symbol(name, origin))


def of_atom(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def as_atom(dim: Dim) -> Atom | None:
    match list(_terms(dim).items()):
        case [((atom,), 1)]:
            return atom
    return None


def is_static(dims: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Poly) for dim in dims)


def fixed(dims: Iterable[Dim]) -> list[int]:
    sizes = list(dims)
    if not is_static(sizes):
        raise Undecidable(f"the sizes {sizes} must be fixed")
    return [size for size in sizes if not isinstance(size, Poly)]


def open_as(filler: Filler, dims: Iterable[Dim]) -> tuple[int | Filler, ...]:
    return tuple(dim if isinstance(dim, int) else filler for dim in dims)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def nominal_size(dims: Iterable[Dim]) -> int:
    """An element count for comparing costs, with a middling size for each open dimension."""
    return math.prod(dim if isinstance(dim, int) else 32 for dim in dims)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def truncated_div(a: Dim, b: Dim) -> Dim:
    """Rounds toward zero. Raises Undecidable if the sign of `b` is unknown."""
    if b < 0:
        a, b = -a, -b
    return maximum(a, 0) // b - maximum(-a, 0) // b


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def lowest(dim: Dim) -> float:
    """A lower bound, which is minus infinity where none is evident."""
    terms = _terms(dim).items()
    if any(m and (c < 0 or min(atom.lowest for atom in m) < 0) for m, c in terms):
        return -math.inf
    return sum(c * math.prod(atom.lowest for atom in m) for m, c in terms)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if that is a whole number for all sizes, as far as long division can tell."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim).items(), key=lambda term: (len(term[0]), [x.key for x in term[0]]))

    if b == 0:
        return None
    divisor, factor = leading(b)
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = leading(a)
        if coefficient % factor or any(divisor.count(x) > monomial.count(x) for x in divisor):
            return None
        rest = list(monomial)
        for atom in divisor:
            rest.remove(atom)
        step = _sum([(tuple(rest), coefficient // factor)])
        quotient, a = quotient + step, a - step * b
    return quotient


def symbols_in(dim: Dim) -> Iterator[Symbol]:
    for atom in itertools.chain.from_iterable(_terms(dim)):
        if isinstance(atom, Symbol):
            yield atom
        else:
            for operand in atom.operands:
                yield from symbols_in(operand)


def resolve(dim: Dim, sizes: Mapping[Symbol, int]) -> int:
    def value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return sizes[atom]
        return reduce(DERIVATIONS[atom.kind], (resolve(each, sizes) for each in atom.operands))

    return sum(c * math.prod(map(value, m)) for m, c in _terms(dim).items())


def fits_int32(dim: Dim) -> bool:
    """Whether its factors do. The file computes open sizes in that type."""
    return all(abs(factor) <= UNBOUNDED for factor in _terms(dim).values())


def _require_short(length: int, depth: int = 0) -> None:
    if length > LONGEST_FORMULA or depth > DEEPEST_FORMULA:
        raise Undecidable("the formula of an open size grows too long")


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Poly) else {(): operator.index(dim)}


def _key(dim: Dim) -> tuple[Any, ...]:
    return tuple((tuple(atom.key for atom in m), c) for m, c in _terms(dim).items())


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {m: c for m, c in total.items() if c}
    return Poly(total) if any(total) else total.get((), 0)


def _floordiv(a: Dim, b: Dim) -> Dim:
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, Poly) or b <= 0:
        floor = 0 if lowest(a) >= 0 and lowest(b) >= 0 else -math.inf
        return of_atom(Derived("floordiv", (a, b), floor))
    # One normal form, so that two paths to the same strided size compare equal.
    whole = _sum((m, c // b) for m, c in _terms(a).items())
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + ((rest - offset) // common + offset // common) // (b // common)
    inner = as_atom(rest - offset)
    if isinstance(inner, Derived) and inner.kind == "floordiv":
        numerator, divisor = inner.operands
        if isinstance(divisor, int) and divisor > 0:
            return whole + (numerator + offset * divisor) // (divisor * b)
    floor = lowest(rest) // b if lowest(rest) >= 0 else -math.inf
    return whole + of_atom(Derived("floordiv", (rest, b), floor))


def _is_at_most(a: Dim, b: Dim) -> bool:
    """As far as is evident. It is for min(n, 512) and n, as in the slice of a position table."""
    return any(
        lowest(large - small) >= 0
        for small in (a, *_operands(a, "min"))
        for large in (b, *_operands(b, "max"))
    )


def _operands(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = as_atom(dim)
    return atom.operands if isinstance(atom, Derived) and atom.kind == kind else ()


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    for small, large in ((a, b), (b, a)):
        beyond_any_size = isinstance(large, int) and large >= UNBOUNDED and isinstance(small, Poly)
        if beyond_any_size or _is_at_most(small, large):
            return small if kind == "min" else large
    operands = {each for dim in (a, b) for each in _operands(dim, kind) or [dim]}
    floor = (min if kind == "min" else max)(map(lowest, operands))
    return of_atom(Derived(kind, sorted(operands, key=_key), floor))


def size_of(dim: Dim, sizes: Mapping[Symbol, int]) -> int:
    """A size that is not given counts as 1."""
    return resolve(dim, {each: sizes.get(each, 1) for each in symbols_in(dim)})
