"""The tangents of any basis, from finite differences of `decode`. It may be written in NumPy."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.lie.base import LieGroup

PASSES = 6
SLACK = 16  # A step within this factor of the best one is kept.


def difference_tangents(
    decode: Callable[[State], Tensor], groups: Sequence[LieGroup], state: State
) -> Tensor:
    """Return `SteerableBasis.tangents` to fourth order, with steps that suit the units of each unknown."""
    amplitudes, dims = state.amplitudes, [group.dim for group in groups]
    along = torch.eye(amplitudes.shape[1]).to(amplitudes)
    along = torch.cat([along, 1j * along]) if amplitudes.is_complex() else along
    count, centre = len(along) + sum(dims), decode(state)
    directions = torch.eye(count).to(amplitudes.real)

    def around(steps: Tensor) -> Tensor:
        """Return the fields a step ahead and a step behind, `(2, time, unknown, sample)`."""
        moves = torch.stack([steps, -steps])[..., None] * directions
        changes, *velocities = moves.split([len(along), *dims], -1)
        parts = zip(groups, state.frame_poses, velocities, strict=True)
        poses = [group.step(pose[:, None], move.to(pose)).flatten(0, 2) for group, pose, move in parts]
        moved = (amplitudes[:, None] + changes.to(along) @ along).flatten(0, 2)
        times = state.times.repeat_interleave(count).repeat(2)
        return decode(State(moved, poses, times)).reshape(2, len(state), count, -1)

    precision = max(torch.finfo(part.dtype).eps for part in (amplitudes, centre))
    best, flat = precision**0.2, centre.detach().reshape(len(state), 1, -1)
    sizes = amplitudes.detach().abs().amax(1, keepdim=True)
    columns = [best * sizes.where(sizes > 0, 1).expand(-1, len(along))]
    for pose, dim in zip(state.frame_poses, dims, strict=True):  # A far pose must still resolve its step.
        far = precision**0.5 * pose.detach().norm(dim=1, keepdim=True)
        columns.append(far.clamp_min(best).expand(-1, dim).to(sizes))
    steps, noise = torch.cat(columns, 1), SLACK * precision * flat.norm(dim=-1)
    for remaining in reversed(range(PASSES)):
        near = around(steps)
        ahead, behind = near.detach()
        rise, bend = (ahead - behind).norm(dim=-1), (ahead + behind - 2 * flat).norm(dim=-1)
        long = (bend > SLACK * best * rise) & (bend > SLACK * noise)
        short = (rise > 0) & (rise * best**3 < noise / SLACK) & (bend < best * rise / SLACK + noise)
        if not remaining or not (long | short).any():
            break
        factors = torch.where(long, best * (rise / bend).clamp_min(1), torch.where(short, SLACK, 1))
        steps = steps * factors.to(steps)
    wide = around(2 * steps)
    slopes = (8 * (near[0] - near[1]) - (wide[0] - wide[1])) / (12 * steps[..., None])
    return slopes.reshape(len(state), count, *centre.shape[1:]).to(centre.dtype)
