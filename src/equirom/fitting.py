"""The one-call route from snapshots to a reduced model."""

from collections.abc import Sequence
from typing import Any

from equirom import plugins
from equirom.bases import Snapshots
from equirom.groups import Group
from equirom.roms import ReducedModel


def fit(
    data: Snapshots | Sequence[Snapshots],
    group: str | Group | Sequence[str | Group | None] = "equirom:translation",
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
        The group of the poses, or its name. A list gives one per frame, and None in it stands still.
    ranks
        The number of modes in each frame. If left out, frames and ranks are chosen from the data.
    basis, model
        The names of the basis and of the dynamics.
    **options
        Passed to the basis: for `steerable_pod`, see `equirom.bases.SteerablePOD`.
    """
    if ranks is not None:
        options["ranks"] = ranks
    return plugins.model(model, plugins.basis(basis, group, **options)).fit(data)
