"""Kernels for SIM(2). Plane `s N + j` has scale `ratioˢ` and orientation `j`; the finest scale is first."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.groups import ScaleOrientations, ScaleRotation
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.kernels.planar import MAX_DEGREE, MAX_ORIENTATIONS, line_angle
from equirom.lifting.kernels.profile import spline
from equirom.lifting.kernels.radial import Band, squared_radius
from equirom.lifting.options import as_number, as_whole

MAX_SCALES = 32


class MultiscaleKernel(LiftingKernel):
    """A kernel that is symmetric about axis 1, on a window of the scales and orientations."""

    axial = True

    def __init__(self, orientations: int, scales: int, ratio: float, wavelength: float) -> None:
        self.orientations = as_whole(orientations, "orientations", 1, MAX_ORIENTATIONS)
        self.scales = as_whole(scales, "scales", 1, MAX_SCALES)
        self.ratio, self.wavelength = (
            as_number(ratio, "ratio", 1.01, 16),
            as_number(wavelength, "wavelength", 2, 256),
        )
        window = (0, self.scales - 1)
        self._subgroup = ScaleOrientations(self.orientations, self.ratio, window, parent=ScaleRotation())
        self._longest = self.wavelength * self.ratio ** (self.scales - 1)
        self.reach = math.ceil(2 * self._longest)
        self.min_size = max(4, math.ceil(self._longest / 4), math.ceil(self.orientations / 4) + 1)

    @property
    def subgroup(self) -> ScaleOrientations:
        return self._subgroup

    @property
    def directions(self) -> Tensor:
        return self.matrices[..., 1]

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("orientations", "scales", "ratio", "wavelength")}


class MultiscaleCake(MultiscaleKernel):
    """B-splines in angle times B-splines in log radius, whose planes sum to the image.

    The finest and the coarsest scale take over all scales beyond them. The orientations of the coarsest
    share the lowest frequencies equally, and those of the finest share what the window removes.

    Parameters
    ----------
    orientations, scales
        The numbers of each.
    ratio
        The factor between neighbouring scales.
    wavelength
        The period in pixels at the middle of the finest band.
    degree, overlap, window
        As for `Cake`. The degree holds for the radial bands too.
    """

    sums_to_one = True

    def __init__(
        self,
        orientations: int = 8,
        *,
        scales: int = 4,
        ratio: float = 2.0,
        wavelength: float = 4.0,
        degree: int = 3,
        overlap: int = 1,
        window: float | None = 0.8,
    ) -> None:
        super().__init__(orientations, scales, ratio, wavelength)
        self.degree = as_whole(degree, "degree", 0, MAX_DEGREE)
        self.overlap = as_whole(overlap, "overlap", 1, self.orientations)
        self.band = Band(self._longest / 2, 1, window)
        self._wedge = spline(self.orientations, self.degree, self.overlap)
        # The ladder is laid on a circle with enough spare steps at both ends that no band wraps around.
        self._spare = self.degree // 2 + 1
        self._rung = spline(self.scales + 4 * self._spare, self.degree)

    def fourier(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        return self._wedge(line_angle(frequencies)) * self._rung(self._place(squared_radius(frequencies)))

    def responses(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        square, last = squared_radius(frequencies), self.scales - 1
        rungs = self._rung.translates(self._place(square))
        bands, beyond = rungs[: self.scales].clone(), rungs[self.scales :].chunk(2)
        bands[last] += beyond[0].sum(0)
        bands[0] += beyond[1].sum(0)
        directional = bands.clone()
        directional[last] *= self.band.above(square)
        directional[0] *= self.band.below(square)
        wedges, shared = self._wedge.translates(line_angle(frequencies)), bands - directional
        return torch.addcmul(shared[:, None] / self.orientations, directional[:, None], wedges).flatten(0, 1)

    def _place(self, square: Tensor) -> Tensor:
        """Return the angle on the ladder's circle that stands for each squared radius."""
        relative = square.clamp(min=torch.finfo(square.dtype).tiny) * (self.wavelength / math.tau) ** 2
        steps = relative.log() / (-2 * math.log(self.ratio))
        return steps.clamp(-self._spare, self.scales - 1 + self._spare) * (math.tau / self._rung.order)

    def config(self) -> dict[str, Any]:
        return super().config() | {"degree": self.degree, "overlap": self.overlap, "window": self.band.window}


class Cauchy(MultiscaleKernel):
    """The coherent state of SIM(2): `(ω·e₁)ᵐ (ω·e₂)ᵐ exp(-ω·η)` on a cone, scaled to a peak of 1.

    The planes of the coarsest scale also share the frequencies below the ladder, and those of the finest
    share the frequencies above it. That makes the lift invertible, but the planes do not sum to the image.

    Parameters
    ----------
    order
        The power `m`. More makes it narrower, in angle and in scale.
    half_angle
        Half the opening of the cone. By default it is one step `2π / N`, and at most `π / 3`.
    orientations, scales, ratio, wavelength
        As for `MultiscaleCake`.
    """

    def __init__(
        self,
        orientations: int = 8,
        *,
        scales: int = 4,
        ratio: float = 2.0,
        wavelength: float = 4.0,
        order: float = 4,
        half_angle: float | None = None,
    ) -> None:
        super().__init__(orientations, scales, ratio, wavelength)
        self.order = as_number(order, "order", 0.5)
        half_angle = math.tau / max(self.orientations, 6) if half_angle is None else half_angle
        self.half_angle = as_number(half_angle, "half_angle", 1e-3, math.pi / 2)

    def fourier(self, frequencies: Tensor) -> Tensor:
        across, along = (self.check(frequencies) * (self.wavelength / math.tau)).unbind(-1)
        walls = along**2 - (across / math.tan(self.half_angle)) ** 2
        inside = (along > 0) & (walls > 0)
        exponent = torch.where(inside, walls, 1).log() + 2 * (1 - along.abs())
        return torch.exp(self.order * exponent) * inside

    def responses(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        square, band = squared_radius(frequencies), Band(self._longest / math.pi, 0, 4 / self.wavelength)
        rest = square.new_zeros(self.scales, 1, *square.shape)
        rest[0] += 1 - band.below(square)
        rest[-1] += 1 - band.above(square)
        wavelets = super().responses(frequencies).unflatten(0, (self.scales, self.orientations))
        return torch.add(wavelets, rest, alpha=1 / self.orientations).flatten(0, 1)

    def config(self) -> dict[str, Any]:
        return super().config() | {"order": self.order, "half_angle": self.half_angle}
