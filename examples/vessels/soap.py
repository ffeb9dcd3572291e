"""Adam in the eigenbases of each gradient's rows and columns: SOAP (Vyas et al. 2024).

The colours of a photograph and neighbouring planes of a score are strongly correlated, which slows plain Adam.
With matrices this small, undoing the correlation costs next to nothing.
"""

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
REFRESH = 10  # Steps between eigendecompositions.


class Soap:
    """The optimiser of one parameter, taken as a matrix with a row for each output."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter, self.steps = parameter, 0
        self.mean, self.power = parameter.new_zeros(2, *parameter.view(len(parameter), -1).shape)
        self.rows, self.columns = (1e-12 * torch.eye(n, dtype=torch.float64) for n in self.mean.shape)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameter against its gradient, and clear that."""
        gradient, self.parameter.grad = self.parameter.grad.reshape(self.mean.shape), None
        precise = gradient.double()
        self.rows.addmm_(precise, precise.T, beta=MEMORY)
        self.columns.addmm_(precise.T, precise, beta=MEMORY)
        if self.steps < REFRESH or self.steps % REFRESH == 0:
            self.left, self.right = (torch.linalg.eigh(m)[1].float() for m in (self.rows, self.columns))
        self.steps += 1
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.power.lerp_((self.left.T @ gradient @ self.right).square(), 1 - MEMORY)
        spread = (self.power / (1 - MEMORY**self.steps)).sqrt() + 1e-8
        move = self.left @ (self.left.T @ self.mean @ self.right / spread).clamp(-1, 1) @ self.right.T
        self.parameter.sub_(move.view_as(self.parameter), alpha=rate)
