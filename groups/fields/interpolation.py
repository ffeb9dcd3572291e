"""The action of any group on sampled fields, by local interpolation at `g⁻¹x`."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from equirom.groups.fields.action import FieldAction, Motion
from equirom.groups.fields.cells import Cells
from equirom.groups.fields.components import SCALARS, Components
from equirom.groups.fields.kernel import derivative
from equirom.groups.fields.lines import is_differentiated
from equirom.groups.fields.routes import Router
from equirom.groups.grid import Grid
from equirom.groups.tensors import chunks

if TYPE_CHECKING:
    from equirom.groups.base import Group

OPEN_TAPS = 12
PERIODIC_TAPS = 18  # Periodic data is often spectrally accurate, and is worth a longer kernel.
WORK_FACTOR = 4  # A pass holds about this many arrays of a field's size.


class Resampling(Motion):
    """`L_g f(x) = ρ(g) f(g⁻¹x)` for a batch of elements `(..., p)`."""

    def __init__(self, action: "InterpolatedAction", g: Tensor) -> None:
        self._action, self._g = action, g
        flat = g.reshape(g.shape[:-1].numel(), g.shape[-1])
        self._routes = action.router.plan(flat) if len(flat) else []
        self._mixing = action.mixing(flat) if len(flat) and action.components != SCALARS else None

    def apply(self, coefficients: Tensor) -> Tensor:
        return self._run(coefficients, adjoint=False)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        return self._run(coefficients, adjoint=True)

    def rows(self, index: slice | Tensor) -> "Resampling":
        if isinstance(index, slice) and range(len(self._g))[index] == range(len(self._g)):
            return self
        return Resampling(self._action, self._g[index])

    def _run(self, coefficients: Tensor, adjoint: bool) -> Tensor:
        """Move coefficients, with the batch split into axes of elements and axes that share an element."""
        size, shape = self._action.size, self._action.shape
        batch = torch.broadcast_shapes(self._g.shape[:-1], coefficients.shape[:-1])
        own = [axis for axis in range(-self._g.ndim, -1) if self._g.shape[axis] != 1]
        front = list(range(len(own)))
        source = coefficients.expand(*batch, size).movedim(own, front)
        count, layers = source.shape[: len(own)].numel(), source.shape[len(own) : -1].numel()
        fields = source.reshape(count, layers, *shape)
        result = fields.new_empty(fields.shape)
        # Autograd keeps every work array anyway, and would make a full-size gradient for each chunk.
        work = 0 if is_differentiated(fields) or is_differentiated(self._g) else WORK_FACTOR * size
        for elements, span, passes in self._routes:
            for run in chunks(len(span), layers * work):
                rows = slice(span[run].start, span[run].stop)
                chosen = elements[rows]
                for part in chunks(layers, work):
                    values = fields[:, part].index_select(0, chosen)
                    if adjoint and self._mixing is not None:
                        values = mix(self._mixing[chosen].mT, values)
                    values = values.flatten(1, 2)
                    for step in reversed(passes) if adjoint else passes:
                        values = step.adjoint(values, rows) if adjoint else step.apply(values, rows)
                    values = values.unflatten(1, (-1, shape[0]))
                    if not adjoint and self._mixing is not None:
                        values = mix(self._mixing[chosen], values)
                    result[chosen, part] = values
        return result.view(source.shape).movedim(front, own)


def mix(matrices: Tensor, values: Tensor) -> Tensor:
    """Multiply `(element, layer, channel, *space)` by `(element, point or 1, channel, channel)`."""
    if matrices.shape[1] == 1:
        return (matrices.to(values) @ values.flatten(3)).view(values.shape)
    return torch.einsum("epcd,eldp->elcp", matrices.to(values), values.flatten(3)).reshape(values.shape)


class InterpolatedAction(FieldAction):
    """The action that follows from a group's `act` and `inverse`. Coefficients are the flattened samples.

    Parameters
    ----------
    group
        Any group. Generators also need `group.continuous`.
    grid
        The grid. Axes that the group moves must be evenly spaced.
    like
        A field `(channel, *space)` of the dtype and device to be moved.
    components
        How the channels mix. By default each one is a scalar.
    """

    def __init__(self, group: "Group", grid: Grid, like: Tensor, components: Components = SCALARS) -> None:
        channels = math.prod(components.shape(grid.ndim))
        if components != SCALARS and len(like) != channels:
            raise ValueError(f"components={components} need {channels} channels, got {len(like)}")
        self.components, self.shape = components, (len(like), *grid.shape)
        self.size, self._dtype = math.prod(self.shape), like.real.dtype
        self._cells = Cells(group, grid, like.device)
        self.router = Router(self._cells, like, PERIODIC_TAPS if all(grid.periodic) else OPEN_TAPS)

    def analyse(self, fields: Tensor) -> Tensor:
        return fields.flatten(-len(self.shape))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return coefficients.reshape(*coefficients.shape[:-1], *self.shape)

    def at(self, g: Tensor) -> Resampling:
        return Resampling(self, g)

    def mixing(self, g: Tensor) -> Tensor:
        """Return `ρ` for elements `(element, p)`, `(element, point or 1, channel, channel)`."""
        inverse = self._cells.group.inverse(g.double())
        return self.components.matrices(torch.linalg.inv(self._cells.jacobians(inverse)))

    @cached_property
    def _mixing_rates(self) -> Tensor:
        return self._cells.rate(self.mixing)

    def generators(self, coefficients: Tensor) -> Tensor:
        grid, velocities = self._cells.grid, self._cells.velocities.to(self._dtype)
        fields = coefficients.reshape(-1, 1, *self.shape)
        total = fields.new_zeros(len(fields), len(velocities), self.shape[0], velocities.shape[1])
        for axis, wraps in enumerate(grid.periodic):
            slopes = derivative(fields, 3 + axis, self.router.taps, wraps)
            total.addcmul_(slopes.flatten(3), velocities[:, None, :, axis], value=-1)
        if self.components != SCALARS:
            shared = fields.transpose(0, 1).expand(len(velocities), -1, *self.shape)
            total += mix(self._mixing_rates, shared).flatten(3).transpose(0, 1)
        return total.view(*coefficients.shape[:-1], len(velocities), self.size)
