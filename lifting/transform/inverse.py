"""The least-squares inverse of a lift."""

import torch
from torch import Tensor

from equirom.lifting.transform.operator import Operator, linear

MAX_STEPS = 500
SETTLED = 4  # A step of fewer rounding errors than this ends the iteration.
LEAST_DIGITS = 1e-3  # An inverse that rounding could spoil by more than this is refused.


def least_squares(operator: Operator, score: Tensor, damping: float) -> Tensor:
    """Return the images `f` that minimise `|A f - U|² + damping |f|²`, differentiably."""
    low, high = (float(bound) + damping for bound in operator.gains.aminmax())
    if not low * LEAST_DIGITS**2 > high * torch.finfo(score.dtype).eps ** 2:
        raise ValueError(
            f"this lift cannot be inverted in {score.dtype}: its frame bounds are {low:.1e} and {high:.1e}, so "
            "it all but loses some frequencies; give damping= to leave those out, or use a wider kernel"
        )

    def solve(planes: Tensor) -> Tensor:
        return _solve(operator, operator.adjoint(planes), damping)

    def adjoint(images: Tensor) -> Tensor:
        return operator.forward(_solve(operator, images, damping))

    return linear(score, solve, adjoint, "score")


def _solve(operator: Operator, residual: Tensor, damping: float) -> Tensor:
    """Solve `(A*A + damping) f = residual`, by preconditioned conjugate gradients."""
    if not len(residual):
        return residual
    direction = operator.precondition(residual, damping)
    if operator.diagonal:
        return direction
    solution, size = torch.zeros_like(residual), _dot(residual, direction)
    tolerance = (SETTLED * torch.finfo(residual.dtype).eps) ** 2
    for _ in range(MAX_STEPS):
        image = operator.adjoint(operator.forward(direction)) + damping * direction
        length = _ratio(size, _dot(direction, image)).to(residual)
        solution, residual = solution + length * direction, residual - length * image
        step = operator.precondition(residual, damping)
        if (_dot(step, step) <= tolerance * _dot(solution, solution)).all():
            return solution
        size, last = _dot(residual, step), size
        direction = step + _ratio(size, last).to(residual) * direction
    raise ValueError(
        f"the inverse did not settle in {MAX_STEPS} steps, since the kernel all but loses some frequencies "
        "at the boundary; give damping=, or use boundary='periodic'"
    )


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a.double() * b).sum(list(range(1, a.ndim)), keepdim=True)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b > 0, a / b, 0)
