"""Layers that solve a PDE on `Rᵈ ⋊ parent` for unit time, with learned coefficients (Smets et al. 2023).

Coefficients belong to the left-invariant directions `A_k`: first the `d` axes of space as each plane's own
element moves them, then the parent's velocity axes. With `N` orientations these are along the plane's lines,
across them, and turning, in pixels and radians. The score keeps its edge values beyond its edges.
"""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Parameter

from equirom.groups import DiscreteSubgroup
from equirom.groups.tensors import as_count
from equirom.lifting.layers.base import Layer, Tables, as_flag, autocasting, built_on_cpu
from equirom.lifting.layers.fibre import SAME, Chart, interpolation, plane_weights
from equirom.lifting.layers.ops.correlation import slide
from equirom.lifting.layers.ops.morphology import extremum
from equirom.lifting.layers.ops.plain import extend, mix
from equirom.lifting.layers.pooling import ScoreNorm
from equirom.lifting.layers.stencils import Band, Stencils, as_size, ball, cubic, outer
from equirom.lifting.options import as_number

BUMP_WIDTH = 1.0  # In planes. Wider Gaussians interpolate better, but lose digits in single precision.
MAX_LOG = 30.0  # Metrics and costs are held below e to this power, so that no gradient overflows.


def _precise(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _without_autocast(values: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(values.device.type, enabled=False) if autocasting(values) else nullcontext()


class Evolution(Layer, ABC):
    """A step that evolves each channel alone, in at least single precision."""

    shown: ClassVar[tuple[str, ...]] = ("in_channels",)

    def __init__(self, subgroup: DiscreteSubgroup, channels: int) -> None:
        super().__init__(subgroup, as_count(channels, "channels"))
        self.chart = Chart(self.fibre)
        # A pixel along each axis of space, and the distance between planes along the others.
        self.units = [1.0] * self.dim + self.chart.spacing.tolist()

    def forward(self, score: Tensor) -> Tensor:
        """Return the score after unit time."""
        self.check(score, self._coefficients())
        with _without_autocast(score):
            return self._evolve(_precise(score), _precise(self._coefficients())).to(score.dtype)

    @abstractmethod
    def _coefficients(self) -> Tensor:
        """Return the learned parameter, `(channels, d + m)`."""

    @abstractmethod
    def _evolve(self, score: Tensor, coefficients: Tensor) -> Tensor:
        """Solve the equation. Both arguments are in single or double precision."""


class Convection(Evolution):
    """Solves `∂U/∂t = -Σ c_k A_k U`, whose solution is `U(g exp(-c))`.

    Space is interpolated by cubics, and the fibre by Gaussians. Shifts may have any length, and turns may
    reach the furthest plane.

    Attributes
    ----------
    velocity
        `c`, `(channels, d + m)`.
    """

    @built_on_cpu
    def __init__(self, subgroup: DiscreteSubgroup, channels: int) -> None:
        super().__init__(subgroup, channels)
        dim, nodes, widths, inverse = self.dim, *self.chart.cardinals(BUMP_WIDTH)
        generators = torch.zeros(len(self.units), dim + 1, dim + 1, dtype=torch.float64)
        generators[:dim, :dim, dim], generators[dim:, :dim, :dim] = torch.eye(dim), self.chart.generators()
        self.tables = Tables(
            generators=generators,
            matrices=self.fibre.matrices,
            products=self.fibre.products[:, self.chart.rows],
            nodes=nodes,
            widths=widths,
            inverse=inverse,
        )
        self.velocity = Parameter(torch.empty(channels, len(self.units)))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw velocities of up to a pixel and half a plane."""
        self.velocity.uniform_(-1, 1).mul_(self.velocity.new_tensor(self.units))[:, self.dim :] /= 2

    def _coefficients(self) -> Tensor:
        return self.velocity

    def _evolve(self, score: Tensor, coefficients: Tensor) -> Tensor:
        tables, dim, space = self.tables, self.dim, score.shape[3:]
        weights = interpolation(-coefficients[:, dim:], tables["nodes"], tables["widths"], tables["inverse"])
        turned = plane_weights(weights[:, None], tables["products"]) @ score.flatten(3)
        motions = torch.linalg.matrix_exp(-torch.tensordot(coefficients, tables["generators"], 1))
        shifts = (tables["matrices"] * motions[:, None, None, :dim, dim]).sum(-1)
        first, factors = cubic(shifts.flatten(0, 1))
        indices = [first[:, a, None] + torch.arange(n + 3, device=score.device) for a, n in enumerate(space)]
        kernels = outer(list(factors.unbind(1))).view(-1, 1, *[4] * dim)
        windows = extend(turned.flatten(1, 2).unflatten(2, space), indices)
        return slide(windows, kernels, [0] * dim).reshape(score.shape)


class Spreading(Evolution):
    """A step whose kernel depends on the distance `ρ² = Σ m_k c_k²`, where `c` is the group's logarithm.

    Parameters
    ----------
    subgroup, channels
        The point group, and the number of channels.
    kernel_size
        The odd diameter in pixels at which the kernel is cut off.
    fibre_size
        The same along the fibre, in planes. By default it is `kernel_size`.

    Attributes
    ----------
    log_metric
        `log m`, `(channels, d + m)`.
    """

    shown: ClassVar[tuple[str, ...]] = ("in_channels", "kernel_size", "fibre_size")

    @built_on_cpu
    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        channels: int,
        kernel_size: int = 5,
        *,
        fibre_size: int | None = None,
    ) -> None:
        super().__init__(subgroup, channels)
        self.kernel_size = as_size(kernel_size, "kernel_size", self.dim)
        self.fibre_size = as_size(kernel_size if fibre_size is None else fibre_size, "fibre_size", 1)
        chart, taps = self.chart, ball(kernel_size, self.dim)
        count = int(((chart.velocities / chart.spacing).norm(dim=1) < self.fibre_size / 2 - SAME).sum())
        # Taps lie on the grid of the plane that they read, so that all planes which read it share them.
        offsets = taps @ self.fibre.matrices.mT
        self.tables = Tables(
            squares=chart.logarithms(count, taps).square(),
            sources=self.fibre.products[:, chart.rows[:count]],
            offsets=offsets.where((offsets - offsets.round()).abs() > SAME**2, offsets.round()),
        )
        self.log_metric = Parameter(torch.empty(channels, len(self.units)))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw metrics for which `ρ = 1` lies between half a pixel and one, or planes, along each direction."""
        self.log_metric.uniform_(0, 1.5).sub_(2 * self.log_metric.new_tensor(self.units).log())

    def _coefficients(self) -> Tensor:
        return self.log_metric

    def _squares(self, log_metric: Tensor) -> Tensor:
        """Return `ρ²`, `(channel, relative, tap)`."""
        return (self.tables["squares"] * log_metric.clamp(max=MAX_LOG).exp()[:, None, None]).sum(-1)


class Diffusion(Spreading):
    """Solves `∂U/∂t = Σ A_k² U / 4m_k`, by the mean with the weights `exp(-ρ²)`. See `Spreading`."""

    @built_on_cpu
    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        channels: int,
        kernel_size: int = 5,
        *,
        fibre_size: int | None = None,
    ) -> None:
        super().__init__(subgroup, channels, kernel_size, fibre_size=fibre_size)
        taps = torch.eye(self.tables["offsets"].shape[1], dtype=torch.float64)
        self.stencils = Stencils(self.fibre, taps, kernel_size, margin=1)

    def _evolve(self, score: Tensor, coefficients: Tensor) -> Tensor:
        weights, sources = (-self._squares(coefficients)).exp(), self.tables["sources"]
        shares = (sources >= 0) / (weights.sum(-1)[:, None] * (sources >= 0)).sum(-1, keepdim=True)
        padded = {band: self._padded(score, band) for band in self.stencils.bands}
        total = torch.zeros_like(score)
        for r in range(sources.shape[1]):

            def respond(band: Band, r: int = r) -> Tensor:
                kernels = torch.tensordot(weights[:, r], band["stencils"], ([1], [1]))
                blurred = slide(padded[band], kernels.flatten(0, 1)[:, None], [0] * self.dim, band.step)
                return torch.unflatten(blurred, 1, kernels.shape[:2])

            blurred = self.stencils(respond).index_select(2, sources[:, r].clamp(min=0))
            total = total.addcmul(blurred, shares[..., r].view(-1, self.planes, *[1] * self.dim))
        return total

    def _padded(self, score: Tensor, band: Any) -> Tensor:
        pads = [band.step * (size // 2) for size in band["stencils"].shape[2:]]
        axes = zip(score.shape[3:], pads, strict=True)
        indices = [torch.arange(-pad, n + pad, device=score.device) for n, pad in axes]
        return extend(self.stencils.select(score, band).flatten(1, 2), indices)


class Morphology(Spreading):
    """A step with the kernel `k = (2α - 1) (ρ / 2α)^(2α / (2α - 1))`, for `alpha` from 0.55 to 1. See `Spreading`."""

    shown = (*Spreading.shown, "alpha")
    sign: ClassVar[int]

    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        channels: int,
        kernel_size: int = 5,
        *,
        fibre_size: int | None = None,
        alpha: float = 0.65,
    ) -> None:
        super().__init__(subgroup, channels, kernel_size, fibre_size=fibre_size)
        self.alpha = as_number(alpha, "alpha", 0.55, 1)

    def _evolve(self, score: Tensor, coefficients: Tensor) -> Tensor:
        power, squares = (
            self.alpha / (2 * self.alpha - 1),
            self._squares(coefficients) / (2 * self.alpha) ** 2,
        )
        costs = (2 * self.alpha - 1) * squares.clamp(max=math.exp(MAX_LOG / power)) ** power
        return extremum(score, costs, self.tables["offsets"], self.tables["sources"], self.sign)


class Dilation(Morphology):
    """Solves `∂U/∂t = (Σ (A_k U)² / m_k)^α`, by `max_q U(g q) - k(q)`. See `Morphology`."""

    sign = 1


class Erosion(Morphology):
    """Solves `∂U/∂t = -(Σ (A_k U)² / m_k)^α`, by `min_q U(g q) + k(q)`. See `Morphology`."""

    sign = -1


class PDELayer(Layer):
    """Convection, dilation and erosion of each channel, then mixing of channels and normalisation.

    Dilation and erosion are split additively: both act on the convected score, and their results are averaged.
    It maps a real score `(B, C, N, *space)` to `(B, C', N, *space)`, and needs no activation function.

    Parameters
    ----------
    subgroup
        The point group, such as `kernel.subgroup`.
    in_channels, out_channels
        `C` and `C'`.
    kernel_size, fibre_size
        The odd diameters of the kernels, in pixels and in planes. By default they are equal.
    alpha
        From 0.55 to 1. The kernels of dilation and erosion go from nearly flat to parabolic.
    diffusion
        Whether a diffusion follows the convection.
    normalise
        Whether to end with `ScoreNorm`.

    Attributes
    ----------
    convection, diffusion, dilation, erosion, norm
        The steps. One that is left out is the identity.
    weight
        The mixing, `(C', C)`.
    """

    shown = ("in_channels", "out_channels")

    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 5,
        *,
        fibre_size: int | None = None,
        alpha: float = 0.65,
        diffusion: bool = False,
        normalise: bool = True,
    ) -> None:
        super().__init__(subgroup, as_count(in_channels, "in_channels"))
        self.out_channels, skip = as_count(out_channels, "out_channels"), torch.nn.Identity()
        shared = (subgroup, in_channels, kernel_size)
        self.convection = Convection(subgroup, in_channels)
        self.diffusion = (
            Diffusion(*shared, fibre_size=fibre_size) if as_flag(diffusion, "diffusion") else skip
        )
        self.dilation = Dilation(*shared, fibre_size=fibre_size, alpha=alpha)
        self.erosion = Erosion(*shared, fibre_size=fibre_size, alpha=alpha)
        self.weight = Parameter(torch.empty(out_channels, in_channels))
        self.norm = ScoreNorm(subgroup, out_channels) if as_flag(normalise, "normalise") else skip
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a new mixing. As in torch, each step resets its own parameters."""
        torch.nn.init.normal_(self.weight, std=self.weight.shape[1] ** -0.5)

    def forward(self, score: Tensor) -> Tensor:
        """Return the evolved and mixed score."""
        self.check(score, self.weight)
        moved = self.diffusion(self.convection(score))
        # In a row, the second step would read between the kinks of the first, at twice the error off the grid.
        result: Tensor = self.norm(mix(self.weight / 2, self.dilation(moved) + self.erosion(moved), 1))
        return result
