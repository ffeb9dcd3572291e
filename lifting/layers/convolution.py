"""Learned convolutions: from images to scores, and from scores to scores."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import Parameter

from equirom.groups import DiscreteSubgroup
from equirom.groups.tensors import as_count
from equirom.lifting.layers.base import Layer, Tables, as_flag, built_on_cpu
from equirom.lifting.layers.ops.correlation import correlate, correlate_planes
from equirom.lifting.layers.ops.plain import mix, transformed
from equirom.lifting.layers.stencils import Band, Stencils, as_size, steerable_basis
from equirom.lifting.options import as_whole


class Convolution(Layer):
    """What both convolutions share. `weight` holds the coefficients of kernels in a steerable basis."""

    shown: ClassVar[tuple[str, ...]] = ("in_channels", "out_channels", "kernel_size", "stride", "degree")
    weight: Parameter

    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        degree: int | None,
        bias: bool,
    ) -> None:
        super().__init__(subgroup, as_count(in_channels, "in_channels"))
        self.out_channels, self.stride = as_count(out_channels, "out_channels"), as_count(stride, "stride")
        self.kernel_size = size = as_size(kernel_size, "kernel_size", self.dim)
        self.degree = as_whole(
            min(size // 2 + 1, size - 1) if degree is None else degree, "degree", 0, size - 1
        )
        basis = steerable_basis(size, self.degree, self.dim)
        self.basis_size, self.stencils = len(basis), Stencils(self.fibre, basis, size)
        self.bias = Parameter(torch.zeros(self.out_channels)) if as_flag(bias, "bias") else None

    def _draw(self, fan_in: int) -> None:
        """Draw weights that keep the variance of white noise through a ReLU (He et al. 2015)."""
        torch.nn.init.normal_(self.weight, std=math.sqrt(2 / fan_in))
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _dense(self, values: Tensor, coefficients: Tensor, band: Band) -> Tensor:
        """Correlate `(B, C, *space)` with the kernels of `coefficients`, `(C', plane of the band, C, basis)`."""
        stencils = band["stencils"]
        kernel = (coefficients @ stencils.flatten(2).to(coefficients.dtype)).unflatten(-1, stencils.shape[2:])
        return torch.unflatten(
            correlate(values, kernel.flatten(0, 1), band.step, self.stride), 1, kernel.shape[:2]
        )

    def _biased(self, score: Tensor) -> Tensor:
        if self.bias is None:
            return score
        bias = self.bias.to(score.dtype).view(-1, *[1] * (self.dim + 1))
        # Touching fresh memory costs as much as a separable convolution's arithmetic.
        return score + bias if torch.is_grad_enabled() or transformed(bias) else score.add_(bias)


class LiftingConv(Convolution):
    """A learned lift from images `(B, C, *space)` to a score `(B, C', N, *space)`.

        U_h(x) = Σ_y k(y) f(x + h y)

    Images are extended by zero. The parameters are those of `GroupConv`, and `weight` is `(C', C, basis)`.
    """

    takes_images = True

    @built_on_cpu
    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 5,
        *,
        stride: int = 1,
        degree: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(subgroup, in_channels, out_channels, kernel_size, stride, degree, bias)
        self.weight = Parameter(torch.empty(out_channels, in_channels, self.basis_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self._draw(self.weight[0].numel())

    def forward(self, images: Tensor) -> Tensor:
        """Return the score of `images`."""
        self.check(images, self.weight)
        return self._biased(self.stencils(lambda band: self._dense(images, self.weight[:, None], band)))


class GroupConv(Convolution):
    """A convolution on `Rᵈ ⋊ subgroup`, from a real score `(B, C, N, *space)` to `(B, C', N, *space)`.

        V_h(x) = Σ_r Σ_y k(r, y) U_{h r}(x + h y)

    The score is zero beyond its edges, and beyond the window of an infinite subgroup.

    Parameters
    ----------
    subgroup
        The point group, such as `kernel.subgroup`.
    in_channels, out_channels
        `C` and `C'`.
    kernel_size
        The odd diameter of the kernel at the identity, in pixels. It spans the whole fibre.
    separable
        Whether `k(r, y)` is a mixing of channels and planes times one spatial kernel for each output channel.
    stride
        The distance between results. An axis of `n` pixels gives `⌈n / stride⌉`, placed about its centre.
    degree
        Kernels are a Gaussian times polynomials up to this degree. By default, `kernel_size // 2 + 1`.
    bias
        Whether to add a learned number to each channel.

    Attributes
    ----------
    weight
        `(C', C, R, basis)`, for the `R` elements `h_i⁻¹ h_j`. If separable, `(C', C, R)`.
    spatial
        `(C', basis)` if separable, and otherwise None.
    """

    shown = (*Convolution.shown, "separable")

    @built_on_cpu
    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 5,
        *,
        separable: bool = False,
        stride: int = 1,
        degree: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__(subgroup, in_channels, out_channels, kernel_size, stride, degree, bias)
        self.separable, self.tables = as_flag(separable, "separable"), Tables(between=self.fibre.between)
        shape = (out_channels, in_channels, len(self.fibre.relatives))
        self.weight = Parameter(torch.empty(shape if separable else (*shape, self.basis_size)))
        self.spatial = Parameter(torch.empty(out_channels, self.basis_size)) if separable else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self._draw(self.weight[0, :, 0].numel() * self.planes)
        if self.spatial is not None:
            torch.nn.init.normal_(self.spatial, std=self.basis_size**-0.5)

    def forward(self, score: Tensor) -> Tensor:
        """Return the convolved score."""
        self.check(score, self.weight)
        if self.spatial is None:
            return self._biased(self.stencils(lambda band: self._full(score, band)))
        mixing = self.weight[:, :, self.tables["between"]].transpose(1, 2).flatten(2).flatten(0, 1)
        mixed, spatial = mix(mixing, score, 2).unflatten(1, (self.out_channels, self.planes)), self.spatial

        def respond(band: Band) -> Tensor:
            kernels = torch.tensordot(spatial, band["stencils"].to(spatial.dtype), ([1], [1]))
            return correlate_planes(self.stencils.select(mixed, band), kernels, band.step, self.stride)

        return self._biased(self.stencils(respond))

    def _full(self, score: Tensor, band: Band) -> Tensor:
        coefficients = self.weight[:, :, self.tables["between"][band["planes"]]]
        return self._dense(score.flatten(1, 2), coefficients.transpose(1, 2).flatten(2, 3), band)
