"""A frame's motion in plain terms, whatever its group: where its centroid goes, and how it turns and grows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.tensors import energy
from equirom.roms.report.frames import Frames

STEADY = 0.02  # A rate that varies by less than this share of itself is reported as one number.
WINDOWS = 20  # Ranges are of the means over one of this many parts of the time.
NIL = 1e-6  # Less than this in all, in radians, log scale or radii, is no motion.
STEP = 1e-3  # Of a structure's radius, for differences of the group's action.
ARBITRARY = 1e-3  # A motion that changes a frame this much less than another, in energy, leaves it unchanged.
STRAINED = 1.01


@dataclass(frozen=True)
class Track:
    """The motion of one frame. `str(track)` gives its rates, over the times at which it is in sight.

    Attributes
    ----------
    positions
        `(time, axis)`: the centroid of the frame's squared modulus in one clear snapshot, carried along by
        its poses. It does not wrap.
    jacobians
        `(time, axis, axis)`: how the poses map the surroundings of that point.
    radius
        The root-mean-square distance from the centroid, in that snapshot.
    visible
        `(time,)`: whether the frame is in sight.
    symmetric
        Whether some motion of the group leaves the frame unchanged, as turning does a round one.
    """

    times: Tensor
    positions: Tensor
    jacobians: Tensor
    radius: float
    visible: Tensor
    symmetric: bool
    names: tuple[str, ...]

    @property
    def log_scales(self) -> Tensor:
        """The logarithm of the frame's linear size, `(time,)`, from 0."""
        logs: Tensor = torch.linalg.slogdet(self.jacobians)[1] / self.positions.shape[1]
        return logs - logs[0]

    @property
    def angles(self) -> Tensor:
        """The angle turned since the start in radians, `(time, 0, 1 or 3)` for 1, 2 or 3 axes.

        In the plane it runs from axis 0 toward axis 1. In space it is the sum of the angular velocity.
        """
        left, _, right = torch.linalg.svd(self.jacobians)
        turns, dim = left @ right, self.positions.shape[1]
        steps = turns @ torch.cat([turns[:1], turns[:-1]]).mT
        planes = {2: [(1, 0)], 3: [(2, 1), (0, 2), (1, 0)]}.get(dim, [])
        if not planes:
            return self.positions[:, :0]
        sines = torch.stack([steps[:, i, j] - steps[:, j, i] for i, j in planes], 1) / 2
        cosines = (steps.diagonal(dim1=1, dim2=2).sum(1, keepdim=True) - dim + 2) / 2
        sizes = sines.norm(dim=1, keepdim=True)
        angles: Tensor = (sines / sizes.clamp_min(1e-300) * sizes.atan2(cosines)).cumsum(0)
        return angles

    def rates(self, values: Tensor) -> list[str]:
        """Describe how fast each column of `(time, n)` changes: its mean, and its range if that is wide."""
        times, lag = self.times, math.ceil(len(self.times) / WINDOWS)
        local = (values[lag:] - values[:-lag]) / (times[lag:] - times[:-lag])[:, None]
        seen = self.visible[lag:] & self.visible[:-lag]
        local = local[seen] if seen.any() else local
        first, last = self.visible.nonzero()[[0, -1], 0] if self.visible.sum() > 1 else (0, -1)
        means, largest = (values[last] - values[first]) / (times[last] - times[first]), local.abs().max()
        return [
            f"{mean if abs(mean) > NIL * largest else 0:.4g}"
            + (f" (from {low:.3g} to {high:.3g})" if high - low > STEADY * largest else "")
            for mean, low, high in zip(means, *local.aminmax(dim=0), strict=True)
        ]

    def __str__(self) -> str:
        if len(self.times) < 2:
            return "motion unknown"
        parts, angles, logs = [], self.angles, self.log_scales
        if (self.positions - self.positions[0]).abs().max() > NIL * self.radius:
            rates = self.rates(self.positions)
            along = ", ".join(f"{rate} along {name}" for rate, name in zip(rates, self.names, strict=True))
            parts.append(f"speed {rates[0]}" if len(rates) == 1 else f"velocity {along}")
        if (angles.abs() > NIL).any():
            parts.append(f"turns {', '.join(self.rates(angles.rad2deg()))} degrees per unit time")
        if (logs.abs() > NIL).any():
            final = float(logs[self.visible][-1] - logs[self.visible][0])
            parts.append(
                f"growth rate {self.rates(logs[:, None])[0]}, to {math.exp(final):.3g} times its size"
            )
        strain = torch.linalg.cond(
            self.jacobians[self.visible] @ self.jacobians[self.visible][0].inverse()
        ).max()
        if strain > STRAINED:
            parts.append(f"is stretched by up to {strain:.3g} to 1")
        if flips := int(torch.linalg.det(self.jacobians).sign().diff().count_nonzero()):
            parts.append(f"is mirrored {flips} time{'s' * (flips > 1)}")
        return "; ".join(parts) or "stands still"


