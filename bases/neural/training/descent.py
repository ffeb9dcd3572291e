"""Training the networks by variable projection: the output layers are always the least-squares solution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from equirom.bases.neural.frame import View
from equirom.bases.neural.samples import Samples
from equirom.bases.neural.training.newton import Normal, as_real, descend, solved, with_phases
from equirom.bases.neural.training.scene import Scene, row_metric

WEAK = 1e-2  # A unit is damped as if it carried at least this share of the mean unit's energy.
JITTER = 1e-13


@dataclass(frozen=True)
class Descent:
    """The least-squares problem of a scene's networks on some samples.

    Attributes
    ----------
    ridge
        The penalty on squared output weights, which keeps units from cancelling where no sample sees them.
    levelled
        Whether the level is an unknown.
    free
        Which unknowns of each row's state may change, `(row, unknown)`. None holds them all.
    stiffness
        The least damping of those, which holds what the samples leave open, such as a round frame's angle.
    ties
        Smooth functions of time `(row, function)`, of which the states' steps must be sums.
    """

    samples: Samples
    ridge: float
    levelled: bool
    free: Tensor | None = None
    stiffness: float = 0.0
    ties: Tensor | None = None

    def steps(self, scene: Scene) -> Iterator[tuple[Scene, float]]:
        """Yield ever better scenes, with their penalised losses."""
        scene, loss = self.projected(scene)
        yield scene, loss
        yield from descend(scene, loss, self._normal, self._attempt)

    def _design(self, scene: Scene, views: Sequence[View], roots: Tensor) -> Tensor:
        """Return the weighted derivatives by the output weights and the level, `(column, row, channel, point)`."""
        eye, parts = torch.eye(roots.shape[1]).to(roots)[:, None, :, None], []
        for view, amplitudes in zip(views, scene.amplitudes, strict=True):
            channels = view.turned(eye.expand(-1, *roots.shape)) * roots
            factors = view.frame.factors(amplitudes).T[:, None, :, None, None] * channels
            parts.append((factors[:, :, None] * view.layer.hidden[:, :, None]).flatten(0, 2))
        return torch.cat([*parts, (eye * roots).to(scene.level)] if self.levelled else parts)

    def _outputs(self, scene: Scene) -> Tensor:
        weights = [frame.network.weights.flatten() for frame in scene.frames]
        return torch.cat([*weights, scene.level] if self.levelled else weights)

    def projected(self, scene: Scene) -> tuple[Scene, float]:
        """Return the scene with the best output layers, and its penalised loss."""
        size, samples = len(self._outputs(scene)), self.samples
        total = scene.level.new_zeros(size + 1, size + 1)
        for rows in samples.pieces(max(size, 8 * scene.units)):
            part, own = samples[rows], scene[rows]
            design = self._design(own, own.views(part.points), part.roots)
            values = part.values if self.levelled else part.values - scene.level[:, None]
            columns = torch.cat([design, (values * part.roots)[None]]).flatten(1)
            total.addmm_(columns.conj(), columns.T)
        gram = total[:-1, :-1] + (self.ridge + JITTER * total.diagonal()[:-1].real).diag()
        outputs = solved(gram, total[:-1, -1:])[:, 0]
        loss = float((total[-1, -1] - total[-1, :-1] @ outputs).real)
        shapes = [frame.network.weights for frame in scene.frames]
        *layers, level = outputs.split([*map(torch.numel, shapes), len(scene.level) * self.levelled])
        frames = [
            f.with_weights(w.view_as(old)) for f, w, old in zip(scene.frames, layers, shapes, strict=True)
        ]
        return replace(scene, frames=frames, level=level if self.levelled else scene.level), abs(loss)

    def _normal(self, scene: Scene) -> Normal:
        outputs, samples = self._outputs(scene), self.samples
        outputs = torch.cat([outputs.real, outputs.imag]) if outputs.is_complex() else outputs
        natural = torch.cat([frame.network.natural_steps().flatten() for frame in scene.frames])
        size = len(natural) + len(outputs)
        gram, slope, rest = natural.new_zeros(size, size), natural.new_zeros(size), []
        for rows in samples.pieces(size):
            part, own = samples[rows], scene[rows]
            views = own.views(part.points)
            pairs = zip(views, own.amplitudes, strict=True)
            slopes = [view.layer.derivatives(view.frame.factors(a), True) for view, a in pairs]
            hidden = [view.turned(x) * part.roots for view, xs in zip(views, slopes, strict=True) for x in xs]
            columns = as_real(torch.cat([*hidden, with_phases(self._design(own, views, part.roots))]))
            residual = as_real((part.values - own.field(views)) * part.roots)
            gram.addmm_(columns.flatten(1), columns.flatten(1).T)
            slope.addmv_(columns.flatten(1), residual.flatten())
            if self.free is None:
                latent, bounds = residual.new_zeros(len(part), 0, residual.shape[1]), residual[:, :0]
            else:
                tangents, bounds = own.tangents(views, slopes)
                latent = as_real(tangents * part.roots).transpose(0, 1) * self.free[rows, :, None]
                bounds = (bounds * part.roots**2).sum((2, 3)).T
            cross = columns.transpose(0, 1) @ latent.mT
            rest.append((cross, latent @ latent.mT, (latent @ residual[..., None])[..., 0], bounds))
        cross, inner, pull, bounds = map(torch.cat, zip(*rest, strict=True))
        count, diagonal = len(natural), gram.diagonal()
        metric = diagonal[:count] + WEAK * (diagonal[:count] * natural**2).mean() / natural**2 + 1e-200
        diagonal[count:] += self.ridge + JITTER * diagonal[count:]
        slope[count:] -= self.ridge * outputs
        inner = inner + (self.stiffness * row_metric(bounds)).diag_embed()
        normal = Normal(gram, slope, torch.cat([metric, 0 * outputs]), cross, inner, pull, row_metric(bounds))
        return normal if self.ties is None else normal.tied(self.ties)

    def _attempt(self, scene: Scene, shared: Tensor, own: Tensor) -> tuple[Scene, float]:
        frames, start = [], 0
        for frame in scene.frames:
            like = frame.network.natural_steps()
            step = shared[start : (start := start + like.numel())].view_as(like)
            frames.append(
                replace(frame, network=frame.network.stepped(step, float(frame.geometry.extent.max())))
            )
        scene = replace(scene, frames=frames)
        if self.free is not None:
            scene = scene.stepped(
                own if self.ties is None else self.ties @ own.view(-1, self.free.shape[1]) * self.free
            )
        return self.projected(scene)
