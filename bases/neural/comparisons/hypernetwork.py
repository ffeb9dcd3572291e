"""A linear map from latents to the weights of a sine network, and second-order training of both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.neural.comparisons.siren import Siren
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.newton import Normal, descend, solved
from equirom.groups.tensors import energy

STIFF = 30.0  # Latents are damped this much more than weights, which keeps their paths smooth.
GUESSES, ENCODING_STEPS = 96, 12


@dataclass(frozen=True)
class Hypernetwork:
    """Row `t` is the network with weights `[1, latents[t]] @ weights`."""

    siren: Siren
    weights: Tensor
    latents: Tensor

    @classmethod
    def initial(cls, siren: Siren, latents: Tensor, frequency: float, chance: Chance) -> "Hypernetwork":
        """Return a random network that does not depend on the latents yet."""
        first = siren.initial(frequency, chance)
        return cls(siren, torch.nn.functional.pad(first[None], (0, 0, 0, latents.shape[1])), latents)

    def __getitem__(self, rows: Any) -> "Hypernetwork":
        return replace(self, latents=self.latents[rows])

    @property
    def _factors(self) -> Tensor:
        return torch.nn.functional.pad(self.latents, (1, 0), value=1)

    def values(self, inputs: Tensor) -> Tensor:
        """Return `(row, output, point)` for inputs `(row, point, input)`."""
        return self.siren.values(self._factors @ self.weights, inputs)

    def losses(self, samples: Samples) -> Tensor:
        """Return each row's weighted squared error."""
        parts = ((self[rows], samples[rows]) for rows in samples.pieces(4 * self.siren.width))
        return torch.cat(
            [energy(((s.values - n.values(s.points)) * s.roots).flatten(1), 1) for n, s in parts]
        )

    def _linearised(self, samples: Samples) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield for some rows their factors, weighted Jacobian `(row, sample, weight)` and residual."""
        for rows in samples.pieces(self.weights.shape[1]):
            part, factors = samples[rows], self[rows]._factors
            values, jacobian = self.siren.jacobian(factors @ self.weights, part.points)
            residual = (part.values - values) * part.roots
            yield factors, jacobian.mul_(part.roots[..., None]).flatten(1, 2), residual.flatten(1)[..., None]

    def _normal(self, samples: Samples) -> Normal:
        (count, size), mixing = self.weights.shape, self.weights[1:]
        gram, slope, rest = mixing.new_zeros(count**2, size**2), torch.zeros_like(self.weights), []
        for factors, jacobian, residual in self._linearised(samples):
            # A row's Jacobian is a Kronecker product, so only its small factor meets the samples.
            inner, pull = jacobian.mT @ jacobian, jacobian.mT @ residual
            gram.addmm_((factors[:, :, None] * factors[:, None]).flatten(1).T, inner.flatten(1))
            slope.addmm_(factors.T, pull[..., 0])
            along = inner @ mixing.T
            rest.append(
                ((factors[:, :, None, None] * along[:, None]).flatten(1, 2), mixing @ along, mixing @ pull)
            )
        cross, own, pull = map(torch.cat, zip(*rest, strict=True))
        gram = gram.view(count, count, size, size).transpose(1, 2).reshape(count * size, -1)
        unit = gram.diagonal().mean() + 1e-200
        stiffness = STIFF * (own.diagonal(dim1=1, dim2=2).mean() + unit).expand(own.shape[:2])
        return Normal(gram, slope.flatten(), unit.expand(len(gram)), cross, own, pull[..., 0], stiffness)

    def trained(self, samples: Samples) -> Iterator[tuple["Hypernetwork", float]]:
        """Yield this network and then ever better ones, with their losses."""

        def attempt(start: Hypernetwork, shared: Tensor, own: Tensor) -> tuple[Hypernetwork, float]:
            trial = Hypernetwork(
                self.siren, start.weights + shared.view_as(self.weights), start.latents + own
            )
            return trial, float(trial.losses(samples).sum())

        yield self, (loss := float(self.losses(samples).sum()))
        yield from descend(self, loss, lambda network: network._normal(samples), attempt)

    def encoded(self, samples: Samples) -> Tensor:
        """Return the latents of each row of `samples`, refined from the best of this network's own."""
        guesses = self.latents[:: -(-len(self.latents) // GUESSES)]
        trials = (replace(self, latents=guess.expand(len(samples), -1)).losses(samples) for guess in guesses)
        losses, picks = torch.stack(list(trials)).min(0)
        network, damping = replace(self, latents=guesses[picks]), torch.full_like(losses, 1e-3)
        for _ in range(ENCODING_STEPS):
            parts = [(j @ self.weights[1:].T, r) for _, j, r in network._linearised(samples)]
            columns, residual = map(torch.cat, zip(*parts, strict=True))
            gram = columns.mT @ columns
            ridge = (damping * gram.diagonal(dim1=1, dim2=2).mean(1) + 1e-200)[:, None].expand(gram.shape[:2])
            trial = network.latents + solved(gram + ridge.diag_embed(), columns.mT @ residual)[..., 0]
            reached = replace(self, latents=trial).losses(samples)
            better, losses = reached < losses, reached.fmin(losses)
            network = replace(self, latents=trial.where(better[:, None], network.latents))
            damping = damping * torch.where(better, 0.2, 20)
        return network.latents
