"""Every inner product of a polynomial equation, computed once.

With `z = [1, *amplitudes]`, the tangents are `J = C(z) T` for fixed test functions `T`: each frame's modes
and their slopes. So `J*J = C ⟨T, T⟩ Cᵀ` and `J* F = C ⟨T, F⟩`, and `⟨T, F⟩` is a polynomial in `z`. An inner
product within one frame is a constant. One that spans `m` frames is a function of `m - 1` relative shifts.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.groups.tensors import chunks
from equirom.roms.galerkin.atoms import Frame, coordinates, mixing
from equirom.roms.galerkin.projection import GridProjection
from equirom.roms.galerkin.rhs import Extras
from equirom.roms.galerkin.splines import Axis, Spline
from equirom.roms.solvers.equation import SpectralOperator, weight
from equirom.roms.solvers.terms import Factor, Multiplier

MAX_ENTRIES = 1 << 25  # In all tables together: 256 MiB.
SMALL_ENTRIES = 1 << 22  # A larger table covers only the relative shifts near those of the training data.


class TooLargeError(ValueError):
    """The tables would hold more than `MAX_ENTRIES` numbers."""


class Motion(NamedTuple):
    """How frames shift: from poses to `(row, ndim)` per frame, the shifts in training, and the atoms' band."""

    shifts: Callable[[Sequence[Tensor]], list[Tensor]]
    seen: list[Tensor]
    axes: list[int]
    band: list[int]


class _Job(NamedTuple):
    """One term, with each of its factors taken from a given frame."""

    channel: int
    number: complex
    outer: Multiplier
    factors: list[tuple[int, Factor]]  # Sorted by frame.
    monomials: Tensor  # Which one each choice of atoms multiplies.


class _Table(NamedTuple):
    """Entry `e` adds `spline(relative shifts)[e] * monomial[monomials[e]]` to the sum `targets[e]`."""

    frames: tuple[int, ...]
    spline: Spline
    targets: Tensor
    monomials: Tensor


