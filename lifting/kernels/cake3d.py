"""Cake wavelets in three dimensions, after Janssen et al. (2018)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Legendre
from torch import Tensor
from torch.nn.functional import normalize

from equirom.groups import DiscreteSubgroup, Icosahedral, Octahedral, Tetrahedral
from equirom.groups.tensors import as_vector
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.kernels.planar import choose_subgroup, require_rigid, subgroup_config
from equirom.lifting.kernels.radial import Band, squared_radius
from equirom.lifting.options import as_number, as_whole
from equirom.lifting.transform.twins import Twins

SOLIDS = {12: Tetrahedral, 24: Octahedral, 60: Icosahedral}
OBLIQUE = (1 + math.sqrt(2), 1.0, 1.0)  # The cube turns it into the corners of a rhombicuboctahedron.
ENOUGH_LINES = 12
CUT = 1e-6  # The heat kernel's series ends where its terms fall below this.
FLOOR = 1e-4  # Added to the even part, so that its sum over the planes is positive whatever was cut.


class Cake3D(LiftingKernel):
    """Plane `j` answers to lines along `h_j axis`: its real part to the line, its imaginary part to its ends.

    The profile is axially symmetric, with the spherical harmonic coefficients
    `[P_l(0) + (1 - (-1)ˡ)/2] √((2l + 1)/4π) exp(-l(l + 1)s)`. Its even part is divided by its sum over the
    planes, and its odd part loses its mean over them, so that the planes sum to the volume.

    Parameters
    ----------
    orientations
        12, 24 (the default) or 60, for the tetrahedral, octahedral or icosahedral group.
    axis
        The direction of the lines in plane 0. Along an axis of the group, several planes are equal. So it
        is axis 0 by default only if that leaves 12 lines, or one for every two planes, and 30° off otherwise.
    spread
        The diffusion time `s` on the sphere. Less is more selective.
    sigma, flatness, window
        As for `Cake`.
    subgroup
        Any finite group of rotations of space, in place of `orientations`.
    """

    sums_to_one = True
    axial = True

    def __init__(
        self,
        orientations: int | None = None,
        *,
        axis: Sequence[float] | None = None,
        spread: float = 0.1,
        sigma: float | None = 4.0,
        flatness: int = 1,
        window: float | None = 0.8,
        subgroup: DiscreteSubgroup | None = None,
    ) -> None:
        self._given = subgroup is not None
        if subgroup is None:
            count = as_whole(24 if orientations is None else orientations, "orientations", 1)
            if count not in SOLIDS:
                raise ValueError(f"orientations must be 12, 24 or 60 in 3-D, got {count}; or give a subgroup")
            orientations, subgroup = None, SOLIDS[count]()
        self._subgroup = choose_subgroup(orientations, subgroup)
        require_rigid(self, 3)
        if axis is None:
            lines = len(Twins(self.matrices[..., 0]).up_to_sign()[0])
            axis = (1.0, 0.0, 0.0) if lines >= min(self.planes / 2, ENOUGH_LINES) else OBLIQUE
        self.axis = as_vector(axis, "axis")
        if len(self.axis) != 3 or not self.axis.any():
            raise ValueError(f"axis must be three numbers that are not all zero, got {axis}")
        self.spread, self.band = as_number(spread, "spread", 0.02, 1), Band(sigma, flatness, window)
        self.reach, self._series = self.band.reach, _power_series(self.spread)
        self._lines, self._rows, self._signs = Twins(self.directions).up_to_sign()

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self._subgroup

    @property
    def dim(self) -> int:
        return 3

    @property
    def directions(self) -> Tensor:
        return self.matrices @ normalize(self.axis, dim=0)

    def fourier(self, frequencies: Tensor) -> Tensor:
        return self._along(frequencies, normalize(self.axis, dim=0))

    def responses(self, frequencies: Tensor) -> Tensor:
        return self._along(frequencies, None)

    def _along(self, frequencies: Tensor, direction: Tensor | None) -> Tensor:
        """Return the response of the plane with this direction, or else of all planes."""
        frequencies = self.check(frequencies)
        rows, count = frequencies.reshape(-1, 3).double(), len(self._rows)
        units = rows / squared_radius(rows).clamp(min=torch.finfo(rows.dtype).tiny).sqrt()[:, None]
        even, odd = self._parts(self._lines.to(units) @ units.mT)
        choice = torch.eye(len(even))[self._rows].to(units)
        signed = choice * self._signs.to(units)[:, None]
        total, mean = choice.sum(0) @ even, signed.mean(0) @ odd
        if direction is None:
            wedges = choice @ (even / total) + (signed - signed.mean(0)) @ odd / count
        else:
            even, odd = self._parts(units @ direction.to(units))
            wedges = even / total + (odd - mean) / count
        values = self.band.blend(wedges, rows, count).to(frequencies.dtype)
        return values.reshape(values.shape[:-1] + frequencies.shape[:-1])

    def _parts(self, cosine: Tensor) -> tuple[Tensor, Tensor]:
        """Return the even and the odd part of the profile, whose mean over the sphere is 1."""
        square, parts = cosine * cosine, []
        for series in self._series.to(cosine).view(-1, 2).flip(0).mT:
            value = series[0]
            for coefficient in series[1:]:
                value = torch.addcmul(coefficient, value, square)
            parts.append(value)
        return parts[0] + FLOOR, parts[1] * cosine

    def config(self) -> dict[str, Any]:
        group = subgroup_config(self.subgroup, self._given)
        return group | {"axis": self.axis.tolist(), "spread": self.spread} | self.band.config()


def _power_series(spread: float) -> Tensor:
    """Return the profile as a series in the cosine from its axis, with an even number of terms."""
    degrees = np.arange(2 * math.ceil(math.sqrt(-math.log(CUT) / spread) / 2) + 2)
    equator = np.polynomial.legendre.legvander(0.0, degrees[-1])[0]
    weights = (equator + degrees % 2) * (2 * degrees + 1) * np.exp(-degrees * (degrees + 1) * spread)
    return torch.tensor(Legendre(weights).convert(kind=np.polynomial.Polynomial).coef)
