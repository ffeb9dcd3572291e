"""Expanding the text of an equation into terms. The text is parsed, and never executed."""

import ast
import cmath
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

AXES = "xyz"
MAX_DEGREE, MAX_TERMS, MAX_ORDER = 8, 1000, 32
# A model file may hold any text, so the work of expanding it is bounded, in factors handled.
MAX_WORK = 200_000
# A multiplier is a product of symbols. A letter of `AXES` stands for that derivative.
Multiplier = tuple[str, ...]
OPERATORS = {"dx": "x", "dy": "y", "dz": "z", "lap": "-k ** 2", "inv_lap": "-1 / k ** 2"}
FUNCTIONS = {f.__name__: f for f in (torch.abs, torch.sign, torch.sqrt, torch.exp, torch.tanh)}
ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class Factor(NamedTuple):
    """A multiplier applied to a channel or to a product, and then perhaps conjugated."""

    source: "int | tuple[Factor, ...]"
    multiplier: Multiplier = ()
    conjugate: bool = False


class Term(NamedTuple):
    """A number, times powers of the run-time scalars, times a product of factors."""

    number: complex
    powers: tuple[float, ...]
    factors: tuple[Factor, ...] = ()

    @property
    def parts(self) -> tuple[Multiplier, tuple[Factor, ...]]:
        """The multiplier that acts on the whole product, and that product's factors."""
        if len(self.factors) == 1 and isinstance(inner := self.factors[0].source, tuple):
            return self.factors[0].multiplier, inner
        return (), self.factors


def degree(factors: Sequence[Factor]) -> int:
    """Return how many fields a product multiplies."""
    return sum(1 if isinstance(f.source, int) else degree(f.source) for f in factors)


def _size(factors: Sequence[Factor]) -> int:
    """Return how many factors a product holds, at all depths."""
    return sum(1 if isinstance(f.source, int) else 1 + _size(f.source) for f in factors)


class Expander:
    """Turns expressions in these fields, run-time scalars and named definitions into lists of terms."""

    def __init__(self, fields: Sequence[str], scalars: Sequence[str], named: Mapping[str, Any]) -> None:
        self.named, self.one, self.work = named, Term(1, (0.0,) * len(scalars)), 0
        self.known = {name: [self.one._replace(factors=(Factor(i),))] for i, name in enumerate(fields)}
        self.known |= {name: [Term(1, tuple(float(name == s) for s in scalars))] for name in scalars}

    def expand(self, text: str) -> list[Term]:
        """Return the terms of an expression."""
        try:
            return self._terms(ast.parse(" ".join(text.split()), mode="eval").body)
        except SyntaxError as error:
            raise ValueError(f"cannot read {text[:80]!r}: {error.msg}; write it as in Python") from None
        except (RecursionError, MemoryError):
            raise ValueError(
                f"{text[:80]!r} nests too deeply, or is defined by itself; simplify it"
            ) from None
        except ArithmeticError as error:
            raise ValueError(f"cannot evaluate the numbers in {text[:80]!r}: {error}") from None

    def _terms(self, node: ast.expr) -> list[Term]:
        terms = self._expanded(node)
        self.work += sum(1 + _size(term.factors) for term in terms)
        if self.work > MAX_WORK:
            raise ValueError("the equation takes too long to expand; give it as a function")
        if not all(cmath.isfinite(term.number) and all(map(cmath.isfinite, term.powers)) for term in terms):
            raise OverflowError("one is infinite")
        return terms

    def _expanded(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.Constant(int() | float() | complex() as number):
                return [self.one._replace(number=complex(number))]
            case ast.Name(name):
                return self._name(name)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, inner):
                return [t._replace(number=ARITHMETIC[type(sign)](t.number)) for t in self._terms(inner)]
            case ast.BinOp(left, ast.Add(), right):
                return _collect(self._terms(left) + self._terms(right))
            case ast.BinOp(left, ast.Sub(), right):
                return _collect(self._terms(left) + self._terms(ast.UnaryOp(ast.USub(), right)))
            case ast.BinOp(left, ast.Mult(), right):
                return _multiply(self._terms(left), self._terms(right))
            case ast.BinOp(left, ast.Div(), right):
                return _multiply(self._terms(left), self._power(self._terms(right), -1, node))
            case ast.BinOp(ast.Call(ast.Name("abs"), [inner], []), ast.Pow(), right):
                square = _multiply(terms := self._terms(inner), _conjugate(terms))
                return self._power(square, self._exponent(right) / 2, node)
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self._terms(left), self._exponent(right), node)
            case ast.Call(ast.Name("conj"), [inner], []):
                return _conjugate(self._terms(inner))
            case ast.Call(ast.Name(name), [inner], []) if name in OPERATORS:
                return _apply((OPERATORS[name],), self._terms(inner))
            case ast.Call(ast.Name("fourier"), [symbol, inner], []):
                waves = [torch.ones((), dtype=torch.float64)] * len(AXES)
                evaluate_symbol(symbol, waves, self.named)  # A wrong symbol should fail now.
                return _apply((f"+({ast.unparse(symbol)})",), self._terms(inner))
        raise ValueError(
            f"an Equation cannot hold {ast.unparse(node)!r}; it takes + - * / **, {', '.join(OPERATORS)}, conj, "
            "abs(u)**2 and fourier(symbol, u). Give any other right-hand side as a function"
        )

    def _name(self, name: str) -> list[Term]:
        stem, _, letters = name.rpartition("_")
        if name in self.known:
            return self.known[name]
        if isinstance(value := self.named.get(name), str):
            return self.known.setdefault(name, self.expand(value))
        if value is not None:
            return [self.one._replace(number=complex(value))]
        if stem and letters and set(letters) <= set(AXES):
            return _apply(tuple(letters), self._name(stem))
        raise ValueError(
            f"the equation uses {name!r}, which is not one of {', '.join({**self.known, **self.named})}; give a "
            f"constant as {name}=..., or list it in parameters=. Coefficients cannot vary in space"
        )

    def _exponent(self, node: ast.expr) -> float:
        match self._terms(node):
            case [Term(number, powers, ())] if not number.imag and not any(powers):
                return number.real
        raise ValueError(f"an exponent must be a real constant, got {ast.unparse(node)!r}")

    def _power(self, terms: list[Term], exponent: float, node: ast.expr) -> list[Term]:
        if len(terms) == 1 and not terms[0].factors:
            return [Term(terms[0].number ** exponent, tuple(exponent * p for p in terms[0].powers))]
        if exponent not in range(MAX_DEGREE + 1):
            raise ValueError(
                f"{ast.unparse(node)!r} is not a polynomial of degree {MAX_DEGREE} or less; "
                "give such a right-hand side as a function"
            )
        product = [self.one]
        for _ in range(int(exponent)):
            product = _multiply(product, terms)
        return product