def track(frames: Frames, k: int) -> Track:
    """Return the motion of frame `k`."""
    group, row, periods = frames.basis.frame_group(k), frames.clearest(k), frames.periods
    poses, points = frames.state.frame_poses[k].detach().double().cpu(), frames.points(row)
    mass = _mass(frames, k, row)
    # Of a periodic axis's copies, the frame is in the one that lies in the window at the identity.
    middle = (points.amin(0) + points.amax(0)) / 2
    phases = mass.to(torch.complex128) @ torch.exp(
        1j * math.tau * points / periods.where(periods > 0, math.inf)
    )
    about = _nearest(phases.angle() / math.tau * periods, group.act(poses[row], middle), periods)
    points = _nearest(points, about, periods)
    centre = mass @ points
    radius = (
        float(mass @ (points - centre).square().sum(1)) ** 0.5 or float((points - centre).abs().max()) or 1.0
    )
    undo, along = group.inverse(poses[row]), STEP * radius * torch.eye(len(centre), dtype=torch.float64)
    own = group.act(undo, centre)
    ahead, behind = (group.act(poses[:, None], own + sign * along) for sign in (1, -1))
    positions = group.act(poses, own)
    # Given poses may be wrapped into one period.
    steps = positions.diff(dim=0)
    steps = min(
        steps,
        _nearest(steps, 0 * centre, periods),
        key=lambda s: round(float(s.diff(dim=0).norm()) / radius, 6),
    )
    positions = torch.cat([positions[:1], steps]).cumsum(0)
    symmetric = _is_symmetric(frames, k, row, group, group.act(undo, points), mass, radius)
    jacobians = (ahead - behind).mT / (2 * STEP * radius)
    return Track(
        frames.state.times, positions, jacobians, radius, frames.visible[:, k], symmetric, frames.names
    )


def _nearest(points: Tensor, target: Tensor, periods: Tensor) -> Tensor:
    """Return the periodic copies of points that lie nearest to `target`."""
    return points + ((target - points) / periods.where(periods > 0, math.inf)).round() * periods


def _mass(frames: Frames, k: int, row: int) -> Tensor:
    """Return each sample's share of the frame's energy about its background."""
    values = frames.outline(k, [row])[0].flatten(1).detach().cpu()
    mass = torch.zeros(values.shape[1], dtype=torch.float64)
    if values.any():
        values = values / values.abs().max()
        mass = energy(values - values.real.median(1, keepdim=True).values, 0).double()
    mass = mass if mass.any() else mass + 1
    mass = mass * frames.data.grid.weights().flatten() if frames.data.points is None else mass
    return mass / mass.sum()


def _is_symmetric(
    frames: Frames, k: int, row: int, group: Group, points: Tensor, mass: Tensor, radius: float
) -> bool:
    """Return whether some velocity moves the frame's points, which are given at the identity, but not its field."""
    lie = group.continuous
    if not lie.dim or not frames.norms[row, k]:
        return False
    slopes = frames.weighed(frames.basis.tangents(frames.state[row])[:, frames.pose_columns(k)], [row])[0]
    slopes = (slopes / frames.norms[row, k]).detach().cpu()
    changes = (slopes.conj() @ slopes.T).real.double()
    probes = NIL * torch.eye(lie.dim, dtype=torch.float64)[:, None]
    moves = (lie.act(lie.exp(probes), points) - lie.act(lie.exp(-probes), points)) / (2 * NIL * radius)
    root, failed = torch.linalg.cholesky_ex(torch.einsum("ipa,jpa,p->ij", moves, moves, mass))
    return bool(failed or torch.linalg.eigvalsh(root.inverse() @ changes @ root.inverse().T)[0] < ARBITRARY)
