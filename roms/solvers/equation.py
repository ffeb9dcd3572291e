"""A polynomial equation with constant coefficients, stated once as text."""

import ast
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from equirom.groups.grid import Grid
from equirom.groups.tensors import as_tensor
from equirom.roms.solvers.terms import AXES, MAX_TERMS, Expander, Factor, Multiplier, degree, evaluate_symbol

MAX_NAMES, MAX_CHARACTERS = 256, 20_000


class Equation:
    """The right-hand side of `u_t = F(u)` on a periodic grid, such as `"-u*u_x + nu*u_xx"`.

    `x`, `y` and `z` are array axes 0, 1 and 2. docs/solvers.md lists what the text may hold.

    Parameters
    ----------
    rates
        The time derivative of the field `u`, or one per channel by name: `{"p": "-v_x", "v": "-p_x"}`.
    parameters, inputs
        The names, in order, of the numbers that come with each trajectory and with each time.
    **named
        Constants, and definitions as text: `nu=0.01, psi="-inv_lap(u)"`.
    """

    def __init__(
        self,
        rates: str | Mapping[str, str],
        *,
        parameters: str | Sequence[str] = (),
        inputs: str | Sequence[str] = (),
        **named: float | str,
    ) -> None:
        texts = {"u": rates} if isinstance(rates, str) else rates
        if not isinstance(texts, Mapping) or not texts or not all(isinstance(t, str) for t in texts.values()):
            raise TypeError(f"rates must be text such as '-u_x', or a dict of it by channel, got {rates!r}")
        self.rates = dict(texts)
        self.parameters, self.inputs = ([n] if isinstance(n, str) else list(n) for n in (parameters, inputs))
        names = [*self.rates, *self.parameters, *self.inputs, *named]
        if not all(isinstance(name, str) and name.isidentifier() for name in names):
            raise TypeError(f"fields, parameters and inputs are given by name, such as 'nu', got {names}")
        if len(set(names)) < len(names):
            raise ValueError(f"each name may have one meaning, got {names}; rename one")
        for name, value in named.items():
            if not isinstance(value, str) and not (isinstance(value, Real) and math.isfinite(value)):
                raise TypeError(
                    f"{name} must be a finite real number or text, got {value!r}; list a number that varies, "
                    "or that needs a gradient, in parameters="
                )
        self.named = {
            name: value if isinstance(value, str) else float(value) for name, value in named.items()
        }
        length = sum(len(text) for text in (*texts.values(), *named.values()) if isinstance(text, str))
        if len(names) > MAX_NAMES or length > MAX_CHARACTERS:
            raise ValueError(
                f"an Equation holds at most {MAX_NAMES} names and {MAX_CHARACTERS} characters, got {len(names)} "
                f"and {length}; give it as a function"
            )
        expander = Expander(list(self.rates), self.parameters + self.inputs, self.named)
        self.terms = [
            (i, term) for i, text in enumerate(self.rates.values()) for term in expander.expand(text)
        ]
        if len(self.terms) > MAX_TERMS:
            raise ValueError(f"the rates have more than {MAX_TERMS} terms in all; give them as a function")
        self.degree = max(degree(term.factors) for _, term in self.terms)

    def on(self, grid: Grid) -> "SpectralOperator":
        """Return the equation as a function of fields on `grid`."""
        return SpectralOperator(self, grid)

    def scalars(self, parameters: Any, inputs: Any) -> Tensor:
        """Return the parameters and then the inputs that the equation names, `(..., scalar)`."""
        parts = [torch.zeros(0, dtype=torch.float64)]
        for label, names, given in (
            ("parameters", self.parameters, parameters),
            ("inputs", self.inputs, inputs),
        ):
            if names:
                part = parts[0] if given is None else torch.atleast_1d(as_tensor(given, label))
                if part.shape[-1] != len(names):
                    raise ValueError(
                        f"the equation needs the {label} {names}, but got {part.shape[-1]}; give {label}= in that order"
                    )
                parts.append(part)
        batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.to(parts[-1].device).expand(*batch, -1) for part in parts], -1)

    def config(self) -> dict[str, Any]:
        """Return the keyword arguments that build this equation again, as JSON values."""
        return {"rates": self.rates, "parameters": self.parameters, "inputs": self.inputs} | self.named

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in self.config().items() if value != [])
        return f"Equation({', '.join(settings)})"


def weight(powers: Sequence[float], scalars: Tensor) -> Tensor:
    """Return the product of these powers of the scalars, `(...)`."""
    factors = (scalars[..., i] ** power for i, power in enumerate(powers) if power)
    return math.prod(factors, start=scalars.new_ones(scalars.shape[:-1]))


