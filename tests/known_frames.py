"""A basis whose modes and training state are given, written against the interface alone."""

import numpy as np
import torch

import equirom as er


def circle(size, ndim=1, start=0.0):
    x = start + 2 * np.pi * torch.arange(size, dtype=torch.float64) / size
    return x, er.Grid(*[x] * ndim, periodic=True)


def error(found, expected):
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    return float((found - expected).detach().norm() / expected.detach().norm())


class KnownFrames(er.SteerableBasis):
    def __init__(self, groups, modes, grid, state, offsets=None):
        self.groups = [group.for_grid(grid) for group in groups]
        self.group, self.modes, self.grid, self.state = self.groups[0], modes, grid, state
        self.ranks, self.offsets = [len(own) for own in modes], offsets or [0] * len(modes)

    def frame_group(self, frame):
        return self.groups[frame]

    def fit(self, data):
        return self

    def encode(self, data):
        return self.state

    def decode(self, state):
        total = 0
        parts = (
            state.amplitudes.split(self.ranks, 1),
            self.modes,
            self.offsets,
            self.groups,
            state.frame_poses,
        )
        for a, modes, offset, group, pose in zip(*parts, strict=True):
            field = torch.tensordot(a, modes, 1) + offset
            pose = pose[:, None] if field.ndim > self.grid.ndim + 1 else pose
            total = total + (group.transform(pose, field, self.grid) if pose.shape[-1] else field)
        return total

    def galerkin(self, rhs, data=None, **options):
        snapshots = er.Snapshots(self.decode(self.state), self.grid, self.state.times, **data or {})
        return er.model("galerkin", self, rhs=rhs, **options).fit(snapshots)
