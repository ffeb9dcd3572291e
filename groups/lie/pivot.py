"""Rotations of the plane about a centre that is given, or found from the data."""

from typing import Any

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.lie.se2 import SE2
from equirom.groups.lie.so2 import SO2, rotate
from equirom.groups.tensors import as_vector

CLEARLY = 0.2  # An orbit replaces the poses' own fixed point if it errs by this share as much.


class Pivot(SO2):
    """Rotations `(θ)` about `centre`. With "fit" it is the origin, until a fit finds each frame's own."""

    def __init__(self, centre: Any) -> None:
        self._open = isinstance(centre, str) and centre == "fit"
        self.centre = torch.zeros(2, dtype=torch.float64) if self._open else as_vector(centre, "centre")
        if len(self.centre) != 2:
            raise ValueError(f"centre must be two coordinates or 'fit', got {centre!r}")

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        points = self.check_size(points, 2, "points")
        return super().act(g, points - self.centre.to(points)) + self.centre.to(points)

    @property
    def enclosing(self) -> Group | None:
        return SE2() if self._open else None

    def adjusted(self, path: Tensor, point: Tensor) -> tuple[Group, Tensor]:
        shifts, angles, eye = path[:, :2], path[:, 2:], torch.eye(2).to(path)
        rest = (eye - rotate(angles[:, None], eye).mT).flatten(0, 1)
        centre = torch.linalg.pinv(rest, atol=1e-6) @ (shifts.flatten() - rest @ point) + point
        track = SE2().act(path, point)
        # A round structure shows no angle of its own, but its place does.
        middle = track.mean(0)
        spokes = track - middle
        squares = spokes.square().sum(1)
        orbit = middle + torch.linalg.pinv(2 * spokes, rtol=1e-6) @ (squares - squares.mean())
        turns = self.develop(torch.view_as_complex((track - orbit).contiguous()).angle()[:, None])
        if (Pivot(orbit).act(turns, track[0]) - track).norm() < (
            Pivot(centre).act(angles, point) - track
        ).norm() * CLEARLY:
            return Pivot(orbit), turns
        return Pivot(centre), angles

    def config(self) -> dict[str, Any]:
        return {"centre": "fit" if self._open else self.centre.tolist()}


def so2(centre: Any = None) -> SO2 | Pivot:
    """Return the rotations of the plane.

    Parameters
    ----------
    centre
        The fixed point, which is the origin if left out. "fit" has a fit find one for each frame.
    """
    return SO2() if centre is None else Pivot(centre)
