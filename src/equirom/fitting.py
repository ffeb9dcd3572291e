"""The one-call route from snapshots to a reduced model."""

from collections.abc import Sequence
from typing import Any

from equirom import plugins
from equirom.bases import Snapshots
from equirom.groups import Group
from equirom.roms import ReducedModel


def fit(
    data: Snapshots | Sequence[Snapshots],
    group: str | Group | Sequence[str | Group] = "equirom:translation",
    ranks: int | Sequence[int] | None = None,
    *,
    basis: str = "equirom:steerable_pod",
    model: str = "equirom:opinf",
    **options: Any,
) -> ReducedModel:
    """Find frames, modes, poses and dynamics.

    Parameters
    ----------
    data
        One trajectory, or a list of them.
    group
        The group of the poses, or its name. A list gives one per frame; they must all be the same.
    ranks
        The number of modes in each frame. If left out, frames and ranks are chosen from the data.
    basis, model
        The names of the basis and of the dynamics.
    **options
        Passed to the basis: `poses`, `refine`, `tolerance`, `max_size`, `progress`.
    """
    if isinstance(group, list | tuple):
        if len({repr(plugins.group(g) if isinstance(g, str) else g) for g in group}) != 1:
            raise ValueError(f"all frames must have the same group, got {list(group)}; give one group")
        if not isinstance(ranks, list | tuple) or len(ranks) != len(group):
            raise ValueError(f"a list of {len(group)} groups needs as many ranks, got ranks={ranks!r}")
        group = group[0]
    if ranks is not None:
        options["ranks"] = ranks
    return plugins.model(model, plugins.basis(basis, group, **options)).fit(data)
