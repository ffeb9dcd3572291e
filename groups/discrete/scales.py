"""Ladders of scales, alone and with orientations."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from equirom.groups.discrete.subgroups import Subgroup, Window
from equirom.groups.lie.affine import Affine
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.dilation import Dilation, ScaleRotation
from equirom.groups.lie.sim2 import SIM2
from equirom.groups.tensors import as_count


class ScaleLadder(Subgroup):
    """The dilations by `ratioⁿ` for every whole `n`.

    Parameters
    ----------
    ratio
        The factor between neighbouring scales, above 1.
    window
        The `n` that `elements` lists: `k` for `-k` to `k`, or a pair `(low, high)`.
    parent
        `Dilation` (the default), `ScaleRotation`, `Affine` or `SIM2`.
    """

    def __init__(self, ratio: float = 2.0, window: Window = 4, parent: LieGroup | None = None) -> None:
        parent = Dilation() if parent is None else parent
        if not isinstance(parent, Dilation | ScaleRotation | Affine | SIM2):
            raise TypeError(
                f"parent must be a dilation, scale_rotation, affine or sim2 group, got {parent!r}"
            )
        super().__init__(parent, generators=_rung(parent, ratio), window=window)
        self.ratio = float(ratio)

    def config(self) -> dict[str, Any]:
        return {"ratio": self.ratio, "window": self.window, "parent": self.parent}


class ScaleOrientations(Subgroup):
    """SIM(2) with its scales cut to a ladder and its angle to `order` orientations.

    `elements` lists all orientations of the smallest scale in the window, then those of the next.

    Parameters
    ----------
    order
        The number of orientations.
    ratio, window
        As for `ScaleLadder`.
    shifts
        Whether every shift of SIM(2) belongs too. Without them the cell is unbounded.
    parent
        `SIM2` (the default), or its point group `ScaleRotation`, which has no shifts.
    """

    def __init__(
        self,
        order: int,
        ratio: float = 2.0,
        window: Window = 4,
        shifts: bool = True,
        parent: LieGroup | None = None,
    ) -> None:
        parent = SIM2() if parent is None else parent
        if not isinstance(parent, ScaleRotation | SIM2):
            raise TypeError(f"parent must be a scale_rotation or sim2 group, got {parent!r}")
        self.order, self.shifts, turn = as_count(order, "order"), bool(shifts), parent.identity()
        turn[-2] = math.tau / self.order
        generators, axes = torch.stack([_rung(parent, ratio), turn]), range(parent.dim - 2 if shifts else 0)
        super().__init__(parent, generators=generators, window=window, continuous_axes=axes)
        self.ratio = float(ratio)

    def config(self) -> dict[str, Any]:
        ladder = {"ratio": self.ratio, "window": self.window}
        return {"order": self.order, **ladder, "shifts": self.shifts, "parent": self.parent}


def _rung(parent: LieGroup, ratio: Any) -> Tensor:
    """Return the dilation by `ratio`, in a group whose last coordinate is the log of the scale."""
    if not isinstance(ratio, Real) or not 1 < float(ratio) < math.inf:
        raise ValueError(f"ratio must be a finite number above 1, got {ratio!r}")
    rung = parent.identity()
    rung[-1] = math.log(ratio)
    return rung
