"""Gradients through `encode`, which searches for poses and so has none of its own."""

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.roms.charts import as_complex, as_real

SINGULAR = 1e-7  # Directions of the state that change the field less than this do not respond to it.


def tied_to_field(basis: SteerableBasis, state: State, field: Tensor) -> State:
    """Return the one-row `state` that encodes `field`, with the gradient of a least-squares fit to it.

    The gradient is exact for a basis without frames, and for any field that the basis holds.
    """
    if not (field.requires_grad and torch.is_grad_enabled()):
        return state

    def real(values: Tensor) -> Tensor:
        return as_real(values).double()

    with torch.no_grad():
        tangents = basis.tangents(state)[0].flatten(1)
    known = ~field.detach().isnan().flatten()
    zeros = (field - field.detach()).flatten()[known]
    jacobian = real(tangents[:, known])
    sizes = jacobian.norm(dim=1).clamp_min(torch.finfo(torch.float64).tiny)
    inverse = torch.linalg.pinv(jacobian.T / sizes, rtol=SINGULAR)
    changes = inverse @ real(zeros.to(torch.promote_types(zeros.dtype, tangents.dtype))) / sizes
    groups = [basis.frame_group(k).continuous for k in range(len(state.frame_poses))]
    dims = [group.dim for group in groups]
    amplitudes, *moves = changes.split([len(changes) - sum(dims), *dims])
    amplitudes = as_complex(amplitudes) if state.amplitudes.is_complex() else amplitudes
    frames = zip(groups, state.frame_poses, moves, strict=True)
    poses = [group.step(pose.detach(), move.to(pose)) for group, pose, move in frames]
    return State(state.amplitudes.detach() + amplitudes.to(state.amplitudes), poses, state.times)
