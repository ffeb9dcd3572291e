"""The parameter network: from time, and a trajectory's parameters, to amplitudes and poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import as_vector

MOST_UNITS = 256
WIDTHS = (1.0, 2.0, 4.0, 8.0, 16.0)  # In steps between the units, along time.
RIDGES = tuple(10.0**-power for power in range(-2, 15, 2))


@dataclass(frozen=True)
class ParameterNetwork:
    """A linear map plus one layer of Gaussian units, which die out beyond the training inputs.

    Each output takes the width of unit and the ridge that generalised cross-validation prefers. Poses are
    learned as the running sum of their steps in the Lie algebra, so a steady motion is exactly linear.

    Attributes
    ----------
    inputs
        `(row, input)`: the time and any parameters of each training snapshot.
    developed, poses
        The running sums of all frames `(row, direction)`, and the poses of each frame `(row, p)`.
    centres, scales
        The inputs `(unit, input)` at which units sit, and the lengths `(width, input)` of each width of unit.
    linear, weights
        `(1 + input, output)` and `(width, unit, output)`.
    """

    inputs: Tensor
    developed: Tensor
    poses: Sequence[Tensor]
    centres: Tensor
    scales: Tensor
    linear: Tensor
    weights: Tensor

    @classmethod
    def fitted(
        cls, states: Sequence[State], parameters: Sequence[Tensor | None], groups: Sequence[LieGroup]
    ) -> "ParameterNetwork":
        """Learn from trajectories. Of those with the same parameters, or none, only the first counts."""
        keys = [() if own is None else tuple(own.tolist()) for own in parameters]
        kept = {key: states[keys.index(key)] for key in keys if len(key) == len(keys[0])}
        inputs = torch.cat([_inputs(state.times, key) for key, state in kept.items()])
        paths = [[g.detach().cpu().double() for g in state.frame_poses] for state in kept.values()]
        developed = torch.cat(
            [_developed(own, paths[0], groups, len(s)) for own, s in zip(paths, kept.values(), strict=True)]
        )
        amplitudes = torch.cat([state.amplitudes.detach().cpu() for state in kept.values()])
        real = torch.view_as_real(amplitudes).flatten(1) if amplitudes.is_complex() else amplitudes
        targets = torch.cat([real.double(), developed], 1)
        centres = inputs[torch.linspace(0, len(inputs) - 1, min(MOST_UNITS, len(inputs))).round().long()]
        spans = inputs.amax(0) - inputs.amin(0)
        scales = spans.where(spans > 0, 1).repeat(len(WIDTHS), 1)
        scales[:, 0] *= scales.new_tensor(WIDTHS) * len(kept) / len(centres)
        plain = _plain(inputs, centres, scales)
        inverse = torch.linalg.pinv(plain, rtol=1e-10)
        rest, free = targets - plain @ (inverse @ targets), len(inputs) - float((plain * inverse.T).sum())
        weights = targets.new_zeros(len(WIDTHS), len(centres), targets.shape[1])
        least, hidden = rest.square().sum(0) / max(free, 1e-9) ** 2, _hidden(inputs, centres, scales)
        for i, layer in enumerate(hidden):
            left, values, right = torch.linalg.svd(layer - plain @ (inverse @ layer), full_matrices=False)
            shares = left.T @ rest
            for ridge in RIDGES:
                passed = values**2 / (values**2 + ridge)
                # Counting each degree of freedom as more than one guards against interpolating noise.
                if (spare := free - 1.2 * float(passed.sum())) < 1:
                    break
                score = (rest - left @ (passed[:, None] * shares)).square().sum(0) / spare**2
                better, least = score < least, score.minimum(least)
                weights[..., better] = 0
                weights[i, :, better] = (right.T @ ((values / (values**2 + ridge))[:, None] * shares))[
                    :, better
                ]
        linear = inverse @ (targets - (hidden @ weights).sum(0))
        return cls(
            inputs,
            developed,
            [torch.cat(p) for p in zip(*paths, strict=True)],
            centres,
            scales,
            linear,
            weights,
        )

    def state(self, times: Any, parameters: Any, groups: Sequence[LieGroup], like: Tensor) -> State:
        """Return the states at some times, with amplitudes typed and placed like `like`."""
        times, count = as_vector(times, "times"), self.inputs.shape[1] - 1
        values = self.inputs[0, 1:] if parameters is None else as_vector(parameters, "parameters")
        if len(values) != count:
            raise ValueError(f"parameters must hold {count} numbers, as in training, got {len(values)}")
        inputs = _inputs(times, values.tolist())
        outputs = _plain(inputs, self.centres, self.scales) @ self.linear
        outputs = outputs + (_hidden(inputs, self.centres, self.scales) @ self.weights).sum(0)
        real, developed = outputs.tensor_split([outputs.shape[1] - self.developed.shape[1]], 1)
        amplitudes = (
            torch.view_as_complex(real.unflatten(1, (-1, 2)).contiguous()) if like.is_complex() else real
        )
        asked, known = ((part - self.centres[0]) / self.scales[-1] for part in (inputs, self.inputs))
        nearest = torch.cdist(asked, known).argmin(1)
        steps = (
            (developed - self.developed[nearest]).split([group.dim for group in groups], 1) if groups else ()
        )
        moves = zip(groups, self.poses, steps, strict=True)
        return State(
            amplitudes.to(like), [lie.step(g[nearest], xi).to(like.real) for lie, g, xi in moves], times
        )


def _inputs(times: Tensor, parameters: Sequence[float]) -> Tensor:
    return torch.cat([times[:, None], times.new_tensor(parameters).expand(len(times), -1)], 1)


def _developed(
    paths: Sequence[Tensor], first: Sequence[Tensor], groups: Sequence[LieGroup], count: int
) -> Tensor:
    frames = zip(groups, paths, first, strict=True)
    parts = [lie.develop(path) + lie.log(lie.between(own[0], path[0])) for lie, path, own in frames]
    return torch.cat([torch.zeros(count, 0, dtype=torch.float64), *parts], 1)


def _plain(inputs: Tensor, centres: Tensor, scales: Tensor) -> Tensor:
    return torch.nn.functional.pad((inputs - centres[0]) / scales[-1], (1, 0), value=1)


def _hidden(inputs: Tensor, centres: Tensor, scales: Tensor) -> Tensor:
    """Return the units of each width, `(width, row, unit)`."""
    return (-((inputs[:, None] - centres) / scales[:, None, None]).square().sum(-1) / 2).exp()
