"""Checks of `LiftingKernel`."""

import math
from functools import cached_property

import torch
from torch import Tensor

from equirom.lifting import Lift, LiftingKernel, WindowKernel
from equirom.lifting.transform.twins import matching
from equirom.plugins.conformance.report import (
    DTYPES,
    ROUND_OFF,
    Checklist,
    NotApplicableError,
    Report,
    difference,
    worst,
)
from equirom.plugins.conformance.samples import noise
from equirom.plugins.conformance.saving import reloaded

FREQUENCIES = 96
OCTAVES = 6
SIDE = 9  # Of the trial image. It is odd, so that no frequency is at Nyquist.
MOVES = 8


class KernelCase:
    """A kernel, and frequencies in all directions over several octaves."""

    def __init__(self, kernel: LiftingKernel, dtype: torch.dtype) -> None:
        self.kernel, self.dtype = kernel, dtype

    @cached_property
    def frequencies(self) -> Tensor:
        """Frequencies `(n, d)`, which also serve as points for a window kernel."""
        directions = torch.nn.functional.normalize(noise(1, FREQUENCIES, self.kernel.dim), dim=-1)
        radii = math.pi * torch.logspace(-OCTAVES, 0, FREQUENCIES, base=2, dtype=torch.float64)
        return (radii[:, None] * directions).to(self.dtype)

    def weights(self, at: Tensor, kernel: LiftingKernel | None = None) -> Tensor:
        """Return what each plane multiplies by, `(N, n)`: its response, or its window."""
        kernel = kernel or self.kernel
        return kernel.windows(at) if isinstance(kernel, WindowKernel) else kernel.responses(at)

    def products(self, g: Tensor) -> Tensor:
        """Return the row of the table that holds `g h` for each listed `h`, or -1."""
        group, points = self.kernel.subgroup, noise(2, 3, self.kernel.dim)

        def marks(elements: Tensor) -> Tensor:
            moved = group.act(elements[:, None], points.expand(len(elements), -1, -1)).flatten(1)
            return (
                torch.cat([moved.cos(), moved.sin()], 1) if isinstance(self.kernel, WindowKernel) else moved
            )

        return matching(marks(group.compose(g, group.table)), marks(group.table))


CHECKS = Checklist[KernelCase]()


@CHECKS.add(ROUND_OFF)
def values(case: KernelCase) -> float:
    """fourier is finite, at zero too, keeps the precision, and takes any batch axes."""
    at = torch.cat([case.frequencies[:11], torch.zeros_like(case.frequencies[:1])])
    found = case.kernel.fourier(at.view(2, 6, -1))
    singly = torch.stack([case.kernel.fourier(frequency) for frequency in at]).view(2, 6)
    return difference(found, singly.to(case.dtype.to_complex() if singly.is_complex() else case.dtype))


@CHECKS.add(ROUND_OFF)
def copies(case: KernelCase) -> float:
    """The response of the plane of h is conj fourier(hᵀω), except at the ends of an infinite subgroup's window."""
    kernel, group = case.kernel, case.kernel.subgroup
    if kernel.representation(group.table[0]) is not None:
        raise NotApplicableError("the planes are components, and not copies of one kernel")
    inner = torch.ones(len(group.table), dtype=torch.bool)
    if not group.finite:
        for g in torch.cat([group.letters, group.inverse(group.letters)]):
            inner &= case.products(g) >= 0
    if not inner.any():
        raise NotApplicableError("every plane is at an end of the subgroup's window")
    expected = LiftingKernel.responses(kernel, case.frequencies)
    return difference(kernel.responses(case.frequencies)[inner], expected[inner])


@CHECKS.add(ROUND_OFF)
def equivariance(case: KernelCase) -> float:
    """Moving the image by an element permutes the planes, or mixes them by the kernel's representation."""
    kernel, group, at = case.kernel, case.kernel.subgroup, case.frequencies
    table, weights, errors = group.table, case.weights(at), list[float]()
    for g, matrix in zip(table, kernel.matrices, strict=True):
        if len(errors) == MOVES or (rows := case.products(g)).min() < 0:
            continue
        if isinstance(kernel, WindowKernel):
            moved = case.weights(group.act(group.inverse(g).to(at), at))
        else:
            moved = case.weights(at @ matrix.to(at))
        if (mixing := kernel.representation(g)) is None:
            errors.append(difference(moved, weights[rows]))
        else:
            errors.append(difference(mixing.to(moved) @ moved, weights))
    if len(errors) < 2:
        raise NotApplicableError("no element but the identity keeps the listed planes among themselves")
    return worst(errors)


@CHECKS.add(ROUND_OFF)
def summation(case: KernelCase) -> float:
    """The planes add up to the image, if sums_to_one says so."""
    if not case.kernel.sums_to_one:
        raise NotApplicableError("the kernel does not set sums_to_one")
    at = torch.cat([case.frequencies, torch.zeros_like(case.frequencies[:1])])
    total = case.weights(at)[case.kernel.summed].sum(0)
    return difference(total, torch.ones_like(total))


@CHECKS.add(ROUND_OFF)
def shortcuts(case: KernelCase) -> float:
    """Lift, which trusts directions and axial, agrees with filtering every plane on its own."""
    kernel = case.kernel
    if isinstance(kernel, WindowKernel):
        raise NotApplicableError("the planes are windows in space, and are not filtered")
    side = max(SIDE, int(torch.tensor(kernel.min_size).max())) | 1
    image, axes = noise(3, *[side] * kernel.dim).to(case.dtype), list(range(-kernel.dim, 0))
    line = math.tau * torch.fft.fftfreq(side, dtype=torch.float64)
    responses = kernel.responses(torch.stack(torch.meshgrid(*[line] * kernel.dim, indexing="ij"), -1))
    expected = torch.fft.ifftn(responses * torch.fft.fftn(image), dim=axes).to(case.dtype.to_complex())
    return difference(Lift(kernel, boundary="periodic")(image[None, None])[0, 0], expected)


@CHECKS.add(ROUND_OFF)
def save_and_load(case: KernelCase) -> float:
    """The kernel has the same planes after a trip through a file."""
    return difference(case.weights(case.frequencies, reloaded(case.kernel)), case.weights(case.frequencies))


def check_kernel(kernel: LiftingKernel) -> Report:
    """Run the checks of a lifting kernel, in float64 and in float32."""
    if not isinstance(kernel, LiftingKernel):
        raise TypeError(f"kernel must be a LiftingKernel, got {kernel!r}")
    return Report(repr(kernel), CHECKS.run({dtype: KernelCase(kernel, dtype) for dtype in DTYPES}))
