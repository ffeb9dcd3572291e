"""Kernels for rotations and reflections of the plane. Plane 0 answers to lines along axis 0."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.groups import Cyclic, DiscreteSubgroup
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.kernels import profile
from equirom.lifting.kernels.radial import REACH, Band, squared_radius
from equirom.lifting.options import as_number, as_whole

ORIENTATIONS = 8
SIGMA = 6.5  # Less blur is more equivariant, but much less lets a thin line into its perpendicular plane.
MAX_ORIENTATIONS = 360
MAX_DEGREE = 12
MAX_KAPPA = 1e4


def line_angle(frequencies: Tensor) -> Tensor:
    """Return the angle from axis 0 of the lines that have these frequencies: a quarter turn behind them."""
    return torch.atan2(-frequencies[..., 0], frequencies[..., 1].contiguous())


def choose_subgroup(orientations: int | None, subgroup: DiscreteSubgroup | None) -> DiscreteSubgroup:
    """Return `subgroup`, or else the cyclic group of that many orientations."""
    if subgroup is None:
        count = ORIENTATIONS if orientations is None else orientations
        return Cyclic(as_whole(count, "orientations", 1, MAX_ORIENTATIONS))
    if orientations is not None:
        raise ValueError("give orientations or subgroup, not both")
    if not isinstance(subgroup, DiscreteSubgroup):
        raise TypeError(f"subgroup must be a DiscreteSubgroup, such as a dihedral group, got {subgroup!r}")
    return subgroup


def subgroup_config(subgroup: DiscreteSubgroup, given: bool) -> dict[str, Any]:
    """Return the option that chose the subgroup."""
    return {"subgroup": subgroup} if given else {"orientations": len(subgroup.table)}


def require_rigid(kernel: LiftingKernel, dim: int) -> None:
    """Make sure that a kernel's subgroup is a finite group of distinct rotations and reflections."""
    subgroup = kernel.subgroup
    if subgroup.finite and subgroup.space_dim in (None, dim):
        matrices = kernel.matrices
        distinct = int((torch.cdist(matrices.flatten(1), matrices.flatten(1)) < 1e-6).sum()) == len(matrices)
        if distinct and torch.allclose(matrices @ matrices.mT, torch.eye(dim).to(matrices), atol=1e-9):
            return
    raise ValueError(
        f"subgroup must be a finite group of rotations or reflections of {dim} axes, got {subgroup!r}"
    )


class PlanarKernel(LiftingKernel):
    """A kernel of the plane that is symmetric about axis 1, along which its frequencies lie.

    Attributes
    ----------
    orientations
        The number of rotations in the subgroup.
    """

    axial = True

    def __init__(self, orientations: int | None, subgroup: DiscreteSubgroup | None) -> None:
        self._subgroup, self._given = choose_subgroup(orientations, subgroup), subgroup is not None
        require_rigid(self, 2)
        self.orientations = int((torch.linalg.det(self.matrices) > 0).sum())
        # The rim of a smaller image has fewer frequencies than there are orientations.
        self.min_size = max(4, math.ceil(self.orientations / 4) + 1)

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self._subgroup

    @property
    def dim(self) -> int:
        return 2

    @property
    def directions(self) -> Tensor:
        return self.matrices[..., 1]

    def config(self) -> dict[str, Any]:
        return subgroup_config(self.subgroup, self._given)


