"""How near a kernel is to least uncertainty, how it spreads along the fibre, and how stably it inverts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.groups.tensors import chunks
from equirom.lifting.design.orbits import Orbits
from equirom.lifting.design.sphere import Sphere, angle_between
from equirom.lifting.kernel import LiftingKernel, WindowKernel
from equirom.lifting.lift import Lift
from equirom.lifting.options import as_number

# Steps around a great circle, by dimension: to find the peak, to average, and the finest to differentiate.
SEARCH_STEPS, MEAN_STEPS, FINE_STEPS = {1: 2, 2: 1024, 3: 32}, {1: 2, 2: 5760, 3: 96}, {2: 1 << 16, 3: 384}
OCTAVES, RADII_PER_OCTAVE = 10, 6
BALANCED = 1e-3  # A mean of unit vectors that is shorter than this has no direction.
GROWTH = 1.5  # Halving the step doubles what a jump adds to |∇ψ|², and at least halves what a kink adds.
SIZES = {1: 1024, 2: 128, 3: 32}


def uncertainty_gap(kernel: LiftingKernel, radius: float | None = None) -> float:
    """Return `2 ‖∇ψ‖ ‖ψ sin θ‖ / ((d - 1) |⟨ψ, ψ cos θ⟩|)`, which is at least 1.

    `ψ` is `k̂` on a circle or a sphere of frequencies, and `θ` the angle from its mean direction. The gap is 1
    for the von Mises (in 3-D, Fisher) profile alone, and infinite for a profile that jumps.

    Parameters
    ----------
    radius
        The radius in radians per sample. By default, that at which `k̂` varies most with direction.
    """
    if _checked(kernel).dim not in FINE_STEPS:
        raise ValueError(f"kernel must have 2 or 3 axes to have an angular profile, got {kernel!r}")
    radius, slopes = _radius(kernel, radius), []
    for divisor in (4, 2, 1):
        sphere = _sphere(kernel, FINE_STEPS[kernel.dim] // divisor)
        psi = _fourier(kernel, radius * sphere.directions)
        slopes.append(float(sphere.stiffness @ psi[sphere.edges].diff(dim=0)[0].abs() ** 2))
    mass, mean = sphere.area * psi.abs() ** 2, _mean_direction(psi, sphere)
    if mean is None:
        raise ValueError(
            f"{kernel!r} has no mean direction at radius {radius:.3g}: it is zero, the same in all directions or "
            "has opposite lobes, so it has no uncertainty gap; give a kernel with one lobe, or another radius"
        )
    coarse, middle, fine = slopes
    if fine - middle > max(GROWTH * (middle - coarse), BALANCED * fine):
        return math.inf
    angle, slope = angle_between(sphere.directions, mean), fine + (fine - middle) / 3  # Richardson's limit.
    return float(2 * (slope * mass @ angle.sin() ** 2).sqrt() / ((kernel.dim - 1) * mass @ angle.cos()))


def fibre_spread(kernel: LiftingKernel, radius: float | None = None, about: str = "mean") -> float:
    """Return the variance along the fibre of the energy `|U_j|²` in the score of a plane wave.

    It is averaged over all directions of the wave, and its scales if the subgroup has any, by energy. The
    distance between planes is that between the frequencies to which they are tuned: the angle in radians,
    and the logarithm of the ratio of scales.

    Parameters
    ----------
    radius
        As for `uncertainty_gap`.
    about
        "mean" for the variance about the energy's own mean, or "wave" for that about the wave's true
        frequency. The second equals the variance of the kernel.
    """
    if about not in ("mean", "wave"):
        raise ValueError(f"about must be 'mean' or 'wave', got {about!r}")
    if (
        isinstance(_checked(kernel), WindowKernel)
        or kernel.representation(kernel.subgroup.identity()) is not None
    ):
        raise ValueError(f"the planes of {kernel!r} are not tuned to frequencies, so they have no spread")
    orbits, radius = Orbits(kernel.matrices, kernel.subgroup.finite), _radius(kernel, radius)
    sphere = _sphere(kernel, (SEARCH_STEPS if orbits.rung else MEAN_STEPS)[kernel.dim])
    mean = _mean_direction(_fourier(kernel, radius * sphere.directions), sphere)
    direction = orbits.default_direction() if mean is None else mean
    tuned = (radius * direction @ orbits.maps.inverse())[:, None]
    low, high = (float(level) for level in orbits.levels.aminmax())
    count = 1 + round(RADII_PER_OCTAVE * (high - low) / math.log(2))
    total = spread = 0.0
    for level in torch.linspace(low, high, count).tolist():
        waves = radius * math.exp(-level) * sphere.directions
        mass = kernel.responses(waves).abs() ** 2 * sphere.area
        centre = waves if about == "wave" else _centre(mass, tuned, waves)
        spread += float((mass * orbits.squared_distance(tuned, centre, direction)).sum())
        total += float(mass.sum())
    if not total > 0:
        raise ValueError(f"{kernel!r} does not answer at radius {radius:.3g}; give another radius")
    return spread / total


def condition_number(kernel: LiftingKernel, size: Sequence[int] | None = None, real: bool = False) -> float:
    """Return the most by which inverting a periodic lift magnifies a relative error: `√(upper / lower)`.

    Parameters
    ----------
    size
        The samples along each axis of the image. By default 128 in the plane and 32 in space.
    real
        Whether the lift keeps the real part alone.
    """
    lift = Lift(kernel, real=real, boundary="periodic")
    if size is None:
        size = [max(SIZES.get(kernel.dim, 8), int(torch.tensor(kernel.min_size).max()))] * kernel.dim
    lower, upper = lift.frame_bounds(size)
    return math.sqrt(upper / lower) if lower > 0 else math.inf


def _checked(kernel: LiftingKernel) -> LiftingKernel:
    if not isinstance(kernel, LiftingKernel):
        raise TypeError(f"kernel must be a LiftingKernel, such as equirom.kernel('cake'), got {kernel!r}")
    if kernel.dim not in SEARCH_STEPS:
        raise ValueError(f"kernel must have 1, 2 or 3 axes, got {kernel!r} with {kernel.dim}")
    return kernel


def _sphere(kernel: LiftingKernel, steps: int) -> Sphere:
    return Sphere(torch.eye(kernel.dim, dtype=torch.float64)[-1], steps)


def _fourier(kernel: LiftingKernel, frequencies: Tensor) -> Tensor:
    """Return `k̂` in double precision, in pieces, since a kernel may evaluate all its planes for each."""
    rows = frequencies.flatten(0, -2)
    values = torch.cat([kernel.fourier(rows[part]).detach() for part in chunks(len(rows), kernel.planes)])
    if not values.isfinite().all():
        raise ValueError(f"{kernel!r} has NaN or infinity in its Fourier transform; make it finite")
    return values.to(torch.promote_types(values.dtype, torch.float64)).view(frequencies.shape[:-1])


def _radius(kernel: LiftingKernel, radius: float | None) -> float:
    """Return `radius`, or else that at which `k̂` varies most with direction or, failing that, is largest."""
    if radius is not None:
        return as_number(radius, "radius", 1e-9)
    # The finest plane sees frequencies up to π, and it is the kernel stretched by the least matrix.
    top = math.pi * float(torch.linalg.matrix_norm(kernel.matrices, 2).min())
    radii = top * 2 ** (torch.arange(OCTAVES * RADII_PER_OCTAVE).double() / -RADII_PER_OCTAVE)
    sphere = _sphere(kernel, SEARCH_STEPS[kernel.dim])
    psi = _fourier(kernel, radii[:, None, None] * sphere.directions)
    energy = psi.abs() ** 2 @ sphere.area
    varying = (psi - (psi * sphere.area).sum(1, keepdim=True)).abs() ** 2 @ sphere.area
    return float(radii[(varying if varying.max() > BALANCED * energy.max() else energy).argmax()])


def _mean_direction(psi: Tensor, sphere: Sphere) -> Tensor | None:
    mass = sphere.area * psi.abs() ** 2
    mean = mass @ sphere.directions
    return mean / mean.norm() if mean.norm() > BALANCED * mass.sum() else None


def _centre(mass: Tensor, tuned: Tensor, waves: Tensor) -> Tensor:
    """Return each wave's mean of the frequencies `tuned`, `(N, 1, d)`, under `mass`, `(N, wave)`."""
    weights, lengths = (mass / mass.sum(0)).nan_to_num()[..., None], tuned.norm(dim=-1, keepdim=True)
    mean = (weights * tuned / lengths).sum(0)
    mean = mean.where(mean.norm(dim=-1, keepdim=True) > BALANCED, waves)
    centre: Tensor = mean / mean.norm(dim=-1, keepdim=True) * (weights * lengths.log()).sum(0).exp()
    return centre
