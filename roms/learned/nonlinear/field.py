"""A learned vector field, and its forecasts.

The rates of `z = (y, w)` and the frames' velocities are `features @ coefficients`. Here `y` holds the whitened
amplitudes, and `w`, if the model has a memory, the whitened rates of amplitudes and paths. Poses enter only
as `g_k⁻¹ g_l`, so the field is equivariant whatever the features are.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.base import joined
from equirom.roms.conditions import Conditions, Start
from equirom.roms.learned.coordinates import Operators, finish, history, plain_poses, whitened
from equirom.roms.learned.linear.flow import GAP
from equirom.roms.learned.smoothing import local_weights
from equirom.roms.stepping import integrate

TOLERANCE = 1e-6
ADVICE = "start nearer the training states, ask for nearer times, or train on data that covers this state"


class Field:
    """Evaluates the features that `op` describes.

    The variables are `[1, z, relative poses, conditions]`. The features are the products of variables that
    `op["monomials"]` lists, then Gaussian bumps of each relative pose, then the last layer of a network.
    """

    def __init__(self, op: Operators, groups: Sequence[Group]) -> None:
        self.op, self.groups = op, [group.continuous for group in groups]
        self.pairs: list[list[int]] = op["pairs"].long().tolist()
        # Picking variables by a product with 0s and 1s is several times as fast as indexing them.
        self._pickers = list(torch.nn.functional.one_hot(op["monomials"].long()).double().permute(1, 2, 0))
        self.size = op["whiten"].shape[1] + op["memory_axes"].shape[1]
        self.layers = [op[name] for name in sorted(op) if name.startswith("layer")]
        self._wraps, self._rings = bool(op["turns"].any()), op["rings"].bool()

    def relative(self, poses: Sequence[Tensor]) -> Tensor:
        """Return the coordinates of `g_k⁻¹ g_l` for all coupled pairs, side by side."""
        return torch.cat([self.groups[k].between(poses[k], poses[j]) for k, j in self.pairs], -1)

    def embedded(self, relative: Tensor) -> Tensor:
        """Return centred, scaled relative poses. A coordinate that goes all the way round gives a sine and a cosine."""
        offsets, turns = relative - self.op["centres"], self.op["turns"]
        if not self._wraps:
            return offsets / self.op["units"]
        angles = offsets * turns
        offsets = offsets - math.tau * (angles / math.tau).round() / turns.where(turns > 0, 1)
        lines = torch.where(self._rings, angles.sin(), offsets / self.op["units"])
        return torch.cat([lines, angles[..., self._rings].cos()], -1)

    def variables(self, z: Tensor, poses: Sequence[Tensor], conditions: Tensor) -> Tensor:
        """Return the variables, for arguments with the same leading axes. `poses` serve only for coupling."""
        parts = [z.new_ones(*z.shape[:-1], 1), z]
        if self.pairs:
            parts.append(self.embedded(self.relative(poses)))
        return torch.cat([*parts, conditions], -1)

    def features(self, variables: Tensor) -> Tensor:
        """Return the features, `(..., feature)`."""
        products = variables @ self._pickers[0]
        for picker in self._pickers[1:]:
            products = products * (variables @ picker)
        parts = [products]
        if len(bumps := self.op["bumps"]):
            # Each row of `reaches` is zero outside the variables of its own pair of frames.
            reaches = self.op["reaches"]
            spans = variables.square() @ reaches.T - 2 * variables @ (reaches * bumps).T
            parts.append(torch.exp(-spans - (reaches * bumps.square()).sum(1)))
        if self.layers:
            hidden = torch.tanh(variables @ self.layers[0])
            for layer in self.layers[1:]:
                hidden = torch.tanh(hidden @ layer[1:] + layer[0])
            parts.append(hidden)
        return torch.cat(parts, -1) if len(parts) > 1 else products

    def conditions(self, given: Conditions, times: Tensor) -> Tensor:
        """Return the parameters and inputs that vary in training, scaled, `(time, condition)`."""
        return (given.table(times) - self.op["condition_means"]) @ self.op["condition_axes"]


def advance_field(
    op: Operators, groups: Sequence[Group], starts: Sequence[Start], times: Tensor
) -> list[State]:
    """Return the forecasts, by adaptive steps of the whole batch."""
    field, n, span = Field(op, groups), op["whiten"].shape[1], float(op["span"])
    rows = joined([start.state for start in starts])
    y, poses = torch.cat([whitened(op, start.state) for start in starts]), plain_poses(rows)
    z = torch.cat([y, torch.stack([_memory(field, groups, start) for start in starts])], 1)
    conditioned = op["condition_axes"].shape[1] > 0
    driven = conditioned and any(start.conditions.driven for start in starts)

    def conditions(now: Tensor) -> Tensor:
        columns = zip(starts, now.reshape(-1, len(starts)).T.contiguous(), strict=True)
        return torch.stack([field.conditions(start.conditions, own) for start, own in columns], 1)

    steady = conditions(rows.times)[0] if conditioned else z[:, :0]

    def rates(now: Tensor, padded: Tensor, poses: list[Tensor]) -> tuple[Tensor, Tensor]:
        given = conditions(now).view(*now.shape, -1) if driven else steady.expand(*now.shape, -1)
        slopes = field.features(field.variables(padded[..., 1:], poses, given)) @ op["coefficients"] / span
        return torch.nn.functional.pad(slopes[..., : field.size], (1, 0)), slopes[..., field.size :]

    # A constant 1 in front sets the scale of errors, even where no amplitude varies.
    padded = State(torch.nn.functional.pad(z, (1, 0), value=1), poses, rows.times)
    longest = GAP * float(op["step"]) * span if driven else math.inf
    widths = 1 / op["weights"][n:]
    paths = integrate(
        rates, field.groups, padded, times, tolerance=TOLERANCE, widths=widths, longest=longest, advice=ADVICE
    )
    frames = zip(field.groups, poses, paths.poses, strict=True)
    motions = [group.between(pose[:, None], path) for group, pose, path in frames]
    members = enumerate(zip(starts, paths.amplitudes[..., 1 : n + 1] - y[:, None], *motions, strict=True))
    return [
        finish(op, groups, start.state, change, moved, times, row) for row, (start, change, *moved) in members
    ]


def _memory(field: Field, groups: Sequence[Group], start: Start) -> Tensor:
    """Return `w` from the rows near the start, or else from the training row that looks most like it."""
    op = field.op
    if not op["memory_axes"].shape[1]:
        return op["memory_axes"].new_zeros(0)
    leads, signals = history(op, groups, start)
    width, degree = op["stencil"].long().tolist()
    count = int(np.append(abs(np.diff(leads)) <= GAP * float(op["step"]), False).argmin()) + 1
    if (count := min(count, width)) > 1:
        weights = local_weights(leads[:count], min(degree, count - 1))[1]
        return (torch.from_numpy(weights) @ signals[:count] - op["memory_mean"]) @ op["memory_axes"]
    n, known = op["whiten"].shape[1], op["library"]
    z = torch.nn.functional.pad(signals[:1, :n], (0, field.size - n))
    given = (
        field.conditions(start.conditions, start.state.times) if op["condition_axes"].numel() else z[:, :0]
    )
    gaps = (field.variables(z, plain_poses(start.state), given) - known).detach()
    gaps[:, 1 + n : 1 + field.size] = 0
    # Among rows that look alike, the one nearest in time wins.
    lateness = (op["library_times"] - start.state.times).abs() / op["span"]
    return known[(gaps.norm(dim=1) + 1e-2 * lateness).argmin(), 1 + n : 1 + field.size]
