"""Moving the arrays that users pass: checks, and the way into an action's coefficients and back."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.components import SCALARS, Components, as_components
from equirom.groups.fields.interpolation import InterpolatedAction
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_tensor

if TYPE_CHECKING:
    from equirom.groups.base import Group


class PlainFields:
    """Fields `(..., *component axes, *space)` under a group. See `Group.transform`."""

    def __init__(self, group: "Group", fields: Any, grid: Grid, components: Any) -> None:
        if not isinstance(grid, Grid):
            raise TypeError(f"grid must be a Grid, such as Grid(x0, x1), got {type(grid).__name__}")
        fields, components = as_tensor(fields, "fields"), as_components(components)
        axes = components.shape(grid.ndim)
        self._group, self._shape = group.for_grid(grid), (*axes, *grid.shape)
        if fields.shape[-len(self._shape) :] != self._shape:
            lead = f"the component axes {axes} of {components} and " if axes else ""
            raise ValueError(
                f"fields must end in {lead}the grid's shape {grid.shape}, got {tuple(fields.shape)}"
            )
        like = fields.new_empty(()).expand(torch.Size(axes).numel(), *grid.shape)
        self._action = _action(self._group, grid, like, components)
        batch = fields.shape[: -len(self._shape)]
        self._coefficients = self._action.analyse(fields.reshape(*batch, *like.shape))

    def moved(self, g: Any, adjoint: bool) -> Tensor:
        """Return `L_g f`, or else `L_g* f`."""
        g, batch = self._group.check(as_tensor(g, "g"), "g"), self._coefficients.shape[:-1]
        if g.is_complex() or not g.isfinite().all():
            raise ValueError("g must be real and finite")
        if any(
            1 not in pair and pair[0] != pair[1] for pair in zip(g.shape[-2::-1], batch[::-1], strict=False)
        ):
            raise ValueError(
                f"the batch axes of g, {tuple(g.shape[:-1])}, must broadcast with those of fields, "
                f"{tuple(batch)}; add axes of length 1 to g, as in g[:, None], or say what the components are"
            )
        motion = self._action.at(g.to(self._coefficients.device))
        return self._fields((motion.adjoint if adjoint else motion.apply)(self._coefficients))

    def generators(self) -> Tensor:
        """Return the derivative along each Lie algebra direction."""
        return self._fields(self._action.generators(self._coefficients))

    def _fields(self, coefficients: Tensor) -> Tensor:
        return self._action.synthesise(coefficients).reshape(*coefficients.shape[:-1], *self._shape)


def _action(group: "Group", grid: Grid, like: Tensor, components: Components) -> FieldAction:
    """Return the group's own action where it serves these fields, and the generic one elsewhere."""
    if components == SCALARS:
        try:
            return group.action(grid, like)
        except ValueError:
            # An action may serve periodic axes only. The generic one has checks of its own.
            if all(grid.periodic):
                raise
    return InterpolatedAction(group, grid, like, components)
