"""New hidden units, chosen by matching pursuit among random ones that sit where the residual is large."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.neural.frame import View
from equirom.bases.neural.gabor import Activations, GaborNetwork
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.scene import Scene

CANDIDATES = 192
MOST_VALUES = 1 << 14  # Candidates are judged on this many samples,
FEWEST_SEEN = 3.0  # and count as if they covered at least this many.


def grown(scene: Scene, samples: Samples, count: int, room: list[int], chance: Chance) -> Scene:
    """Return the scene with `count` more units, of which each frame takes at most its `room`."""
    residual = scene.residual(samples)
    if len(samples) * samples.width > MOST_VALUES:
        rows = chance.uniform(len(samples)).argsort()[: max(8, MOST_VALUES // samples.width)]
        scene_rows, samples, residual = scene[rows], samples[rows], residual[rows]
    else:
        scene_rows = scene
    views = zip(scene_rows.views(samples.points), scene_rows.amplitudes, strict=True)
    pools = [_Pool(view, amplitudes, samples, residual, chance) for view, amplitudes in views]
    chosen: list[list[int]] = [[] for _ in pools]
    for _ in range(count):
        # No frame may be left without a unit.
        empty = [k for k, frame in enumerate(scene.frames) if not len(frame.network) + len(chosen[k])]
        takers = empty[:1] or [k for k, own in enumerate(chosen) if len(own) < room[k]]
        offers = {k: pools[k].best(residual, chosen[k]) for k in takers}
        if not offers:
            break
        k = max(offers, key=lambda k: offers[k][0])
        chosen[k].append(offers[k][1])
        residual = residual - offers[k][2]
    parts = zip(scene.frames, pools, chosen, strict=True)
    return replace(scene, frames=[replace(f, network=f.network.widened(p.units, own)) for f, p, own in parts])


class _Pool:
    """The candidates of one frame, at the samples."""

    def __init__(
        self, view: View, amplitudes: Tensor, samples: Samples, residual: Tensor, chance: Chance
    ) -> None:
        geometry, self._view, self._roots = view.frame.geometry, view, samples.roots
        points, dim = view.points / geometry.cell, len(geometry.cell)
        longest = math.log(max(float(geometry.extent.max()) / 4, 2))
        widths = (longest * chance.uniform(CANDIDATES, 1)).exp()
        # Most units start as little more than a bump and its slope, and a few as wave trains.
        waves = chance.normal(CANDIDATES, dim) * (0.5 + 4 * chance.uniform(CANDIDATES, 1) ** 4) / widths
        self.units = GaborNetwork(
            points.flatten(0, 1)[chance.choice(residual.abs().square().sum(1).flatten(), CANDIDATES)],
            torch.eye(dim).to(widths) / widths[..., None] ** 2,
            waves.clamp(-2.5, 2.5),
            widths,
            geometry.periods,
        )
        pieces = samples.pieces(8 * CANDIDATES)
        self._hidden = torch.cat(
            [Activations(self.units, points[rows]).hidden for rows in pieces], 1
        ).flatten(1)
        self._factors = view.frame.factors(amplitudes).T[:, :, None, None]
        weights = (self._factors.abs() * samples.roots).square().mean(2).flatten(1).T
        floor = FEWEST_SEEN * weights.sum(0) / (weights > 0).sum(0).clamp_min(1) + 1e-200
        self._norms = (self._hidden.square() @ weights + floor)[..., None]

    def best(self, residual: Tensor, taken: list[int]) -> tuple[float, int, Tensor]:
        """Return about how much the best unit gains, its index, and its weighted field."""
        pulled = self._factors.conj() * self._view.turned(residual * self._roots, back=True)
        targets = pulled.permute(1, 3, 0, 2).flatten(0, 1)
        flat = torch.view_as_real(targets.contiguous()) if targets.is_complex() else targets
        products = (self._hidden @ flat.flatten(1)).view(-1, *flat.shape[1:])
        products = torch.view_as_complex(products) if targets.is_complex() else products
        gains = (products.abs().square() / self._norms).view(2, CANDIDATES, -1).sum((0, 2))
        gains[taken] = -1
        gain, unit = gains.max(0)
        pair = [int(unit), int(unit) + CANDIDATES]
        hidden = self._hidden[pair].view(2, len(residual), -1).to(products)
        modes = torch.einsum("hrc,htn->rtcn", products[pair] / self._norms[pair], hidden)
        return float(gain), int(unit), self._view.turned((modes * self._factors).sum(0)) * self._roots
