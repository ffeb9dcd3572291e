"""The semidirect product Rᵈ ⋊ G of the shifts with any linear Lie group."""

from typing import Any

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import join, mean_along
from equirom.groups.tensors import as_count

LINEARITY_TOLERANCE = 1e-5


class Semidirect(LieGroup):
    """Elements `(t, a)`, acting as `x ↦ a x + t`. A velocity is `(v, ξ)`, with `ξ` a velocity of `a`.

    Parameters
    ----------
    linear
        A Lie group that acts linearly on points. Only its interface is used.
    dim
        The number of axes, if `linear` does not state its `space_dim`.
    """

    space_dim: int

    def __init__(self, linear: LieGroup, dim: int | None = None) -> None:
        if not isinstance(linear, LieGroup):
            raise TypeError(f"linear must be a LieGroup, got {linear!r}; of a subgroup, give its parent")
        if dim is None and linear.space_dim is None:
            raise ValueError(f"{linear} does not say how many axes it acts on; give dim")
        self.linear, self.space_dim = linear, as_count(linear.space_dim if dim is None else dim, "dim")
        sample = linear.exp(torch.linspace(0.3, 0.7, linear.dim, dtype=torch.float64))
        point = torch.linspace(-0.4, -0.9, self.space_dim, dtype=torch.float64)
        if not linear.act(sample, point).allclose(self._matrix(sample) @ point, atol=LINEARITY_TOLERANCE):
            raise ValueError(f"{linear} does not act linearly, so it forms no semidirect product with shifts")

    def identity(self) -> Tensor:
        return self._unshifted(self.linear.identity())

    @property
    def dim(self) -> int:
        return self.space_dim + self.linear.dim

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        (t, a), (u, b) = self._split(self.check(g, "g")), self._split(self.check(h, "h"))
        return join(t + self.linear.act(a, u), self.linear.compose(a, b))

    def inverse(self, g: Tensor) -> Tensor:
        t, a = self._split(self.check(g, "g"))
        undo = self.linear.inverse(a)
        return join(-self.linear.act(undo, t), undo)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        t, a = self._split(self.check(g, "g"))
        return self.linear.act(a, self.check_size(points, self.space_dim, "points")) + t

    def exp(self, velocity: Tensor) -> Tensor:
        v, xi = self._split(self.check_size(velocity, self.dim, "velocity"))
        return join((self.drift(xi) * v[..., None, :]).sum(-1), self.linear.exp(xi))

    def log(self, g: Tensor) -> Tensor:
        t, a = self._split(self.check(g, "g"))
        # The drift is singular at a whole turn, which the linear part's log never returns.
        xi = self.linear.log(a)
        return join(torch.linalg.solve(self.drift(xi), t[..., None])[..., 0], xi)

    def principal(self, g: Tensor) -> Tensor:
        t, a = self._split(self.check(g, "g"))
        return join(t, self.linear.principal(a))

    def drift(self, xi: Tensor) -> Tensor:
        """Return `V = ∫₀¹ exp(sξ) ds`, `(..., d, d)`: the velocity `(v, ξ)` ends at the shift `V v`.

        A closed form that overrides this saves time and changes nothing else.
        """
        return mean_along(lambda velocity: self._matrix(self.linear.exp(velocity)), xi)

    @property
    def components(self) -> Tensor:
        return self._unshifted(self.linear.components)

    def component(self, g: Tensor) -> Tensor:
        return self.linear.component(self._split(self.check(g, "g"))[1])

    def haar_density(self, velocity: Tensor) -> Tensor:
        xi = self._split(self.check_size(velocity, self.dim, "velocity"))[1]
        volume: Tensor = torch.linalg.det(self.drift(xi))
        return volume.abs() * self.linear.haar_density(xi)

    def config(self) -> dict[str, Any]:
        return {"linear": self.linear, "dim": self.space_dim}

    def _split(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return value[..., : self.space_dim], value[..., self.space_dim :]

    def _unshifted(self, a: Tensor) -> Tensor:
        return join(a.new_zeros(self.space_dim), a)

    def _matrix(self, a: Tensor) -> Tensor:
        return self.linear.act(a[..., None, :], torch.eye(self.space_dim).to(a)).mT


class NamedSemidirect(Semidirect):
    """A semidirect product whose constructor takes no arguments, because its class fixes the parts."""

    def config(self) -> dict[str, Any]:
        return {}
