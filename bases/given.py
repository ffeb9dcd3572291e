"""Checks of what users say about frames before a fit: their groups, their poses, and the size allowed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.search.growth import Plan
from equirom.groups.base import Group
from equirom.groups.lie.translation import Translation, Trivial
from equirom.groups.tensors import as_tensor


def frame_groups(group: Any, ranks: Sequence[int] | None) -> list[Group]:
    """Return one group for all frames or one for each, in which equal groups are one object."""
    if listed := isinstance(group, list | tuple):
        given = [Trivial() if own is None else own for own in group]
    else:
        given = [Translation() if group is None else group]
    if not all(isinstance(own, Group) for own in given):
        raise TypeError(
            f"group must be a Group, such as group('translation'), or a list of them, got {group!r}"
        )
    if listed and len(given) != len(ranks or ()):
        raise ValueError(f"a list of {len(given)} groups needs as many ranks, got ranks={ranks!r}")
    if not any(len(own.identity()) for own in given):
        raise ValueError(f"{given[0]} cannot move anything; use the basis 'pod'")
    distinct = dict[Any, Group]()
    given = [distinct.setdefault(own.signature, own) for own in given]
    return given if len(distinct) > 1 else given[:1]


def known_paths(
    poses: Any,
    groups: Sequence[Group],
    ranks: Sequence[int] | None,
    lengths: Sequence[int],
    refine: bool,
    device: torch.device,
) -> list[Tensor] | None:
    """Return each frame's known poses over all trajectories, `(time, p)`."""
    if poses is None:
        return None
    sizes = [len(group.identity()) for group in groups]
    if len(set(sizes)) > 1:
        runs = [
            [as_tensor(path, "poses") for path in run] for run in (poses if len(lengths) > 1 else [poses])
        ]
        shapes, form = [[tuple(path.shape) for path in run] for run in runs], "one (time, p) per frame"
        expected: list[Any] = [[(length, size) for size in sizes] for length in lengths]
    else:
        listed = isinstance(poses, list | tuple) and len(poses) and np.ndim(poses[0]) == 3
        parts = [as_tensor(part, "poses") for part in (poses if listed else [poses])]
        frames = len(ranks) if ranks else max(1, parts[0].shape[1]) if parts[0].ndim == 3 else 1
        shapes, form = [tuple(part.shape) for part in parts], "(time, frame, p)"  # type: ignore[misc]
        expected, runs = (
            [(n, frames, sizes[0]) for n in lengths],
            [list(x.unbind(1)) for x in parts if x.ndim == 3],
        )
    if shapes != expected:
        raise ValueError(
            f"poses must have shape {form} = {', '.join(map(str, expected))}, with one frame per "
            f"rank and one array per trajectory, got {', '.join(map(str, shapes))}"
        )
    paths = [torch.cat(pieces).detach() for pieces in zip(*runs, strict=True)]
    if any(path.is_complex() or not path.isfinite().all() for path in paths):
        raise ValueError(
            "poses must be real and finite; fill the gaps, or leave poses out to have them found"
        )
    paths = [path.to(device, torch.float64) for path in paths]
    for k, path in enumerate(paths):
        group, slack = groups[k % len(groups)], 1e-5 * float(path.abs().max()) if path.numel() else 0
        if not refine and not torch.allclose(group.nearest(path), path, 1e-5, slack):
            raise ValueError(f"poses must be elements of {group}; round them, or pass refine=True")
    return paths


def check_budget(plan: Plan, group: Group, frames: int, record: Record) -> None:
    """Make sure that chosen ranks can be at least 1 in this many frames."""
    least, count = frames * (1 + len(group.identity())), len(record.fields)
    if plan.ranks is None and (least > plan.max_size or frames > min(count, record.fields[0].numel())):
        raise ValueError(
            f"{frames} frames need a latent size of {least} and as many snapshots "
            f"as frames, got max_size={plan.max_size} and {count} snapshots; raise them"
        )
