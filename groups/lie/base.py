"""The interface of a Lie group."""

from abc import abstractmethod

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.lie.calculus import mean_along

PROBE = 0.125  # A step along an axis that stays well inside the domain on which log undoes exp.


class LieGroup(Group):
    """A group with velocities: vectors `(..., dim)` of its Lie algebra.

    Only `exp` and `log` are needed beyond `Group`. A group of several connected components also
    overrides `components` and `component`.
    """

    @abstractmethod
    def exp(self, velocity: Tensor) -> Tensor:
        """Return the element reached from the identity in unit time."""

    @abstractmethod
    def log(self, g: Tensor) -> Tensor:
        """Return the least velocity that reaches `g` in unit time. Whole turns of a rotation are dropped."""

    @property
    def dim(self) -> int:
        """The dimension of the Lie algebra."""
        return self.log(self.identity()).shape[-1]

    @property
    def continuous(self) -> "LieGroup":
        return self

    def step(self, g: Tensor, velocity: Tensor) -> Tensor:
        """Return `g exp(ξ)`: `g` advanced by a velocity in its own frame."""
        return self.compose(g, self.exp(velocity))

    def principal(self, g: Tensor) -> Tensor:
        """Return `g` without the whole turns that `log` drops: an angle in `[-π, π]`, a quaternion's `w ≥ 0`.

        An override saves time and changes nothing else.
        """
        g = self.check(g, "g")
        if len(sheets := self.components.to(g)) == 1:
            least = self.exp(self.log(g))
        else:
            sheet = sheets[self.component(g)]
            least = self.compose(self.exp(self.log(self.compose(g, self.inverse(sheet)))), sheet)
        # Where there is no turn to drop, or exp does not reach g, g keeps every digit.
        slack = torch.finfo(g.dtype).eps ** 0.5 * (1 + g.detach().norm(dim=-1))
        turned = (least - g).norm(dim=-1) > slack
        if not turned.any():
            return g
        return least.where((turned & (self.distance(g, least) < slack))[..., None], g)

    def develop(self, path: Tensor) -> Tensor:
        """Unroll a path `(time, ..., p)` into the Lie algebra: the running sum of its steps, from zero."""
        path = self.check_size(path, None, "path")
        return self.log(self.between(torch.cat([path[:1], path[:-1]]), path)).cumsum(0)

    def accumulate(self, steps: Tensor) -> Tensor:
        """Return the running product of elements `(time, ..., p)`, by doubling."""
        reach = 1
        while reach < len(steps):
            steps, reach = torch.cat([steps[:reach], self.compose(steps[:-reach], steps[reach:])]), 2 * reach
        return steps

    @property
    def components(self) -> Tensor:
        """One element of each connected component, `(count, p)`, starting with the identity."""
        return self.identity()[None]

    def component(self, g: Tensor) -> Tensor:
        """Return the row of `components` that each element is connected to, `(...)`."""
        g = self.check_size(g, None, "g")
        return g.new_zeros(g.shape[:-1], dtype=torch.long)

    def distance(self, g: Tensor, h: Tensor, axes: list[int] | None = None) -> Tensor:
        """Return `|log(g⁻¹h)|` along all or some velocity axes, `(...)`. It is infinite between components."""
        gap = self.between(g, h)
        length: Tensor = torch.linalg.vector_norm(
            self.log(gap)[..., slice(None) if axes is None else axes], dim=-1
        )
        return length.masked_fill(self.component(gap) != 0, torch.inf)

    def adjoint(self, g: Tensor) -> Tensor:
        """Return the matrix `Ad_g`, `(..., dim, dim)`, for which `g exp(ξ) g⁻¹ = exp(Ad_g ξ)`."""
        g = self.check(g, "g")
        # That identity holds for finite steps, so this quotient has no truncation error.
        g, probes = g[..., None, :], self.exp(PROBE * torch.eye(self.dim).to(g))
        return self.log(self.compose(self.compose(g, probes), self.inverse(g))).mT / PROBE

    def haar_density(self, velocity: Tensor) -> Tensor:
        """Return the density of right Haar measure at `exp(ξ)`, per unit volume of velocities, `(...)`.

        The default is `|det ∫₀¹ Ad_exp(sξ) ds|`, which is 1 at the identity. The built-in groups scale it
        to give their compact factors mass 1.
        """
        velocity = self.check_size(velocity, self.dim, "velocity")
        volume: Tensor = torch.linalg.det(mean_along(lambda xi: self.adjoint(self.exp(xi)), velocity))
        return volume.abs()
