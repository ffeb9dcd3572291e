"""The interface between fields and their latent description."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from equirom.bases.differences import difference_tangents
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.storage import Storable


class SteerableBasis(Storable, ABC):
    """Describes fields by amplitudes and poses, such that moving every pose by `g` moves the field by `g`.

    Attributes
    ----------
    group
        The group that the poses lie in. Where frames differ, see `frame_group`.
    """

    kind = "basis"
    group: Group

    @abstractmethod
    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        """Learn the basis from one trajectory or several."""

    @abstractmethod
    def encode(self, data: Snapshots) -> State:
        """Return the state that describes these snapshots best."""

    @abstractmethod
    def decode(self, state: State) -> Tensor:
        """Return the fields of a state, shaped like the training snapshots."""

    def frame_group(self, frame: int) -> Group:
        """Return the group of one frame's poses. Override this where frames have different groups."""
        return self.group

    def tangents(self, state: State) -> Tensor:
        """Return the derivatives of `decode`, `(time, unknown, *field shape)`.

        The unknowns are real. They are the amplitudes (if complex, all real parts and then all imaginary
        parts), followed by the body velocity of each frame: `d/ds decode(g_k exp(s e_i))` at 0.
        The default takes differences of `decode`, and an override saves time.
        """
        groups = [self.frame_group(k).continuous for k in range(len(state.frame_poses))]
        return difference_tangents(self.decode, groups, state)

    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        """Fit, and return each trajectory's state. Override this where fitting finds the states anyway."""
        self.fit(data)
        return [self.encode(run) for run in trajectories(data)]
