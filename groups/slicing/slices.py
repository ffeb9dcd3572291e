"""Slicing a function on a Lie group over a subgroup: `φ(g) = ∫_C ψ(c g) dc`."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.discrete.words import Words, as_elements
from equirom.groups.tensors import as_tensor, chunks

# Nodes per axis: 2, 3, 4, 7, 8, 13, 16, ... Even and odd alternate, so neighbours are rules of different kinds.
ORDERS = [2, 3, *(size for k in range(1, 12) for size in (2 * 2**k, 3 * 2**k + 1))]
FIRST_ORDER = {1: 24, 2: 12, 3: 6, 4: 4}  # By the cell's dimension. Coarser rules can miss a peak.
MAX_NODES = 1 << 22  # For one value. This bounds the time and the memory that a rough psi can take.
TOLERANCE = 1e-12
SOLID_TOLERANCE = 1e-7  # For cells of three or more dimensions.
ROUNDING = 32  # Two rules cannot be expected to agree to fewer rounding errors than this.
SETTLING = 1e-2  # Rules that agree this well have found the shape of the integrand.
STALL = 16  # An error that falls by less than this when the order doubles comes from a jump or a kink.
SCALE_PROBES = 64
SINGLE_NOISE = ROUNDING * torch.finfo(torch.float32).eps

Profile = Callable[[Tensor], Any]


class AccuracyWarning(UserWarning):
    """A quadrature stopped short of its tolerance."""


class PointMass:
    """The measure `Σ mass_i δ(at_i)`, which `slice_over` takes in place of a function.

    Parameters
    ----------
    at
        One element `(p,)`, or several `(m, p)`.
    mass
        One number, or one for each element.
    """

    def __init__(self, at: Any, mass: Any = 1.0) -> None:
        self.at, self.mass = as_tensor(at, "at"), as_tensor(mass, "mass")
        if self.mass.shape not in ((), self.at.shape[:-1]):
            raise ValueError(
                f"mass must be one number or one for each row of at, got {tuple(self.mass.shape)}"
            )


class Slice:
    """The function that `slice_over` returns. It maps elements `(..., p)` to values `(...)`.

    Attributes
    ----------
    breakpoints
        The elements `(m, p)` at which it may be less than smooth. Slicing it again uses them.
    """

    def __init__(
        self, psi: Profile | PointMass, subgroup: DiscreteSubgroup, kinks: Tensor, support: Tensor, tol: float
    ) -> None:
        self.psi, self.subgroup, self.cell = psi, subgroup, subgroup.cell
        self._kinks, self._support, self._tolerance = kinks, support, tol
        inherited = isinstance(psi, PointMass) or (isinstance(psi, Slice) and psi._spline)
        self._spline: bool = inherited and self.cell.flat

    @property
    def breakpoints(self) -> Tensor:
        group, kinks = self.cell.group, self._sources()
        moved = group.between(self.cell.corners.to(kinks)[:, None], kinks).flatten(0, 1)
        # Breakpoints that merely coincide may move apart, so each must keep its own gradient.
        exact = Words(group, resolution=ROUNDING * torch.finfo(moved.dtype).eps)
        return moved if moved.requires_grad else exact.distinct(moved)

    def __call__(self, g: Any) -> Tensor:
        g = self.subgroup.check(as_tensor(g, "g"), "g")
        if g.is_complex() or not g.isfinite().all():
            raise ValueError("g must hold real, finite elements, but has complex values, NaN or infinity")
        if not g.shape[:-1].numel():
            return torch.sum(g, -1)
        rows, psi = g.reshape(g.shape[:-1].numel(), g.shape[-1]), self.psi
        if isinstance(psi, PointMass):
            values = self._collect(psi, rows)
        elif self._spline:
            # In single precision the walls of a point mass's cell are too thick for two rules to agree.
            values = self._converge(psi, rows.double())
            values = values.to(g.dtype.to_complex() if values.is_complex() else g.dtype)
        else:
            values = self._converge(psi, rows)
        return values.reshape(g.shape[:-1])

    def _collect(self, psi: PointMass, g: Tensor) -> Tensor:
        """Return the mass that lies in the cell `C g`, for each row of `g`."""
        group, at = self.cell.group, self._sources().to(g)
        mass = psi.mass.to(g.device, g.dtype.to_complex() if psi.mass.is_complex() else g.dtype)
        # A cell may compare each element with every member of the subgroup.
        parts = chunks(len(g), at.numel() * self.cell.size(1))
        places = (group.compose(at, group.inverse(g[part, None])) for part in parts)
        return torch.cat([(self.cell.share(c) * mass).sum(-1) for c in places])

    def _sources(self, seams: bool = True) -> Tensor:
        """Return the elements at which psi is not smooth, with or without those at which it may not be."""
        own = self._kinks.double()
        if isinstance(self.psi, PointMass):
            return self.psi.at.reshape(-1, own.shape[-1]).double()
        if isinstance(self.psi, Slice):
            return torch.cat([own, self.psi.breakpoints.to(own)])
        return torch.cat([own, self.cell.seams.to(own)]) if seams else own

    def _converge(self, psi: Profile, g: Tensor, seams: bool = False) -> Tensor:
        """Raise the order until two rules agree. All of `g` share it, so that no row misses a peak."""
        # Cutting a cell of several dimensions is costly, so its seams wait until the rules stall.
        kinks = self._sources(seams or self.cell.dim == 1).to(g)
        uncut, stalled, changes = len(kinks) < len(self._sources()), False, [math.inf, math.inf]
        first = 0 if self._spline else FIRST_ORDER.get(self.cell.dim, 0)
        orders = [order for order in ORDERS if order >= first]
        orders = orders[:2] + [order for order in orders[2:] if self.cell.size(order) <= MAX_NODES]
        fine, peak = self._integrate(psi, g, kinks, orders[0])[0], 0.0
        for order in orders[1:]:
            coarse, (fine, scale) = fine.detach(), self._integrate(psi, g, kinks, order)
            change = float((fine.detach() - coarse).abs().max())
            eps = max(torch.finfo(g.dtype).eps, torch.finfo(fine.dtype).eps)
            tolerance = max(self._tolerance, ROUNDING * eps)
            # Rules that have stalled wander about the integral, so they must agree twice in a row.
            trusted = not stalled or changes[-1] <= tolerance * max(scale, peak) or order == orders[-1]
            if trusted and change <= tolerance * scale and (scale or self._spline):
                return fine
            # A tail need only be accurate against the whole slice. But rules that disagree wildly, or that
            # see nothing anywhere, may have a narrow peak between their nodes.
            if change <= SETTLING * scale or order == orders[-1]:
                peak = peak or self._peak(psi, g, kinks, orders[0])
                if trusted and peak and change <= tolerance * peak:
                    return fine
            stalled = stalled or STALL * change > changes[-2]
            if uncut and (stalled or order == orders[-1]):
                return self._converge(psi, g, seams=True)
            changes.append(change)
        if change:
            error = change / max(scale, peak, change)
            warnings.warn(
                f"slicing over {self.subgroup} reached a relative accuracy of about {error:.0e}, not "
                f"{tolerance:.0e}; {self._advice(error)}, or raise tolerance",
                AccuracyWarning,
                stacklevel=3 + seams,
            )
        return fine

    def _advice(self, error: float) -> str:
        """Say what could remove an error of this size."""
        advice = "give the breakpoints of psi's jumps, kinks and narrow peaks"
        if not len(self.cell.corners):
            advice = "the cell is no box and cannot be cut, so make psi smoother, at half turns too"
        if error < SINGLE_NOISE:
            return f"if any step of psi is in float32, make it float64; otherwise {advice}"
        return advice

    @torch.no_grad()
    def _peak(self, psi: Profile, like: Tensor, kinks: Tensor, order: int) -> float:
        """Estimate the largest value of the slice of `|psi|`, from the cells about some listed elements."""
        members = self.subgroup.table.to(like)
        probes = self.subgroup.inverse(members[:: math.ceil(len(members) / SCALE_PROBES)])
        return self._integrate(psi, probes, kinks, order, strict=False)[1]

    def _integrate(
        self, psi: Profile, g: Tensor, kinks: Tensor, order: int, strict: bool = True
    ) -> tuple[Tensor, float]:
        """Return the integrals by the rule of one order, and the largest integral of `|psi|`."""
        integrals, scale = [], 0.0
        for rows in chunks(len(g), self.cell.size(order) * (1 + len(kinks))):
            nodes, weights = self.cell.rule(order, g[rows], kinks, self._support.to(g))
            values = as_tensor(psi(self.cell.group.principal(nodes)), "the values of psi")
            if values.shape != nodes.shape[:-1]:
                raise ValueError(
                    f"psi must map elements (..., {nodes.shape[-1]}) to values (...), but it mapped "
                    f"{tuple(nodes.shape)} to {tuple(values.shape)}"
                )
            terms = values.to(g.device) * weights
            sizes = terms.detach().abs().sum(-1)
            if strict and not sizes.isfinite().all():
                raise ValueError("psi returned NaN or infinity; it must be finite on the whole cell")
            integrals.append(terms.sum(-1))
            scale = max(scale, float(sizes.nan_to_num(0, 0).max()))
        return torch.cat(integrals), scale


def slice_over(
    psi: Profile | PointMass,
    subgroup: DiscreteSubgroup,
    *,
    breakpoints: Any = None,
    support: Any = None,
    tolerance: float | None = None,
) -> Slice:
    """Return `φ(g) = ∫_C ψ(c g) dc` over the subgroup's cell `C`, so that `Σ_h φ(h⁻¹g) = ∫ ψ`.

    The measure is right Haar measure, with mass 1 on compact factors. Each call of `φ` evaluates `psi`
    afresh, so gradients reach its parameters, and raises the order of the quadrature until it settles.

    Parameters
    ----------
    psi
        A function from elements `(..., p)` of `subgroup.parent` to real or complex values `(...)`, an
        earlier slice, or a `PointMass`. It is handed principal elements: angles in `[-π, π]`, quaternions
        with `w ≥ 0`, and azimuthal shifts within half a period of 0.
    subgroup
        The subgroup `H`, finite or infinite.
    breakpoints
        Elements `(m, p)` at whose coordinates `psi` has a jump, a kink or a narrow peak.
    support
        Where the cell is unbounded: a pair `(low, high)` outside which `psi` is negligible, or one pair for
        each velocity axis in `subgroup.cell.unbounded`.
    tolerance
        The error allowed, relative to the peak of the slice of `|psi|`. It is 1e-12 by default, or 1e-7 on
        a cell of three or more dimensions, and never less than the precision of the input allows.

    Warns
    -----
    AccuracyWarning
        When `φ` is called and its quadrature does not settle.
    """
    if not isinstance(subgroup, DiscreteSubgroup):
        raise TypeError(f"subgroup must be a DiscreteSubgroup, such as a cyclic group, got {subgroup!r}")
    if not callable(psi) and not isinstance(psi, PointMass):
        raise TypeError(f"psi must be a function of group elements or a PointMass, got {type(psi).__name__}")
    parent, cell = subgroup.continuous, subgroup.cell
    if tolerance is None:
        tolerance = TOLERANCE if cell.dim < 3 else SOLID_TOLERANCE
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, got {tolerance}")
    kinks = parent.identity()[None][:0]
    if breakpoints is not None:
        kinks = as_elements(parent, breakpoints, "breakpoints")
        if not len(cell.corners):
            raise ValueError(
                f"the cell of {subgroup} is no box, so breakpoints cannot cut it; leave them out"
            )
    if isinstance(psi, PointMass):
        as_elements(parent, psi.at, "the place of a point mass")
        return Slice(psi, subgroup, kinks, kinks, tolerance)
    return Slice(psi, subgroup, kinks, _as_support(support, subgroup), tolerance)


def _as_support(support: Any, subgroup: DiscreteSubgroup) -> Tensor:
    axes = list(subgroup.cell.unbounded)
    if not axes:
        if support is not None:
            raise ValueError(f"the cell of {subgroup} is bounded, so it takes no support; leave it out")
        return torch.zeros(0, 2)
    if support is None:
        raise ValueError(
            f"the cell of {subgroup} is unbounded along the velocity axes {axes}; give support=(low, high), "
            "outside which psi is negligible, or one such pair for each of those axes"
        )
    bounds = as_tensor(support, "support")
    if bounds.shape not in ((2,), (len(axes), 2)) or not (bounds.isfinite() & (bounds.diff() > 0)).all():
        raise ValueError(
            f"support must be a finite pair low < high, or one for each of the axes {axes}, got {support}"
        )
    return bounds.expand(len(axes), 2)