def _collect(terms: Sequence[Term]) -> list[Term]:
    if len(terms) > MAX_TERMS or any(degree(term.factors) > MAX_DEGREE for term in terms):
        raise ValueError(
            f"the equation has more than {MAX_TERMS} terms, or a degree above {MAX_DEGREE}; give it as a function"
        )
    if any(_size(term.factors) > MAX_ORDER for term in terms):
        raise ValueError(f"a term of the equation has more than {MAX_ORDER} factors; give it as a function")
    sums: dict[tuple[Any, Any], complex] = {}
    for number, powers, factors in terms:
        sums[powers, factors] = sums.get((powers, factors), 0) + number
    return [Term(number, *key) for key, number in sums.items()]


def _multiply(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    return _collect(
        [
            Term(
                a.number * b.number,
                tuple(map(operator.add, a.powers, b.powers)),
                tuple(sorted(a.factors + b.factors, key=repr)),
            )
            for a in left
            for b in right[: MAX_TERMS // len(left) + 1]  # Enough to be refused, where there are more.
        ]
    )


def _apply(multiplier: Multiplier, terms: Sequence[Term]) -> list[Term]:
    def applied(factors: tuple[Factor, ...]) -> Factor:
        if len(factors) != 1 or factors[0].conjugate:
            return Factor(factors, multiplier)
        return factors[0]._replace(multiplier=tuple(sorted(factors[0].multiplier + multiplier)))

    if len(multiplier) + max((len(f.multiplier) for t in terms for f in t.factors), default=0) > MAX_ORDER:
        raise ValueError(f"the equation has a derivative of order above {MAX_ORDER}; give it as a function")
    return [term._replace(factors=(applied(term.factors),)) for term in terms]


def _conjugate(terms: Sequence[Term]) -> list[Term]:
    def flipped(factor: Factor) -> Factor:
        if isinstance(factor.source, tuple):  # `Term.parts` must never meet a conjugated product.
            return Factor((factor._replace(conjugate=not factor.conjugate),))
        return factor._replace(conjugate=not factor.conjugate)

    return [Term(t.number.conjugate(), t.powers, tuple(map(flipped, t.factors))) for t in terms]


def evaluate_symbol(node: ast.expr, waves: Sequence[Tensor], named: Mapping[str, Any]) -> Tensor:
    """Return a Fourier symbol at wavenumbers `kx, ky, ...`, whose modulus is `k`."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() | complex() as number):
                return number * waves[0].new_ones(())
            case ast.Name("k"):
                return torch.stack(torch.broadcast_tensors(*waves)).norm(dim=0)
            case ast.Name("kx" | "ky" | "kz" as name) if AXES.index(name[1]) < len(waves):
                return waves[AXES.index(name[1])]
            case ast.Name(name) if isinstance(named.get(name), float):
                return value(ast.Constant(named[name]))
            case ast.UnaryOp(sign, inner) if type(sign) in ARITHMETIC:
                return ARITHMETIC[type(sign)](value(inner))
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return ARITHMETIC[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [inner], []) if name in FUNCTIONS:
                return FUNCTIONS[name](value(inner))
        raise ValueError(
            f"a Fourier symbol cannot hold {ast.unparse(node)!r}; it takes k, "
            f"{', '.join('k' + axis for axis in AXES[: len(waves)])}, constants, arithmetic and {', '.join(FUNCTIONS)}"
        )

    symbol: Tensor = value(node)
    return symbol
