"""A kernel for any point group, found by minimising van de Geijn's losses in the Fourier domain."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from equirom.groups import AccuracyWarning, DiscreteSubgroup
from equirom.groups.tensors import as_vector, chunks
from equirom.lifting.design.orbits import SAME, SPAN, Orbits
from equirom.lifting.design.sphere import Sphere
from equirom.lifting.design.table import Table
from equirom.lifting.kernel import LiftingKernel, linear_parts
from equirom.lifting.kernels.planar import SIGMA, choose_subgroup
from equirom.lifting.kernels.radial import Band, squared_radius
from equirom.lifting.options import as_number, as_whole

if TYPE_CHECKING:
    from equirom.lifting.design.loss import Loss

TERMS = ("reconstruction", "localisation", "smoothness")
FINEST = math.pi / 2  # The frequency at the middle of the finest band of scales.
RINGS, RINGS_PER_RUNG = {1: 12, 2: 12, 3: 6}, 6
MAX_SAMPLES = 1 << 24  # Free values times planes. Time and memory grow in proportion.
LEAST_SUM = 0.5  # Dividing by a smaller sum of planes would magnify their tails.
RUNAWAY = -1.0  # Values below this are cancelling one another.


class DesignedKernel(LiftingKernel):
    """The minimiser, from a random start, of `reconstruction + localisation · V + smoothness · mean |∇k̂|²`.

    `reconstruction` is the mean of `(1 - Σ_h k̂(hᵀω))²`, and `V` is the mean squared distance from a target
    frequency under `p ∝ |k̂|^power`. The result is divided by its sum over the planes, so that they add up
    to the image exactly.

    Parameters
    ----------
    subgroup
        Any discrete subgroup that acts linearly on 1, 2 or 3 axes, apart from shifts.
    orientations
        The order of a cyclic group, in place of `subgroup`. The default is 8.
    localisation, smoothness
        The weights of the two penalties.
    power
        2 or 1. With 1 and no smoothness the optimum is the sharp wedge.
    signed
        Whether `k̂` may be negative. On many subgroups the loss then has no minimum.
    direction
        The direction of the target frequency, `(d,)`. By default, the last axis that the subgroup turns.
    radii, resolution
        Where `k̂` has free values: at these increasing radii, in this many steps around a great circle.
    sigma, window
        As for `Cake`. With scales, `sigma` is at least half the longest wavelength.
    seed, iterations
        The seed of the start, and the most steps of L-BFGS.
    values
        An earlier result, `(radius, direction)`, which is taken as it is.
    """

    sums_to_one = True

    @torch.inference_mode(False)
    def __init__(
        self,
        subgroup: DiscreteSubgroup | None = None,
        *,
        orientations: int | None = None,
        localisation: float = 0.1,
        smoothness: float = 0.002,
        power: int = 2,
        signed: bool = False,
        direction: Sequence[float] | None = None,
        radii: Sequence[float] | None = None,
        resolution: int | None = None,
        sigma: float | None = SIGMA,
        window: float | None = 0.8,
        seed: int = 0,
        iterations: int = 3000,
        values: Tensor | None = None,
    ) -> None:
        self._subgroup = choose_subgroup(orientations, subgroup)
        self.localisation = as_number(localisation, "localisation", 0, 100)
        self.smoothness = as_number(smoothness, "smoothness", 0, 100)
        self.power, self.signed = as_whole(power, "power", 1, 2), signed
        if not isinstance(signed, bool) or (signed and power == 1):
            raise ValueError(f"signed must be False, or True with power=2, got {signed!r} with power={power}")
        self.seed, self.iterations = as_whole(seed, "seed", 0), as_whole(iterations, "iterations", 1)
        self._orbits = orbits = self._geometry(direction)
        self.direction = (
            orbits.default_direction() if direction is None else as_vector(direction, "direction")
        )
        # The frequencies at the middle of the finest and the coarsest band are the target over these.
        self._least, self._greatest = (float(level.exp()) for level in orbits.levels.aminmax())
        self._target = self.direction / self.direction.norm() * FINEST * self._least
        self._table = self._nodes(radii, resolution)
        self.band = Band(sigma, 1, window)
        if orbits.rung and self.band.sigma:
            self.band = Band(max(self.band.sigma, math.pi / FINEST * self._greatest / self._least), 1, window)
        self.reach = self.band.reach
        flat = self._optimise() if values is None else as_vector(torch.as_tensor(values).flatten(), "values")
        if len(flat) != len(self._table.nodes):
            raise ValueError(
                f"values must hold {len(self._table.nodes)} numbers, got {len(flat)}; leave it out"
            )
        self.values, self._moved = flat.view(len(self._table.radii), -1), self._table.moved(flat, orbits.maps)

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self._subgroup

    @property
    def dim(self) -> int:
        return self._dim

    @cached_property
    def losses(self) -> dict[str, float]:
        """The three unweighted losses of the optimum, before its sum was made exact."""
        terms, _ = self._loss().terms(self.values.flatten().numpy())
        return dict(zip(TERMS, terms.tolist(), strict=True))

    def fourier(self, frequencies: Tensor) -> Tensor:
        frequencies, maps = self.check(frequencies), self._orbits.neighbours
        rows = frequencies.reshape(-1, self.dim)
        own = int((maps - torch.eye(self.dim)).norm(dim=(1, 2)).argmin())
        # Of a subgroup that outruns its window, only the planes at the ends take over or share anything.
        copies = self._shared if self._orbits.closed else self._copies
        parts = [copies(rows[part], maps)[own] for part in chunks(len(rows), len(maps))]
        return torch.cat([rows[:0, 0], *parts]).reshape(frequencies.shape[:-1])

    def responses(self, frequencies: Tensor) -> Tensor:
        frequencies, orbits = self.check(frequencies), self._orbits
        rows = frequencies.reshape(-1, self.dim)
        if orbits.closed:
            values = self._shared(rows, orbits.maps)
        else:
            shares = self._ends.to(rows)[:, None]
            if orbits.rung:
                values = self._ladder(rows)
            else:  # What the window misses goes mostly to its nearer end.
                values, moved = self._copies(rows, orbits.maps), rows @ orbits.maps.to(rows)
                shares = (
                    shares / (SAME + orbits.squared_distance(moved, self._target.to(rows), self._target)) ** 2
                )
            values = values + shares / shares.sum(0) * (1 - values.sum(0))
        return values.reshape(len(values), *frequencies.shape[:-1])

    def _copies(self, rows: Tensor, maps: Tensor) -> Tensor:
        """Return the optimum at `rows @ maps`, `(n, rows)`, over its sum unless that has no end of terms."""
        if maps is self._orbits.maps and self._moved is not None:
            values = self._table.at(self._moved, rows)
        else:
            values = self._table.at(self.values.flatten(), rows @ maps.to(rows))
        return (
            values / values.sum(0).clamp_min(LEAST_SUM)
            if self._orbits.closed or self._orbits.rung
            else values
        )

    def _shared(self, rows: Tensor, maps: Tensor) -> Tensor:
        """Return copies that sum to 1 at every frequency, and are all equal outside the band."""
        values = self._copies(rows, maps)
        return self.band.blend(values + (1 - values.sum(0)) / len(maps), rows, len(maps))

    def _ladder(self, rows: Tensor) -> Tensor:
        """Return copies of which the finest and the coarsest take over the scales beyond them."""
        levels, margin = self._orbits.levels, math.exp(SPAN * self._orbits.rung)
        square, (maps, heirs) = squared_radius(rows), self._orbits.extended
        radius = square.sqrt()[:, None]
        ray = torch.where(radius > 0, rows / radius, (self._target / self._target.norm()).to(rows))
        copies = self._copies(
            ray * radius.clamp(FINEST * self._least / self._greatest / margin, FINEST * margin), maps
        )
        values = copies.new_zeros(len(levels), len(rows)).index_add(0, heirs.to(rows.device), copies)
        for level, kept in (levels.min(), self.band.below(square)), (levels.max(), self.band.above(square)):
            end = ((levels - level).abs() < SAME).nonzero()[:, 0].to(rows.device)
            values = values.index_copy(0, end, torch.lerp(values[end].mean(0), values[end], kept))
        return values

    @cached_property
    @torch.inference_mode(False)
    def _ends(self) -> Tensor:
        """Whether a generator leads from each plane out of the window, `(N,)`."""
        group, maps = self.subgroup, self._orbits.maps
        steps = linear_parts(group, torch.cat([group.letters, group.inverse(group.letters)]), self.dim)
        gaps = torch.cdist((steps[:, None] @ maps).flatten(2), maps.flatten(1)[None], p=1).amin(-1)
        return torch.any(gaps > SAME * maps.norm(dim=(1, 2)), 0)

    def _geometry(self, direction: Sequence[float] | None) -> Orbits:
        self._dim: int = super().dim
        if direction is not None:
            vector, fixed = as_vector(direction, "direction"), self.subgroup.space_dim
            if not vector.any() or fixed not in (None, len(vector)):
                raise ValueError(
                    f"direction must be {self._dim} numbers that are not all zero, got {direction}"
                )
            self._dim = len(vector)
        if self._dim not in RINGS:
            raise ValueError(f"subgroup must act on 1, 2 or 3 axes, got {self.subgroup!r} on {self._dim}")
        maps = self.matrices
        if len(maps) > 1 and (maps - maps[0]).abs().max() < SAME:
            raise ValueError(
                f"subgroup must turn, reflect, shear or scale frequencies, but {self.subgroup!r} only shifts; "
                "for the steps of a cylinder, use the kernel 'cylinder'"
            )
        return Orbits(maps, self.subgroup.finite)

    def _nodes(self, radii: Sequence[float] | None, resolution: int | None) -> Table:
        orbits, pole = self._orbits, self._target / self._target.norm()
        if resolution is None:  # In the plane, a whole number of steps in each half of a wedge.
            halves = 2 * orbits.directions(pole)
            resolution = halves * max(4, math.ceil(128 / halves)) if self.dim == 2 else 48
        if (steps := as_whole(resolution, "resolution", 8, 1 << 16 if self.dim < 3 else 512)) % 2:
            raise ValueError(f"resolution must be even, got {resolution}")
        if radii is not None:
            rings = as_vector(radii, "radii")
            if rings[0] <= 0 or (rings.diff() <= 0).any():
                raise ValueError(f"radii must be positive and increasing, got {radii}")
        elif orbits.rung:
            places = torch.arange(-SPAN * RINGS_PER_RUNG, SPAN * RINGS_PER_RUNG).double() + 0.5
            rings = self._target.norm() * (places * orbits.rung / RINGS_PER_RUNG).exp()
        else:
            rings = math.pi * torch.logspace(-5, 0, RINGS[self.dim], base=2, dtype=torch.float64)
        sphere = Sphere(pole, steps)
        if (samples := len(rings) * len(sphere.area) * len(orbits.neighbours)) > MAX_SAMPLES:
            raise ValueError(
                f"this design has {samples:,} values times planes, over the limit of {MAX_SAMPLES:,}; lower "
                "resolution, or give fewer radii or a smaller subgroup"
            )
        return Table(sphere, rings, band=bool(orbits.rung))

    def _loss(self) -> "Loss":
        from equirom.lifting.design.loss import Loss  # SciPy's optimisers would slow every start.

        return Loss(self._table, self._orbits, self._target, self.power)

    def _optimise(self) -> Tensor:
        weights = self.localisation, self.smoothness
        values, converged = self._loss().minimise(*weights, self.signed, self.seed, self.iterations)
        if self.signed and values.min() < RUNAWAY:
            raise ValueError(
                f"with signed=True the loss on {self.subgroup!r} falls by setting large values of opposite "
                "sign against each other; use signed=False, or raise smoothness"
            )
        if not converged:
            message = f"the design had not settled after iterations={self.iterations}; allow more"
            warnings.warn(message, AccuracyWarning, stacklevel=4)
        return torch.from_numpy(values)

    def config(self) -> dict[str, Any]:
        names = (
            "subgroup",
            "localisation",
            "smoothness",
            "power",
            "signed",
            "direction",
            "seed",
            "iterations",
        )
        nodes = {"radii": self._table.radii, "resolution": self._table.sphere.steps, "values": self.values}
        band = {"sigma": self.band.sigma, "window": self.band.window}
        return {name: getattr(self, name) for name in names} | {"orientations": None} | nodes | band


def design_kernel(subgroup: DiscreteSubgroup | None = None, **options: Any) -> DesignedKernel:
    """Return the optimal kernel for a subgroup. `options` are those of `DesignedKernel`."""
    return DesignedKernel(subgroup, **options)