class TabulatedProjection:
    """Gives what `direct` does, without touching a field while the tables cover the relative shifts."""

    def __init__(
        self,
        direct: GridProjection,
        operator: SpectralOperator,
        frames: Sequence[Frame],
        motion: Motion | None,
    ) -> None:
        self.direct, self.motion, self.equation = direct, motion, operator.equation
        builder = _Builder(operator, frames, direct.weights)
        self.powers, self.monomials, self.mixing = builder.powers, builder.monomials, mixing(frames)
        self.constants, self.gram = builder.constants()
        self.tables = [] if motion is None else builder.tables(motion)

    def sizes(self, extras: Extras) -> Tensor:
        """Return the factor that parameters and inputs give each monomial, `(..., monomial)`."""
        scalars = self.equation.scalars(extras.parameters, extras.inputs).to(self.gram)
        return torch.stack([weight(powers, scalars) for powers in self.powers], -1)[..., self.monomials[:, 0]]

    def __call__(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> tuple[Tensor, Tensor]:
        z, count = coordinates(amplitudes).double(), len(self.gram)
        monomials = z[:, self.monomials[:, 1:]].prod(-1)
        if len(self.powers) > 1:
            monomials = monomials * self.sizes(extras)
        sums, gram = monomials @ self.constants, self.gram
        if self.motion is not None and self.tables:
            shifts = torch.stack(self.motion.shifts(poses), 1)[..., self.motion.axes].double()
            both = torch.nn.functional.pad(sums, (0, count**2))
            for (base, *others), spline, targets, own in self.tables:
                if (values := spline((shifts[:, others] - shifts[:, base, None]).flatten(1))) is None:
                    return self.direct(amplitudes, poses, extras)
                both = both.index_add(1, targets, values * monomials[:, own])
            sums, between = both[:, :count], both[:, count:].view(-1, count, count)
            gram = gram + between + between.mT
        tests = tangents = (z @ self.mixing).view(len(z), -1, count)
        if self.direct.template is not None:
            fixed = (coordinates(self.direct.template).to(z) @ self.mixing).view(1, -1, count)
            tests = fixed.expand_as(tangents)  # The rows of the amplitudes are constant anyway.
        return tests @ gram @ tangents.mT, (tests @ sums[..., None])[..., 0]


class _Builder:
    def __init__(self, operator: SpectralOperator, frames: Sequence[Frame], weights: Tensor | None) -> None:
        self.operator, self.frames, like = operator, frames, frames[0].shapes
        self.real, self.device = not like.is_complex(), like.device
        self.atoms = [frame.tests for frame in frames]
        self.tests = [atoms if weights is None else atoms * weights.to(self.device) for atoms in self.atoms]
        self.starts = [0, *itertools.accumulate(map(len, self.atoms))]
        terms, degree = operator.equation.terms, max(operator.equation.degree, 1)
        self.powers = list(dict.fromkeys([(0.0,) * len(terms[0][1].powers), *(t.powers for _, t in terms)]))
        if sum(len(frame.slots) for frame in frames) ** degree * self.starts[-1] > MAX_ENTRIES:
            raise TooLargeError
        # A monomial is a row: which of `powers` it takes, and then its sorted indices into z. Row 0 is 1.
        found, rows = [], [torch.zeros(1, degree + 1, dtype=torch.long, device=self.device)]
        for channel, term in terms:
            outer, factors = term.parts
            for owners in itertools.product(range(len(frames)), repeat=len(factors)):
                placed = sorted(zip(owners, factors, strict=True), key=lambda pair: pair[0])
                columns = [frames[k].slots for k, _ in placed] + [rows[0][0, :1]] * (degree - len(placed))
                choices = torch.cartesian_prod(*columns).view(-1, degree).sort(1).values
                rows.append(torch.nn.functional.pad(choices, (1, 0), value=self.powers.index(term.powers)))
                found.append((channel, term.number.real if self.real else term.number, outer, placed))
        self.monomials, labels = torch.cat(rows).unique(dim=0, return_inverse=True)
        self.jobs = [
            _Job(*job, own) for job, own in zip(found, labels.split(list(map(len, rows)))[1:], strict=True)
        ]
        self._fields: dict[tuple[int, Factor], Tensor] = {}

    def _filtered(self, fields: Tensor, multiplier: Multiplier, adjoint: bool = False) -> Tensor:
        if not multiplier:
            return fields
        symbol = self.operator.symbol(multiplier, self.real, spectra := self.operator.transform(fields))
        return self.operator.inverse(spectra * (symbol.conj() if adjoint else symbol), self.real)

    def _field(self, k: int, factor: Factor) -> Tensor:
        """Return a factor for each atom of frame `k`, `(atom, *space)`."""
        if (k, factor) not in self._fields:
            fields = self._filtered(self.frames[k].shapes[:, factor.source], factor.multiplier)
            self._fields[k, factor] = fields.conj() if factor.conjugate else fields
        return self._fields[k, factor]

    def _product(self, first: Tensor, factors: Sequence[tuple[int, Factor]]) -> Tensor:
        """Return `first` times every choice of one atom per factor, `(choice, *space)`."""
        for k, factor in factors:
            first = (first[:, None] * self._field(k, factor)).flatten(0, 1)
        return first

    def _test(self, k: int, rows: slice, job: _Job) -> Tensor:
        return job.number * self._filtered(self.tests[k][rows, job.channel], job.outer, adjoint=True).conj()

    def _jobs(self, tested: int, frames: Sequence[int]) -> list[_Job]:
        return [job for job in self.jobs if {tested, *(k for k, _ in job.factors)} == set(frames)]

    def constants(self) -> tuple[Tensor, Tensor]:
        """Return `⟨T, F⟩` by monomial, and `⟨T, T⟩`, within frames."""
        sums = torch.zeros(self.starts[-1], len(self.monomials), dtype=torch.float64, device=self.device)
        for k, tests in enumerate(self.tests):
            for job in self._jobs(k, [k]):
                last = self._product(torch.ones_like(tests[:1, 0]), job.factors[-1:]).flatten(1)
                for rows in chunks(len(tests), len(job.monomials) // len(last) * last.shape[1]):
                    values = self._product(self._test(k, rows, job), job.factors[:-1]).flatten(1) @ last.T
                    own = sums[self.starts[k] : self.starts[k + 1]][rows]
                    own.index_add_(1, job.monomials, values.real.reshape(len(own), -1))
        pairs = zip(self.tests, self.atoms, strict=True)
        return sums.T.contiguous(), torch.block_diag(
            *((t.flatten(1).conj() @ a.flatten(1).T).real for t, a in pairs)
        )

    def tables(self, motion: Motion) -> list[_Table]:
        """Return one table for each set of frames that meet in a term."""
        grid, degree, plans = self.operator.grid, max(self.operator.equation.degree, 1), []
        # Beyond degree 2 both sides of a correlation may be products, of twice the band.
        band = [
            min(most * ((degree + 1) // 2), (n - 1) // 2)
            for most, n in zip(motion.band, grid.shape, strict=True)
        ]
        for size in range(2, min(degree + 1, len(self.frames)) + 1):
            for frames in itertools.combinations(range(len(self.frames)), size):
                used = {
                    k: torch.cat([job.monomials for job in jobs]).unique()
                    for k in frames
                    if (jobs := self._jobs(k, frames))
                }
                entries = sum(len(self.tests[k]) * len(own) for k, own in used.items())
                entries += math.prod(len(self.tests[k]) for k in frames) * (size == 2)
                for whole in (True, False):
                    axes = [
                        Axis.covering(
                            grid.spacing(i) * grid.shape[i],
                            band[i],
                            None if whole else (motion.seen[k] - motion.seen[frames[0]])[:, i],
                        )
                        for k in frames[1:]
                        for i in motion.axes
                    ]
                    if (total := entries * math.prod(axis.length for axis in axes)) <= SMALL_ENTRIES:
                        break
                plans.append((frames, used, axes, entries, total))
                work = math.prod(axis.nodes for axis in axes) * entries
                if sum(plan[-1] for plan in plans) > MAX_ENTRIES or work > 8 * MAX_ENTRIES:
                    raise TooLargeError
        return [self._table(*plan[:-1], band, motion.axes) for plan in plans if plan[-2]]

    def _table(
        self,
        frames: tuple[int, ...],
        used: dict[int, Tensor],
        axes: Sequence[Axis],
        entries: int,
        band: Sequence[int],
        moving: Sequence[int],
    ) -> _Table:
        correlate = _Correlation(self.operator, band, moving, axes, len(frames), self.device)
        coefficients = torch.empty(
            *(axis.length for axis in axes), entries, dtype=torch.float64, device=self.device
        )
        targets, monomials, count = list[Tensor](), list[Tensor](), self.starts[-1]

        def add(series: Tensor, target: Tensor, own: Tensor) -> None:
            done = sum(map(len, targets))
            coefficients[..., done : done + len(own)] = correlate.sample(series).movedim(0, -1)
            targets.append(target.expand(len(own)))
            monomials.append(own)

        one = torch.ones_like(self.tests[0][:1, 0])
        for k, own in used.items():
            jobs = self._jobs(k, frames)
            split = [[[pair for pair in job.factors if pair[0] == f] for f in frames] for job in jobs]
            spectra = [[self._spectrum(one, part) for part in parts] for parts in split]
            for t in range(len(self.tests[k])):
                series = correlate.zeros(len(own))
                for job, parts, sides in zip(jobs, split, spectra, strict=True):
                    sides[frames.index(k)] = self._spectrum(
                        self._test(k, slice(t, t + 1), job), parts[frames.index(k)]
                    )
                    series.index_add_(0, torch.searchsorted(own, job.monomials), correlate(sides))
                add(series, own.new_tensor(self.starts[k] + t), own)
        if len(frames) == 2:
            first, second = frames
            others = self._spectrum(self.atoms[second], ())
            columns = self.starts[second] + torch.arange(len(others), device=self.device)
            for t, test in enumerate(self._spectrum(self.tests[first].conj(), ())):
                series = torch.stack(
                    [correlate([own[None], others[:, c]]) for c, own in enumerate(test)]
                ).sum(0)
                add(series, count * (1 + self.starts[first] + t) + columns, 0 * columns)
        return _Table(frames, Spline(axes, coefficients), torch.cat(targets), torch.cat(monomials))

    def _spectrum(self, first: Tensor, factors: Sequence[tuple[int, Factor]]) -> Tensor:
        spectra: Tensor = torch.fft.fftn(
            self._product(first, factors), dim=self.operator.axes, norm="forward"
        )
        return spectra


class _Correlation:
    """`Σ_x P_0(x) Π_i P_i(x - r_i)`, whose Fourier series in the `r_i` is `N P̂_0(-Σ k_i) Π_i P̂_i(k_i)`."""

    def __init__(
        self,
        operator: SpectralOperator,
        band: Sequence[int],
        moving: Sequence[int],
        axes: Sequence[Axis],
        frames: int,
        device: torch.device,
    ) -> None:
        shape, self.axes = operator.grid.shape, axes
        ranges = [torch.arange(-most, most + 1, device=device) for most in band] * (frames - 1)
        orders = [own.view(*[1] * i, -1, *[1] * (len(ranges) - 1 - i)) for i, own in enumerate(ranges)]
        self.orders: list[list[Tensor]] = [
            orders[i : i + len(shape)] for i in range(0, len(orders), len(shape))
        ]
        opposite = [-sum(own[1:], own[0]) for own in zip(*self.orders, strict=True)]
        self.gain = math.prod(
            (2 * abs(k) < n for k, n in zip(opposite, shape, strict=True)), start=math.prod(shape)
        )
        self.opposite: list[Tensor] = [k % n for k, n in zip(opposite, shape, strict=True)]
        self.still = [1 + i for i in range(len(orders)) if i % len(shape) not in moving]
        self._like = torch.zeros((), dtype=torch.complex128, device=device)

    def zeros(self, count: int) -> Tensor:
        return self._like.new_zeros(count, *(2 * axis.band + 1 for axis in self.axes))

    def __call__(self, sides: Sequence[Tensor]) -> Tensor:
        """Return the series for every choice of one spectrum per side, `(choice, *orders)`."""
        series = sides[0][:, *self.opposite] * self.gain  # type: ignore[index]
        for side, orders in zip(sides[1:], self.orders, strict=True):
            series = (series[:, None] * side[:, *orders]).flatten(0, 1)  # type: ignore[index]
        return series.sum(self.still) if self.still else series

    def sample(self, series: Tensor) -> Tensor:
        for i, axis in enumerate(self.axes):
            series = axis.sample(series, 1 + i)
        return series.real