class SpectralOperator:
    """An equation on one grid, with exact derivatives and with products taken point by point."""

    def __init__(self, equation: Equation, grid: Grid) -> None:
        if not isinstance(grid, Grid):
            raise TypeError(f"grid must be a Grid, such as Grid(x, periodic=True), got {type(grid).__name__}")
        if not all(grid.periodic):
            raise ValueError(
                f"an Equation needs a grid that is periodic along every axis, got {grid}; say periodic=True, "
                "or give the right-hand side as a function"
            )
        self.equation, self.grid, self.axes = equation, grid, tuple(range(-grid.ndim, 0))
        self._waves = [
            math.tau
            * torch.fft.fftfreq(n, grid.spacing(i), dtype=torch.float64).view(-1, *[1] * (grid.ndim - 1 - i))
            for i, n in enumerate(grid.shape)
        ]
        self._symbols: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, u: Any, parameters: Any = None, inputs: Any = None) -> Any:
        """Return `du/dt` for fields `(..., *space)`, or `(..., channel, *space)` if there are several.

        `parameters` and `inputs` are `(..., n)`. NumPy fields give a NumPy result.
        """
        fields, count = as_tensor(u, "u"), len(self.equation.rates)
        shape = (count, *self.grid.shape) if count > 1 else self.grid.shape
        if fields.shape[-len(shape) :] != shape:
            raise ValueError(
                f"the equation for {', '.join(self.equation.rates)} needs fields of shape "
                f"(..., {', '.join(map(str, shape))}), got {tuple(fields.shape)}; give one rate per channel"
            )
        real, scalars = not fields.is_complex(), self.equation.scalars(parameters, inputs).to(fields.real)
        channels = fields.unbind(-len(shape)) if count > 1 else (fields,)
        if count == 1:  # A channel axis of length 1 counts as a batch axis.
            scalars = scalars[
                (..., *[None] * max(0, fields.ndim - len(shape) - scalars.ndim + 1), slice(None))
            ]
        spectra = self.rates([self.transform(channel) for channel in channels], real, scalars)
        rates = [self.inverse(spectrum, real) for spectrum in spectra]
        found = torch.stack(torch.broadcast_tensors(*rates), -len(shape)) if count > 1 else rates[0]
        return found if isinstance(u, Tensor) else found.numpy()

    def transform(self, fields: Tensor) -> Tensor:
        """Return the spectrum of fields, of which real fields keep half."""
        spectrum: Tensor = (torch.fft.fftn if fields.is_complex() else torch.fft.rfftn)(fields, dim=self.axes)
        return spectrum

    def inverse(self, spectrum: Tensor, real: bool) -> Tensor:
        """Undo `transform`."""
        fields: Tensor = (torch.fft.irfftn if real else torch.fft.ifftn)(spectrum, self.grid.shape, self.axes)
        return fields

    def symbol(self, multiplier: Multiplier, real: bool, like: Tensor) -> Tensor:
        """Return a multiplier's values, which broadcast with spectra such as `like`."""
        if (key := (multiplier, real, like.dtype, like.device)) not in self._symbols:
            values = self._evaluate(multiplier, self._waves)
            if real:
                if not values.allclose(self._evaluate(multiplier, [-k for k in self._waves]).conj()):
                    raise _complex_error(f"the symbol {' '.join(multiplier)}")
                values = values[..., : self.grid.shape[-1] // 2 + 1]
            self._symbols[key] = values.to(like).contiguous()
        return self._symbols[key]

    def _evaluate(self, multiplier: Multiplier, waves: Sequence[Tensor]) -> Tensor:
        values = torch.ones(1, dtype=torch.complex128)
        for text in dict.fromkeys(multiplier):
            if text not in tuple(AXES):
                factor = evaluate_symbol(ast.parse(text, mode="eval").body, waves, self.equation.named)
                factor = factor.where(factor.isfinite() | (sum(k != 0 for k in waves) > 0), 0)
                if not factor.isfinite().all():
                    raise ValueError(f"the Fourier symbol {text} is not finite on {self.grid}; bound it")
            elif (axis := AXES.index(text)) < len(waves):
                factor = 1j * waves[axis]
                if multiplier.count(text) % 2 and len(factor) % 2 == 0:
                    factor[len(factor) // 2] = 0  # The Nyquist bin stands for two waves, whose slopes cancel.
            else:
                raise ValueError(
                    f"the equation differentiates along {text}, but {self.grid} has no such axis"
                )
            values = math.prod([factor] * multiplier.count(text), start=values)
        return values

    def rates(
        self, spectra: Sequence[Tensor], real: bool, scalars: Tensor, terms: Sequence[Any] | None = None
    ) -> list[Tensor]:
        """Return the spectrum of each channel's rate, from all of the equation's terms or from some."""
        fields: dict[Factor, Tensor] = {}

        def filtered(multiplier: Multiplier, spectrum: Tensor) -> Tensor:
            return spectrum * self.symbol(multiplier, real, spectrum) if multiplier else spectrum

        def product(factors: Sequence[Factor]) -> Tensor:
            for factor in factors:
                if factor not in fields:
                    source = factor.source
                    spectrum = spectra[source] if isinstance(source, int) else self.transform(product(source))
                    field = self.inverse(filtered(factor.multiplier, spectrum), real)
                    fields[factor] = field.conj() if factor.conjugate else field
            if not factors:
                return torch.ones_like(self.inverse(spectra[0], real))
            return math.prod((fields[factor] for factor in factors[1:]), start=fields[factors[0]])

        # Products that share a channel and an outer multiplier share one transform.
        products: dict[tuple[int, Multiplier], list[Tensor]] = {}
        totals: list[list[Tensor]] = [[] for _ in spectra]
        for channel, term in self.equation.terms if terms is None else terms:
            size, (outer, factors) = self.coefficient(term.number, term.powers, real, scalars), term.parts
            match term.factors:
                case [Factor(int(source), multiplier, False)]:
                    totals[channel].append(size * filtered(multiplier, spectra[source]))
                case _:
                    products.setdefault((channel, outer), []).append(size * product(factors))
        for (channel, outer), parts in products.items():
            totals[channel].append(filtered(outer, self.transform(sum(parts[1:], parts[0]))))
        return [sum(parts[1:], parts[0]) if parts else 0 * spectra[0] for parts in totals]

    def coefficient(self, number: complex, powers: Sequence[float], real: bool, scalars: Tensor) -> Any:
        """Return a term's coefficient, as a number or as a tensor that broadcasts with fields."""
        if real and number.imag:
            raise _complex_error(f"the coefficient {number:g}")
        size = number.real if real else number
        return size * weight(powers, scalars)[(..., *[None] * self.grid.ndim)] if any(powers) else size


def _complex_error(part: str) -> TypeError:
    return TypeError(f"{part} of the equation makes real fields complex; give complex fields, or correct it")
