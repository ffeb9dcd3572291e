"""Joint refinement of modes, amplitudes and poses: Levenberg-Marquardt with variable projection."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame, nudged
from equirom.bases.fitting.problem import EXACT, Problem
from equirom.bases.fitting.tangents import Tangents, damping_scale, developed
from equirom.groups.fields.action import Motion
from equirom.groups.tensors import energy

STIFF = 5.0  # While searching, a residual with structure counts as this many numbers per snapshot.
SUPPLE = 200.0  # At the end it counts as this many, so that paths follow the data.
STALLED = 0.3  # A step that loses less than this share of the tolerance is not tried again.
DECISIVE = 1e-10  # The least weight of an unknown's roughness, relative to its curvature.
CLOSE = 1e-7  # A fit within this error has converged, however fast it still gains.
JOINT_ITERATIONS = 40
MODE_ITERATIONS = 12  # For actions whose modes do not decouple.
WORTH = 0.3  # Those iterate as if this share of the loss had been gained already.


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor],
    right: Tensor,
    precondition: Callable[[Tensor], Tensor],
    iterations: int,
    gained: float = 0.0,
    tolerance: float = 0.01,
) -> Tensor:
    """Minimise a quadratic, until a step adds little to what is `gained` or to what remains."""
    solution, residual, direction, previous = torch.zeros_like(right), right, torch.zeros_like(right), 1.0
    for i in range(iterations):
        preconditioned = precondition(residual)
        alignment = float(torch.vdot(residual.flatten(), preconditioned.flatten()).real)
        direction = preconditioned + alignment / previous * direction
        image = apply(direction)
        curvature = float(torch.vdot(direction.flatten(), image.flatten()).real)
        if not (alignment > 0 and curvature > 0):
            break
        length, previous = alignment / curvature, alignment
        solution, residual = solution + length * direction, residual - length * image
        gained += length * alignment
        if (i + 1) * length * alignment < tolerance * gained:
            break
    return solution


def best_modes(
    problem: Problem, frames: Sequence[Frame], ridge: float, motions: Sequence[Motion] | None = None
) -> Fit:
    """Return the fit with the best modes for these amplitudes and poses."""
    fit = Fit(problem, [frame.balanced() for frame in frames], motions)
    solve, gradient = fit.mode_solver(ridge), fit.onto_modes(fit.pull(ridge))
    if problem.action.decouples:
        change = solve(gradient)
    else:
        change = conjugate_gradients(
            lambda modes: fit.onto_modes(fit.overlap(fit.from_modes(modes), ridge)),
            gradient,
            solve,
            MODE_ITERATIONS,
            WORTH * fit.loss,
        )
    result = Fit(problem, nudged(fit.frames, change), fit.motions)
    result.mode_grams = fit.mode_grams
    return result


def stiffness(fit: Fit, series: Tensor, freedom: float, least: float = 0.0) -> Tensor:
    """Return the weight of each column's roughness: the residual's variance over the column's own.

    It vanishes with the residual, so an exact fit is never biased, and a rough path frees itself.
    """
    problem = fit.problem
    noise = min(problem.noise, fit.loss / problem.data.numel())
    structured = max(fit.loss - noise * problem.data.numel(), least)
    variance = structured / (freedom * len(problem.data)) + noise
    return variance / (problem.timeline.roughness(series) + problem.timeline.least_roughness)


def refine(
    fit: Fit, iterations: int, tolerance: float, freedom: float | None = STIFF, enough: float = EXACT
) -> Fit:
    """Improve a fit with orthonormal amplitudes until a step gains less than `tolerance` of its loss.

    `freedom` says how freely paths may bend (see `STIFF`), or is None to leave them free.
    """
    problem, damping, gain = fit.problem, 1e-3, 0.0
    for _ in range(iterations):
        if fit.error < enough:
            break
        ridge, tangents = fit.ridge, Tangents(fit)
        values, gram = tangents.values(), tangents.gram(ridge)
        weights = stiffness(fit, values, freedom) * tangents.is_pose if freedom else 0 * values[0]
        before = _objective(fit, ridge, weights[tangents.is_pose])
        bending = weights * problem.timeline.roughness_gradient(values)
        # Exact steps pay only once the loss falls fast.
        accuracy = min(0.1, max(fit.error, 1e-3, 0.1 * (1 - gain) ** 2))
        for _ in range(4):
            solve = problem.timeline.solver(gram + damping * damping_scale(gram), weights)
            step, change = _joint_step(tangents, solve, bending, ridge, accuracy)
            frames = tangents.advance(step)
            frames = frames if problem.action.decouples else nudged(frames, change)
            trial = best_modes(problem, frames, ridge, None if problem.moving else fit.motions)
            gain = 1 - _objective(trial, ridge, weights[tangents.is_pose]) / before
            if gain > -STALLED * tolerance:
                break
            damping = max(10 * damping, 1e-4)
        if gain <= -1e-9:
            break
        fit, damping = trial, max(min(damping / 5, 10 * trial.error**2), 1e-13)
        problem.report(fit.error)
        if gain < tolerance:
            break
    else:
        fit.converged = fit.error < max(enough, CLOSE)
    return fit


def ease(fit: Fit) -> list[Frame]:
    """Return the frames with the amplitudes and poses that the data leave open filled in smoothly.

    This decides amplitudes where equal structures coincide, and poses where a structure vanishes.
    """
    problem, tangents = fit.problem, Tangents(fit)
    values, gram = tangents.values(), tangents.gram(0.0)
    scales = torch.where(tangents.is_pose, 1, values.square().mean(0).sqrt() + 1e-100)
    weights = stiffness(fit, values / scales, SUPPLE, 1e-16 * problem.energy) / scales.square()
    curvature = damping_scale(gram)
    # However exact the fit, smoothness must outweigh the round-off in a singular snapshot's matrix.
    weights = weights.maximum(DECISIVE * curvature.diagonal())
    solve = problem.timeline.solver(gram + 1e-14 * curvature, weights)
    step = solve(tangents.adjoint(fit.pull(0.0)) - weights * problem.timeline.roughness_gradient(values))
    # Smoothing may give back the noise that these unknowns had fitted, and little else.
    noise = min(problem.noise, fit.loss / problem.data.numel()) * values.numel()
    allowed = 1.02 * fit.loss + 1.5 * noise + (1e3 * EXACT) ** 2 * problem.energy
    eased = Fit(problem, tangents.advance(step))
    for _ in range(2 if fit.error < CLOSE else 0):  # Take back what the data did decide.
        tangents = Tangents(eased)
        step = torch.linalg.solve(
            tangents.gram(0.0) + 100 * DECISIVE * curvature, tangents.adjoint(eased.pull(0.0))
        )
        eased = Fit(problem, tangents.advance(step))
        if eased.loss <= 2 * fit.loss + EXACT**2 * problem.energy:
            break
    return eased.frames if eased.loss <= allowed else fit.frames


def _objective(fit: Fit, ridge: float, weights: Tensor) -> float:
    value = fit.loss + ridge * sum(float(energy(frame.modes)) for frame in fit.frames)
    if weights.any():
        paths = torch.cat(developed(fit), dim=1)
        value += len(paths) * float(weights @ fit.problem.timeline.roughness(paths))
    return value


def _joint_step(
    tangents: Tangents, solve: Callable[[Tensor], Tensor], bending: Tensor, ridge: float, accuracy: float
) -> tuple[Tensor, Tensor]:
    """Return the Gauss-Newton step of the snapshots' unknowns, and that of the modes.

    As in bundle adjustment, those unknowns are eliminated, and the modes are found iteratively.
    """
    fit = tangents.fit

    def reaction(step: Tensor) -> Tensor:
        return fit.onto_modes(fit.overlap(tangents.apply(step), ridge))

    def schur(modes: Tensor) -> Tensor:
        pushed = fit.overlap(fit.from_modes(modes), ridge)
        return fit.onto_modes(pushed) - reaction(solve(tangents.adjoint(pushed)))

    pull = fit.pull(ridge)
    gradient = tangents.adjoint(pull) - bending
    alone = solve(gradient)
    precondition = fit.mode_solver(ridge)
    gained = float((alone * gradient).sum())
    iterations = JOINT_ITERATIONS
    if (
        not fit.problem.action.decouples
    ):  # Products are dear, and only a gain that shows in the loss repays them.
        iterations, gained, accuracy = MODE_ITERATIONS, gained + WORTH * fit.loss, max(accuracy, 0.01)
    right = fit.onto_modes(pull) - reaction(alone)
    modes = conjugate_gradients(schur, right, precondition, iterations, gained, accuracy)
    return alone - solve(tangents.adjoint(fit.overlap(fit.from_modes(modes), ridge))), modes
