"""A shortcut for one small forecast without gradients, where torch's cost per call would be most of the time.

It serves a basis with no frame, or with one that shifts, and an equation without time or inputs. The same
projected equations are then a few NumPy products, which LSODA steps through. Whatever goes wrong here is
left to the general route, which finds the cause.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
import torch
from scipy.linalg.lapack import dgetrf, dgetrs
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.grid import Grid
from equirom.roms.charts import Chart, as_real
from equirom.roms.collocation import Array
from equirom.roms.galerkin.atoms import Frame, coordinates, directions, mixing, single_frame
from equirom.roms.galerkin.projection import FAINT, SWEEPS, GridProjection, Projection, Scales
from equirom.roms.galerkin.rhs import Extras, RightHandSide
from equirom.roms.galerkin.tables import TabulatedProjection
from equirom.roms.stepping import FLOOR, Paths

MAX_SAMPLES, MAX_UNKNOWNS = 1 << 13, 64  # Beyond these, arithmetic outweighs the cost of a call.
CAUTION = 0.05  # LSODA's errors add up faster than those of collocation at the same tolerance.
GROWTH, MAX_STEPS = 1e3, 20_000  # Where the shortcut gives up. The steps count from one output to the next.
MAX_MONOMIALS, CHECKS, AGREEMENT = 300, 64, 1e-8  # For a polynomial that stands in for a function.

Sums = Callable[[Array, Array], Array]  # From `z` and the move since the reference pose, to `⟨T, F⟩`.


class SmallSystem:
    """The equations `C ⟨T, T⟩ Cᵀ q' = C ⟨T, F⟩` of one frame. `sums(extras)` gives their `Sums`.

    `sampled` says that those call the right-hand side.
    """

    def __init__(
        self,
        space: GridProjection,
        groups: Sequence[Group],
        scales: Scales,
        mixing: Tensor,
        gram: Tensor,
        sums: Callable[[Extras], Sums],
        sampled: bool,
    ) -> None:
        self.groups, self.scales, self.sums, self.reference = groups, scales, sums, space.like[0]
        self.mixing, self.gram = mixing.numpy(), gram.numpy()
        self.sampled, self.sizes = sampled, as_real(space.like.amplitudes).abs().amax(0).numpy()
        self.tests = None
        if space.template is not None:
            self.tests = (coordinates(space.template).double() @ mixing).view(-1, len(gram)).numpy()

    def _system(self, sums: Sums, z: Array, move: Array) -> tuple[Array, Array]:
        mixing = z.dot(self.mixing).reshape(-1, len(self.gram))
        tests = mixing if self.tests is None else self.tests
        return tests.dot(self.gram).dot(mixing.T), tests.dot(sums(z, move))

    def _unknowns(self, amplitudes: Tensor, poses: Sequence[Tensor]) -> Array:
        parts = zip(self.groups, self.reference.frame_poses, poses, strict=True)
        moves = [group.continuous.log(group.between(start.to(pose), pose)) for group, start, pose in parts]
        return np.asarray(torch.cat([coordinates(amplitudes), *moves], 1).double().numpy(force=True))

    def __call__(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> tuple[Tensor, Tensor]:
        """Act as a `Projection`, so that it can be checked like one."""
        rows = enumerate(self._unknowns(amplitudes, poses))
        systems = [self._system(self.sums(extras.rows(i)), *np.split(y, [len(self.mixing)])) for i, y in rows]
        matrix, vector = (torch.from_numpy(np.stack(part)) for part in zip(*systems, strict=True))
        return matrix, vector

    def advance(self, start: State, times: Tensor, extras: Extras, tolerance: float) -> State | None:
        """Return the states at increasing `times` from one row, or None if the general route must take over."""
        chart, count, sums = Chart(self.groups, start), len(self.mixing) - 1, self.sums(extras.rows(0))
        first, leads = self._unknowns(*chart.state())[0], (times - start.times).numpy()
        with np.errstate(all="ignore"):
            found = None
            if self.sampled and (polynomial := self._polynomial(sums, first)):
                # A function may hide anything, so the polynomial must agree with it all along the way.
                checks = np.linspace(min(leads[0], 0), max(leads[-1], 0), CHECKS)
                both, places = np.unique(np.append(leads, checks), return_inverse=True)
                if (path := self._march(polynomial, first, both, tolerance)) is not None:
                    rows = path[places[len(leads) :]]
                    if _agree(*(_evaluate(each, rows, count) for each in (polynomial, sums))):
                        found = path[places[: len(leads)]]
            if found is None and (found := self._march(sums, first, leads, tolerance)) is None:
                return None
        amplitudes, poses = chart.reached(
            chart.record([0] * len(found), torch.from_numpy(found - first)[:, 1:])
        )
        return Paths(amplitudes[None], [path[None] for path in poses], times[None]).states(start)[0]

    def _polynomial(self, sums: Sums, first: Array) -> Sums | None:
        """Return a polynomial in `z` alone that equals `sums` at scattered probes. It saves the calls of `rhs`."""
        count, rng = len(self.mixing) - 1, np.random.default_rng(0)
        sizes = np.maximum(self.sizes, abs(first[1 : count + 1])) + FLOOR * self.scales.amplitude
        spreads = np.concatenate([[0], sizes, CHECKS * self.scales.widths.numpy()])
        for degree in (2, 3):
            if (terms := math.comb(count + degree, degree)) > MAX_MONOMIALS:
                break
            indices = np.array(list(itertools.combinations_with_replacement(range(count + 1), degree)))
            probes = rng.uniform(-1, 1, (terms + terms // 2 + 8, len(first))) * spreads
            probes[:, 0] = 1
            try:
                design, values = probes[:, indices].prod(-1), _evaluate(sums, probes, count)
            except Exception:  # The function may refuse a probe, such as one of negative depth.
                break
            if not np.isfinite(values).all():
                break
            norms = np.linalg.norm(design, axis=0)
            constants = np.linalg.lstsq(design / norms, values)[0] / norms[:, None]
            if _agree(design @ constants, values):
                return _polynomial_sums(indices, constants)
        return None

    def _march(self, sums: Sums, first: Array, leads: Array, tolerance: float) -> Array | None:
        """Return `z` and the move since the reference pose at increasing `leads`, from those at lead 0."""
        from scipy.integrate import ODEintWarning, odeint  # Slow to import.

        count, size, damping = len(self.mixing) - 1, self.scales.amplitude, self.scales.damping
        z, largest = np.ones(count + 1), max(abs(first[1 : count + 1]).max(), FLOOR * size)
        floor, limit = FAINT * self.scales.energies.numpy(), (GROWTH * max(largest / size, 1)) ** 2
        fading = floor * (np.arange(len(floor)) >= count)
        floor = floor - (1 - FAINT**2) * fading

        def rates(y: Array, _: float) -> Any:
            """Solve as `Scales.solve` does."""
            z[1:] = amplitudes = y[:count]
            if not (strength := amplitudes.dot(amplitudes) / size**2) < limit:
                raise FloatingPointError
            matrix, vector = self._system(sums, z, y[count:])
            ridge = damping * (abs(matrix.diagonal()) + floor + strength * fading)
            matrix.flat[:: len(y) + 1] += ridge
            factors, pivots, _ = dgetrf(matrix)
            found = dgetrs(factors, pivots, vector)[0]
            for _ in range(SWEEPS - 1):
                found = dgetrs(factors, pivots, vector + ridge * found)[0]
            return found

        units = np.append([largest * FLOOR**0.5] * count, self.scales.widths.numpy())
        relative = CAUTION * tolerance * (np.arange(len(units)) < count)
        options: Any = {"rtol": relative, "atol": CAUTION * tolerance * units, "mxstep": MAX_STEPS}
        path = np.tile(first, (len(leads), 1))
        for rows in (np.flatnonzero(leads > 0), np.flatnonzero(leads < 0)[::-1]):
            with warnings.catch_warnings(action="error", category=ODEintWarning):
                try:
                    if len(rows):
                        path[rows, 1:] = odeint(rates, first[1:], np.append(0, leads[rows]), **options)[1:]
                except (FloatingPointError, ODEintWarning):
                    return None
        # The absolute tolerance is fixed, so it does not follow a solution that dies away.
        resolved = abs(path[:, 1 : count + 1]).max(1).min() > units[0] / 10
        return path if resolved and np.isfinite(path).all() else None


def _evaluate(sums: Sums, rows: Array, count: int) -> Array:
    return np.stack([sums(row[: count + 1], row[count + 1 :]) for row in rows])


def _agree(found: Array, expected: Array) -> bool:
    return bool(abs(found - expected).max() <= AGREEMENT * abs(expected).max())


def _polynomial_sums(indices: Any, constants: Array) -> Sums:
    first, *columns = np.ascontiguousarray(indices.T)
    return lambda z, _: math.prod((z[column] for column in columns), start=z[first]).dot(constants)


def small_system(
    space: GridProjection, projection: Projection, groups: Sequence[Group], scales: Scales, grid: Grid | None
) -> SmallSystem | None:
    """Return the shortcut for a projection, if it has one. It still has to be checked."""
    reference = space.like[0]
    if grid is None or len(groups) > 1 or reference.size > MAX_UNKNOWNS or not reference.amplitudes.is_cpu:
        return None
    shifts = directions(groups[0].continuous, grid.ndim) if groups else torch.zeros(0, grid.ndim)
    if isinstance(projection, TabulatedProjection):
        if shifts is None and len(scales.widths) > 1:  # Velocities that do not commute cannot be added up.
            return None
        return SmallSystem(
            space, groups, scales, projection.mixing, projection.gram, _tabulated(projection), sampled=False
        )
    if shifts is None or space.samples > MAX_SAMPLES or not isinstance(space.rhs, RightHandSide):
        return None
    axes = shifts.any(0).nonzero()[:, 0].tolist()
    if not all(grid.periodic[axis] for axis in axes):
        return None
    frame = single_frame(space.basis, reference, grid, scales.amplitude)
    tests = (frame.tests if space.weights is None else frame.tests * space.weights).conj().resolve_conj()
    gram = (tests.flatten(1) @ frame.tests.flatten(1).T).real
    sums = _sampled(space.rhs, frame, tests.numpy(), shifts.numpy(), axes, grid)
    return SmallSystem(space, groups, scales, mixing([frame]), gram, sums, sampled=True)


def _tabulated(tables: TabulatedProjection) -> Callable[[Extras], Sums]:
    def bound(extras: Extras) -> Sums:
        constants = tables.sizes(extras)[:, None] * tables.constants
        return _polynomial_sums(tables.monomials[:, 1:].numpy(), constants.numpy(force=True))

    return bound


def _sampled(
    rhs: RightHandSide, frame: Frame, tests: Any, shifts: Array, axes: Sequence[int], grid: Grid
) -> Callable[[Extras], Sums]:
    index, atoms, shape = frame.slots.numpy(), frame.shapes.resolve_conj().numpy(), frame.shapes.shape[1:]
    real, dims = not frame.shapes.is_complex(), [axis - grid.ndim for axis in axes]
    rates = np.zeros((len(shifts), *shape), complex)  # Of the phase of each wave, along each velocity.
    for axis, dim in zip(axes, dims, strict=True):
        waves = math.tau * np.fft.fftfreq(grid.shape[axis], grid.spacing(axis)).reshape(-1, *[1] * (-1 - dim))
        rates -= 1j * shifts[:, axis].reshape(-1, *[1] * len(shape)) * waves
    if axes:
        atoms, tests = scipy.fft.fftn(atoms, axes=dims), scipy.fft.ifftn(tests, axes=dims)
    atoms, tests, rates = (part.reshape(len(part), math.prod(shape)) for part in (atoms, tests, rates))

    def along(transform: Callable[..., Any], values: Any) -> Any:
        for dim in dims:  # One axis at a time costs less per call.
            values = transform(values, axis=dim)
        return values

    def bound(extras: Extras) -> Sums:
        function = rhs.on_arrays(extras)

        def sums(z: Array, move: Array) -> Array:
            phases = np.exp(move.dot(rates)) if axes else np.ones(1)
            u = along(np.fft.ifft, (z[index].dot(atoms) * phases).reshape(shape))
            spectrum = along(np.fft.fft, function(u.real if real else u).reshape(shape))
            return np.asarray(tests.dot(spectrum.ravel() * phases.conj()).real)

        return sums

    return bound