class WedgeKernel(PlanarKernel):
    """A sliced angular profile within a band of frequencies, so that the planes sum to the image."""

    sums_to_one = True
    profile: profile.Profile

    def __init__(self, orientations: int | None, subgroup: DiscreteSubgroup | None, band: Band) -> None:
        super().__init__(orientations, subgroup)
        self.band, self.reach, self._copies = band, band.reach, self.planes // self.orientations
        steps = line_angle(self.directions) * self.orientations / math.tau
        # Mirrors that miss the profile's axis and its translates put planes between the whole steps.
        self._on_steps = bool(((steps - steps.round()).abs() < 1e-9).all())
        self._steps = steps.round().long() % self.orientations

    def fourier(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        wedge = self.profile(line_angle(frequencies))
        return self.band.blend(wedge, frequencies, self.orientations) / self._copies

    def responses(self, frequencies: Tensor) -> Tensor:
        if not self._on_steps:
            return super().responses(frequencies)
        frequencies = self.check(frequencies)
        wedges = self.profile.translates(line_angle(frequencies))
        wedges = self.band.blend(wedges, frequencies, self.orientations)
        in_order = self._steps.equal(torch.arange(self.orientations))
        return wedges if in_order else wedges[self._steps] / self._copies

    def config(self) -> dict[str, Any]:
        return super().config() | self.band.config()


class Cake(WedgeKernel):
    """Cake wavelets: B-spline wedges in the Fourier plane, made by slicing a point mass.

    Parameters
    ----------
    orientations
        The number `N` of planes, 8 by default.
    degree
        The degree of the B-spline. 0 gives wedges with sharp walls.
    overlap
        The number of steps `2π / N` between the B-spline's knots. More makes wider wedges.
    sigma, flatness
        The width in pixels and the order of the blur that all planes share. A smaller `sigma` gives better
        equivariance between the grid's own angles, and less selectivity.
    window
        The share of the Nyquist frequency beyond which planes share again, or None.
    subgroup
        Any finite group of rotations and reflections of the plane, in place of `orientations`.
    """

    def __init__(
        self,
        orientations: int | None = None,
        *,
        degree: int = 3,
        overlap: int = 1,
        sigma: float | None = SIGMA,
        flatness: int = 1,
        window: float | None = 0.8,
        subgroup: DiscreteSubgroup | None = None,
    ) -> None:
        super().__init__(orientations, subgroup, Band(sigma, flatness, window))
        self.degree = as_whole(degree, "degree", 0, MAX_DEGREE)
        self.overlap = as_whole(overlap, "overlap", 1, self.orientations)
        self.profile = profile.spline(self.orientations, self.degree, self.overlap)

    def config(self) -> dict[str, Any]:
        return super().config() | {"degree": self.degree, "overlap": self.overlap}


class VonMises(WedgeKernel):
    """The coherent state of SE(2), `exp(κ cos θ) / I₀(κ)`, sliced over the orientations.

    Parameters
    ----------
    kappa
        The concentration. By default it is `N² / 9`, which is about as selective as a cubic cake.
    orientations, sigma, flatness, window, subgroup
        As for `Cake`.
    """

    def __init__(
        self,
        orientations: int | None = None,
        *,
        kappa: float | None = None,
        sigma: float | None = SIGMA,
        flatness: int = 1,
        window: float | None = 0.8,
        subgroup: DiscreteSubgroup | None = None,
    ) -> None:
        super().__init__(orientations, subgroup, Band(sigma, flatness, window))
        kappa = min(self.orientations**2 / 9, MAX_KAPPA) if kappa is None else kappa
        self.kappa = as_number(kappa, "kappa", 0, MAX_KAPPA)
        self.profile = profile.von_mises(self.orientations, self.kappa)

    def config(self) -> dict[str, Any]:
        return super().config() | {"kappa": self.kappa}


class Gabor(PlanarKernel):
    """A plane wave under a round Gaussian: `k̂ = exp(-σ²|ω - ω₀|²/2)`. Its planes do not sum to the image.

    Parameters
    ----------
    wavelength
        The wave's period in pixels.
    sigma
        The Gaussian's width in pixels. The default, a quarter of the wavelength, is narrow enough that the
        default kernel loses no frequency.
    orientations, subgroup
        As for `Cake`.
    """

    def __init__(
        self,
        orientations: int | None = None,
        *,
        wavelength: float = 4.0,
        sigma: float | None = None,
        subgroup: DiscreteSubgroup | None = None,
    ) -> None:
        super().__init__(orientations, subgroup)
        self.wavelength = as_number(wavelength, "wavelength", 2)
        self.sigma = as_number(self.wavelength / 4 if sigma is None else sigma, "sigma", 0.1)
        self.reach = math.ceil(2 * REACH * self.sigma)
        self.min_size = max(4, math.ceil(self.wavelength))

    def fourier(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        offset = frequencies - frequencies.new_tensor([0, math.tau / self.wavelength])
        return torch.exp(squared_radius(offset) * (-(self.sigma**2) / 2))

    def config(self) -> dict[str, Any]:
        return super().config() | {"wavelength": self.wavelength, "sigma": self.sigma}


class Delta(LiftingKernel):
    """The trivial way to sum to the image: each of `N` planes is the image over `N`.

    It takes `orientations`, or any discrete `subgroup`.
    """

    sums_to_one, reach, min_size = True, 0, 1

    def __init__(self, orientations: int | None = None, *, subgroup: DiscreteSubgroup | None = None) -> None:
        self._subgroup, self._given = choose_subgroup(orientations, subgroup), subgroup is not None

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self._subgroup

    @property
    def directions(self) -> Tensor:
        return torch.zeros(self.planes, 1, dtype=torch.float64)

    def fourier(self, frequencies: Tensor) -> Tensor:
        return torch.full_like(self.check(frequencies)[..., 0], 1 / self.planes)

    def config(self) -> dict[str, Any]:
        return subgroup_config(self.subgroup, self._given)
