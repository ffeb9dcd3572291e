"""Checks of `LieGroup`."""

import math

import torch
from torch import Tensor

from equirom.groups import LieGroup
from equirom.plugins.conformance.report import ROUND_OFF, Checklist, difference, worst
from equirom.plugins.conformance.samples import COUNT, Samples

STEP = 1e-5  # Of central differences in float64, which are then good to about 1e-10.
DERIVATIVE = {torch.float64: 1e-7, torch.float32: 1e-4}

CHECKS = Checklist[Samples]()


@CHECKS.add(ROUND_OFF)
def exp(s: Samples) -> float:
    """exp(0) = e, and exp(a ξ) exp(b ξ) = exp((a + b) ξ)."""
    lie, velocity = s.lie, s.directions(3).to(s.dtype).view(3, COUNT // 3, s.lie.dim)
    product = lie.compose(lie.exp(0.3 * velocity), lie.exp(0.7 * velocity))
    at_rest = lie.exp(torch.zeros_like(velocity[0, 0]))
    return worst([s.distance(product, lie.exp(velocity)), s.distance(at_rest, s.identity)])


@CHECKS.add(ROUND_OFF)
def log_of_exp(s: Samples) -> float:
    """log(exp(ξ)) = ξ for small ξ, down to 0."""
    velocities = ((size * s.directions(3)).to(s.dtype) for size in (0.3, 1e-2, 1e-4, 1e-8, 0.0))
    return worst(difference(s.lie.log(s.lie.exp(velocity)), velocity, scale=1.0) for velocity in velocities)


@CHECKS.add(ROUND_OFF)
def exp_of_log(s: Samples) -> float:
    """exp(log(g)) = g, also at half turns and beyond."""
    axes = torch.eye(s.lie.dim, dtype=torch.float64)
    g = s.lie.exp(torch.cat([s.directions(4), math.pi * axes, -4 * axes]).to(s.dtype))
    return worst(map(s.distance, s.lie.exp(s.lie.log(g)), g))


@CHECKS.add(ROUND_OFF)
def step(s: Samples) -> float:
    """step(g, ξ) = g exp(ξ)."""
    g, velocity = s.elements[:, None], s.directions(3).to(s.dtype)
    return s.distance(s.lie.step(g, velocity), s.lie.compose(g, s.lie.exp(velocity)))


@CHECKS.add(ROUND_OFF)
def principal(s: Samples) -> float:
    """principal(g) is g without the whole turns that log drops."""
    lie, g = s.lie, s.lie.exp(2 * s.directions(4).to(s.dtype))
    moved = s.distance(lie.principal(s.elements), s.elements)
    return worst([moved, difference(lie.principal(g), lie.exp(lie.log(g)))])


@CHECKS.add(0.0)
def components(s: Samples) -> float:
    """The first of components is the identity, and row i times any exp(ξ) lies in component i."""
    starts, small = s.lie.components.to(s.dtype), s.lie.exp(s.directions(3).to(s.dtype))
    found = s.lie.component(s.lie.compose(starts[:, None], small))
    misplaced = found != torch.arange(len(starts))[:, None]
    return float(misplaced.any() or not s.distance(starts[0], s.identity) <= ROUND_OFF[s.dtype])


@CHECKS.add(ROUND_OFF)
def conjugation(s: Samples) -> float:
    """g exp(ξ) g⁻¹ = exp(Ad_g ξ), with the matrix that adjoint returns."""
    lie, g, velocity = s.lie, s.elements[:, None], s.directions(3).to(s.dtype) / 4
    turned = (lie.adjoint(g) @ velocity[..., None])[..., 0]
    return s.distance(lie.exp(turned), lie.compose(lie.step(g, velocity), lie.inverse(g)))


@CHECKS.add(ROUND_OFF)
def haar_density(s: Samples) -> float:
    """The density is a positive multiple of |det ∫₀¹ Ad_exp(sξ) ds|."""
    velocity = s.directions(3).to(s.dtype) / 2
    at_rest = s.lie.haar_density(0 * velocity[0])
    if not at_rest > 0:
        raise ValueError(f"the density at the identity must be positive, got {at_rest}")
    return difference(s.lie.haar_density(velocity), at_rest * LieGroup.haar_density(s.lie, velocity))


@CHECKS.add(DERIVATIVE)
def gradients(s: Samples) -> float:
    """Autograd through every method agrees with finite differences, at the identity and away from it."""
    lie, direction = s.lie, s.directions(5)[0]

    def chain(velocity: Tensor) -> Tensor:
        g = lie.exp(velocity)
        images = s.images(lie.compose(g, lie.compose(g, lie.inverse(lie.exp(velocity / 2)))))
        return images.sin().sum() + lie.log(g) @ direction.to(g)

    errors = []
    for start in (0 * direction, 0.3 * direction):
        nudges = STEP * torch.eye(lie.dim, dtype=torch.float64)
        slopes = torch.tensor([float(chain(start + d) - chain(start - d)) for d in nudges], dtype=s.dtype)
        with torch.enable_grad():
            velocity = start.to(s.dtype).requires_grad_()
            errors.append(difference(torch.autograd.grad(chain(velocity), velocity)[0], slopes / (2 * STEP)))
    return worst(errors)
